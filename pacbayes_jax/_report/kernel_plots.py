"""The function-space bound and the test errors, against whichever of four fields a sweep varies.

A grid of two hyper-parameters gets a heat map too.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from pacbayes_jax._report.figures import (
    drawable,
    line_with_band,
    new_figure,
    place_legend,
    qualify,
    set_plain_title,
    tick_at,
)
from pacbayes_jax._report.names import field_name, readable, value_name
from pacbayes_jax._report.spread import Spread
from pacbayes_jax._report.tables import measures_of
from pacbayes_jax._runs.config.identity import describe, grouped, varying_settings
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep.selection import Pool
from pacbayes_jax.bounds._statement import rounded_up

AXES = {
    "corruption": ("data.corruption", "Label corruption"),
    "learning_curve": ("data.train_size", "Training examples"),
    "depth": ("kernel.depth", "Layers"),
    "architectures": ("kernel.name", ""),
}
_LEARNT = "gp.prior_fraction"
_MOST_PANELS = 12
_MOST_LABELLED = 8  # Along a side of a heat map.
_ERRORS = {
    "Theorem 1": ("The paper's Theorem 1", "C7", "_"),
    "GP test error": ("Test error of the GP's draw (estimate)", "C1", "s"),
    "SGD test error": ("Test error of SGD-trained networks (estimate)", "C2", "^"),
}

Point = tuple[Pool, list[Entry]]  # One setting's replicates, and the search that their bounds pay for.


def against(pools: Sequence[Pool], name: str) -> Figure | None:
    """A point is a cell's winner if the field is one of the cells', and otherwise any setting."""
    path, label = AXES[name]
    points = [(pool, pool.winner()) for pool in pools if pool.scope == "cell" and path in pool.labels]
    apart = [each for each in points[0][0].labels if each != path] if points else []
    which = "the winners of the cells" if points else "those with a bound"
    if not points:
        points = [(pool, each) for pool in pools if pool.scope == "overall" for each in pool.settings()]
        apart = [each for each in varying_settings([runs[0].fields for _, runs in points]) if each != path]
    points = [(pool, runs) for pool, runs in points if any(map(pool.statement, runs))]
    apart = [each for each in apart if each != _LEARNT]  # A learnt prior's curve joins the paper's panel.
    panels = grouped(points, lambda point: (point[0].kind, describe(point[1][0].fields, apart)))
    panels = [each for each in panels if len({runs[0].fields[path] for _, runs in each}) > 1]
    if not panels:
        return None
    which += f", where {path} varies" + f", in the first {_MOST_PANELS} panels" * (len(panels) > _MOST_PANELS)
    panels = panels[:_MOST_PANELS]

    shares = sorted({runs[0].fields[_LEARNT] for each in panels for _, runs in each})
    figure, axes = new_figure(len(panels), legend_lines=3 + len(shares))
    handles: dict[str, Any] = {}
    for shown, panel in zip(panels, axes, strict=True):
        lines = grouped(sorted(shown, key=_share), _share)
        for line in lines:
            handles |= _draw(panel, line, path, shares.index(_share(line[0])), has_errors=line is lines[0])
        _lay_out(panel, lines, path)
        panel.set(xlabel=label, ylabel="Error")
        set_plain_title(panel, readable(shown[0][1][0].fields, apart))
    qualify(figure, pools, sum(map(len, panels)), which)
    place_legend(figure, handles)
    return figure


def grid(pools: Sequence[Pool]) -> Figure | None:
    """Draws the bounds of each search in which just two settings vary, both the kernel's or the GP's."""
    panels = [
        (pool, paths)
        for pool in pools
        if pool.scope == "overall" and any(map(pool.statement, pool.entries))
        if len(paths := varying_settings([entry.fields for entry in pool.entries])) == 2
        if all(path.startswith(("kernel.", "gp.")) for path in paths)
    ][:_MOST_PANELS]
    if not panels:
        return None
    figure, axes = new_figure(len(panels), legend_lines=2)
    for (pool, paths), panel in zip(panels, axes, strict=True):
        bound = f"Rigorous bound, at {pool.confidence}" if pool.confidence else "Estimate (not rigorous)"
        figure.colorbar(_heat_map(panel, pool, paths), label=bound)
        set_plain_title(panel, readable(pool.entries[0].fields, list(pool.labels)))
    qualify(figure, pools, sum(len(pool.settings()) for pool, _ in panels), "those in a grid of two settings")
    return figure


def _heat_map(panel: Axes, pool: Pool, paths: list[str]) -> Any:
    """Each square is one setting's mean over its seeds, and the winner's is framed."""
    values = [sorted({entry.fields[path] for entry in pool.entries}) for path in paths]
    bounds = np.full([len(each) for each in values], math.nan)
    for runs in pool.settings():
        if (mean := measures_of(pool, runs)["bound"].mean) is None:
            continue
        row, column = (each.index(runs[0].fields[path]) for each, path in zip(values, paths, strict=True))
        bounds[row, column] = mean
        if runs[0].id == pool.winner()[0].id:
            panel.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color="C3", linewidth=2))
        if max(bounds.shape) <= _MOST_LABELLED:
            label = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
            panel.text(column, row, f"{rounded_up(mean):f}", ha="center", va="center", fontsize=6, bbox=label)
    for axis, path, each in zip((panel.yaxis, panel.xaxis), paths, values, strict=True):
        names = [drawable(value_name(path, value), 12) for value in each]
        axis.set_ticks(range(len(each)), names, parse_math=False)
        axis.set_label_text(field_name(path).capitalize())
    panel.grid(False)
    return panel.imshow(bounds, origin="lower", aspect="auto")


def _share(point: Point) -> float:
    return point[1][0].fields[_LEARNT]


def _place(point: Point, path: str) -> Any:
    finished = next(run for run in point[1] if run.record)
    if path == "data.train_size":
        evidence: Any = finished.record and finished.record.evidence
        return evidence.certificate.m + evidence.certificate.prior_size
    return value_name(path, finished.fields[path]) if path == "kernel.name" else finished.fields[path]


def _draw(panel: Axes, line: list[Point], path: str, number: int, has_errors: bool) -> dict[str, Any]:
    """Every prior's posterior learns from the same examples, so one line's other figures stand for all."""
    is_named, pool = path == "kernel.name", line[0][0]
    line = line if is_named else sorted(line, key=lambda point: _place(point, path))
    places, measures = [_place(point, path) for point in line], [measures_of(*point) for point in line]
    bound = f"Rigorous bound, at {pool.confidence}" if pool.confidence else "Estimated bound (not rigorous)"
    if share := _share(line[0]):
        bound += f", with a prior learnt on {100 * share:.3g}% of the examples"
    series = {"bound": (bound, f"C{number and number + 2}", "o")} | (_ERRORS if has_errors else {})
    handles: dict[str, Any] = {}
    for column, (label, colour, marker) in series.items():
        values: list[Spread] = [each[column] for each in measures]
        style: dict[str, Any] = {"color": colour, "marker": marker}
        if all(value.mean is None for value in values):
            continue
        if is_named:  # A band would join architectures that have no order.
            means = [math.nan if value.mean is None else value.mean for value in values]
            deviations = [value.deviation or 0 for value in values]
            handles[label] = panel.errorbar(places, means, yerr=deviations, linestyle="", **style)
        else:
            handles[label] = line_with_band(panel, places, values, markersize=4, **style)
    return handles


def _lay_out(panel: Axes, lines: list[list[Point]], path: str) -> None:
    panel.set_ylim(0, 1.08 * panel.dataLim.ymax)
    if path == "kernel.name":
        panel.tick_params(axis="x", labelrotation=30)
        return
    if path == "data.train_size":
        panel.set_xscale("log")
    tick_at(panel, [_place(point, path) for line in lines for point in line])
    if path == "data.corruption":
        line = sorted(lines[0], key=lambda point: _place(point, path))
        inset = panel.inset_axes((0.66, 0.1, 0.3, 0.24))
        marginals = [measures_of(*each)["ln P"] for each in line]
        line_with_band(inset, [_place(point, path) for point in line], marginals, marker="o", markersize=2)
        inset.tick_params(labelsize=6)
        inset.set_title("ln P", fontsize=7, pad=2)
