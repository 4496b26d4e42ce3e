"""What a report's figures share. They use matplotlib's objects and not pyplot, so they need no display."""

import math
import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(panels: int, legend_lines: int) -> tuple[Figure, list[Axes]]:
    columns = min(panels, 2 if panels == 4 else 3)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(max(4 * columns, 7), 3.4 * rows + 0.2 * legend_lines), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for panel in axes:
        panel.grid(alpha=0.3)
    return figure, axes


def place_legend(figure: Figure, handles: dict[str, Any]) -> None:
    width = int(14 * figure.get_figwidth())
    labels = [textwrap.fill(label, width) for label in handles]
    legend = figure.legend(
        handles.values(), labels, loc="outside lower center", frameon=False, fontsize="small"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
