"""The page's line charts, as coordinates for the template's SVG.

A matplotlib figure would take tenths of a second for each, and would not reflow on a narrow screen.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

_MOST_POINTS = 200


class Tick(NamedTuple):
    place: float
    label: str


class Chart(NamedTuple):
    """Places run from 0 to 1, from the left and from the bottom."""

    title: str
    points: Sequence[tuple[float, float]]
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    last: str


class Charts(NamedTuple):
    charts: Sequence[Chart]


def chart(title: str, points: Sequence[tuple[int, float]]) -> Chart:
    """Draws values against steps. Of a long log it keeps evenly spaced points, and always the last."""
    kept = points[::-1][:: math.ceil(len(points) / _MOST_POINTS)][::-1]
    steps, values = zip(*kept, strict=True)
    across, up = _round_numbers(steps, are_whole=True), _round_numbers(values, are_whole=False)
    return Chart(
        title,
        [(_place(step, across), _place(value, up)) for step, value in kept],
        [Tick(_place(step, across), f"{step:,.0f}") for step in across],
        [Tick(_place(value, up), f"{value:.3g}") for value in up],
        f"{values[-1]:.4g} at step {steps[-1]:,}",
    )


def _round_numbers(values: Sequence[float], are_whole: bool) -> list[float]:
    """Returns ticks that enclose the values and zero."""
    from matplotlib.ticker import MaxNLocator  # matplotlib is slow to import.

    low, high = min(0, *values), max(0, *values)
    locator = MaxNLocator(4, steps=(1, 2, 2.5, 5, 10), integer=are_whole)
    return [float(tick) for tick in locator.tick_values(low, high if high > low else 1)]


def _place(value: float, ticks: Sequence[float]) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])
