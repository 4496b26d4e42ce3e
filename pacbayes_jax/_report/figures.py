"""What a report's figures share. They use matplotlib's objects and not pyplot, so they need no display."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib import font_manager, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacbayes_jax._report.spread import Spread
from pacbayes_jax._runs.sweep.selection import ADAPTIVE_NOTE, Pool

_TITLE_WIDTH = 36
_AXIS_LETTERS = 36  # So many fit along the narrowest panel.


def new_figure(panels: int, legend_lines: int, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    columns = columns or min(panels, 2 if panels == 4 else 3)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(max(4 * columns, 7), 3.4 * rows + 0.2 * legend_lines), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for panel in axes:
        panel.grid(alpha=0.3)
    return figure, axes


def saved(figure: Figure, suffix: str) -> bytes:
    content = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
        figure.savefig(content, format=suffix, dpi=110)
    return content.getvalue()


def qualify(figure: Figure, pools: Sequence[Pool], shown: int, which: str, has_bounds: bool = True) -> None:
    """Says above the panels which settings they show, unless that is all, and warns of an unpaid search."""
    total = sum(len(pool.settings()) for pool in pools if pool.scope == "overall")
    lines = [f"Only {shown:,} of the sweep's {total:,} settings are shown: {which}."] if shown < total else []
    lines += [ADAPTIVE_NOTE] if has_bounds and any(pool.is_adaptive for pool in pools) else []
    if lines:
        width = int(12 * figure.get_figwidth())
        figure.suptitle("\n".join(textwrap.fill(line, width) for line in lines), fontsize="medium")


def line_with_band(panel: Axes, places: Sequence[Any], values: Sequence[Spread], **style: Any) -> Any:
    """Draws the mean over seeds, in a band of one standard deviation. Returns the line."""
    means = [math.nan if each.mean is None else each.mean for each in values]
    [line] = panel.plot(places, means, **style)
    if any(each.deviation for each in values):
        low, high = (
            [mean + sign * (each.deviation or 0) for mean, each in zip(means, values, strict=True)]
            for sign in (-1, 1)
        )
        panel.fill_between(places, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def tick_at(panel: Axes, values: Sequence[float]) -> None:
    """Puts a tick on each of a grid's values, and labels as many as have room."""
    values = sorted(set(values))
    places = list(map(math.log, values)) if panel.get_xscale() == "log" else values
    labels = [f"{value:,}" if isinstance(value, int) else f"{value:g}" for value in values]
    per_letter = (places[-1] - places[0]) / _AXIS_LETTERS
    last = len(values) - 1
    for index in reversed(range(last)):
        if places[last] - places[index] < per_letter * ((len(labels[last]) + len(labels[index])) / 2 + 1):
            labels[index] = ""
        else:
            last = index
    panel.set_xticks(values, labels)
    panel.xaxis.set_minor_locator(ticker.NullLocator())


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
