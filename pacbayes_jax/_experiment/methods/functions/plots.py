"""The function-space bound and the test errors, against whichever of four fields a sweep varies."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacbayes_jax._experiment.config.identity import describe, grouped, varying
from pacbayes_jax._experiment.report.figures import new_figure, place_legend, set_plain_title
from pacbayes_jax._experiment.report.spread import Spread
from pacbayes_jax._experiment.report.tables import measures_of
from pacbayes_jax._experiment.store.manifest import Entry
from pacbayes_jax._experiment.sweep.selection import ADAPTIVE_NOTE, Pool

AXES = {
    "corruption": ("data.corruption", "Label corruption"),
    "learning_curve": ("data.train_size", "Training examples"),
    "depth": ("kernel.depth", "Layers"),
    "architectures": ("kernel.name", ""),
}
_MOST_PANELS = 12
_ERRORS = {
    "GP test error": ("Test error of GP posterior draws (estimate)", "C1", "s"),
    "SGD test error": ("Test error of SGD-trained networks (estimate)", "C2", "^"),
}

Point = tuple[Pool, list[Entry]]  # One setting's replicates, and the search that their bounds pay for.


def against(pools: Sequence[Pool], name: str) -> Figure | None:
    """A point is a cell's winner if the field is one of the cells', and otherwise any setting."""
    path, label = AXES[name]
    points = [(pool, pool.winner()) for pool in pools if pool.scope == "cell" and path in pool.labels]
    apart = [each for each in points[0][0].labels if each != path] if points else []
    if not points:
        points = [(pool, each) for pool in pools if pool.scope == "overall" for each in pool.settings()]
        apart = [each for each in varying([runs[0].fields for _, runs in points]) if each != path]
    points = [(pool, runs) for pool, runs in points if any(map(pool.statement, runs))]
    lines = grouped(points, lambda point: (point[0].kind, describe(point[1][0].fields, apart)))
    lines = [line for line in lines if len(line) > 1][:_MOST_PANELS]
    if not lines:
        return None

    figure, panels = new_figure(len(lines), legend_lines=3)
    handles: dict[str, Any] = {}
    for line, panel in zip(lines, panels, strict=True):
        handles |= _draw(panel, line, path)
        panel.set(xlabel=label, ylabel="Error")
        set_plain_title(panel, describe(line[0][1][0].fields, apart))
    if any(pool.is_adaptive for pool, _ in points):
        figure.suptitle(ADAPTIVE_NOTE, wrap=True)
    place_legend(figure, handles)
    return figure


def _draw(panel: Axes, line: list[Point], path: str) -> dict[str, Any]:
    def place(point: Point) -> Any:
        finished = next(run for run in point[1] if run.result)
        assert finished.result
        return finished.result["m"] if path == "data.train_size" else finished.fields[path]

    is_named = path == "kernel.name"
    line = line if is_named else sorted(line, key=place)
    places, measures = list(map(place, line)), [measures_of(*point) for point in line]
    bound = (
        f"Rigorous bound, at {line[0][0].confidence}"
        if line[0][0].kind.is_guarantee
        else "Estimated bound (not rigorous)"
    )
    handles = {}
    for column, (label, colour, marker) in ({"bound": (bound, "C0", "o")} | _ERRORS).items():
        values: list[Spread] = [each[column] for each in measures]
        if any(value.mean is not None for value in values):
            handles[label] = panel.errorbar(
                places,
                [math.nan if value.mean is None else value.mean for value in values],
                yerr=[value.deviation or 0 for value in values],
                color=colour,
                marker=marker,
                markersize=6 if is_named else 4,
                linestyle="" if is_named else "-",
            )
    panel.set_ylim(0, 1.08 * panel.dataLim.ymax)
    if path == "data.train_size":
        panel.set_xscale("log")
        panel.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.xaxis.set_minor_formatter(ticker.NullFormatter())
    elif path == "kernel.depth":
        panel.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    elif is_named:
        panel.tick_params(axis="x", labelrotation=30)
    else:
        inset = panel.inset_axes((0.66, 0.1, 0.3, 0.24))
        inset.plot(places, [each["ln P"].mean for each in measures], color="C0", marker="o", markersize=2)
        inset.tick_params(labelsize=6)
        inset.set_title("ln P", fontsize=7, pad=2)
    return handles
