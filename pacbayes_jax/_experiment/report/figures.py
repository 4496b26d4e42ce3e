"""What a report's figures share. They use matplotlib's objects and not pyplot, so they need no display."""

import math
import textwrap
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_TITLE_WIDTH = 36


def new_figure(panels: int, legend_lines: int) -> tuple[Figure, list[Axes]]:
    columns = min(panels, 2 if panels == 4 else 3)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(max(4 * columns, 7), 3.4 * rows + 0.2 * legend_lines), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for panel in axes:
        panel.grid(alpha=0.3)
    return figure, axes


def place_legend(figure: Figure, handles: dict[str, Any]) -> None:
    labels = [drawable(label, int(14 * figure.get_figwidth())) for label in handles]
    legend = figure.legend(
        handles.values(), labels, loc="outside lower center", frameon=False, fontsize="small"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def drawable(text: str, width: int) -> str:
    """Wraps a user's names, cuts their middle out if they are long, and spells out what the font lacks."""
    glyphs = font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    text = "".join(each if ord(each) in glyphs else ascii(each).strip("'") for each in text)
    if len(text) > 4 * width:
        text = f"{text[:width]}…{text[-2 * width :]}"
    return textwrap.fill(text, width)


def set_plain_title(panel: Axes, text: str) -> None:
    """matplotlib's own wrapping reads $...$ as mathematics even where it is told not to."""
    panel.set_title(drawable(text, _TITLE_WIDTH), parse_math=False)
