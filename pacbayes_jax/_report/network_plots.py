"""The training curves, and the certificate against the prior's scale."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacbayes_jax._methods.metrics import read_metrics
from pacbayes_jax._report.figures import (
    drawable,
    line_with_band,
    new_figure,
    place_legend,
    set_plain_title,
    tick_at,
)
from pacbayes_jax._report.names import readable
from pacbayes_jax._report.spread import Spread, spread
from pacbayes_jax._runs.config.fields import Fields
from pacbayes_jax._runs.config.identity import describe, grouped, setting_id, varying_settings
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep.selection import ADAPTIVE_NOTE, Pool, status

_MOST_LINES = 20
_MOST_ROWS = 8
_DATA = ("data.name", "data.path")
_PANELS = {
    "bound_estimate": "Bound, estimated (not a certificate)",
    "test_error": "Test error",
    "kl_per_n": "KL / n",
    "lambda": "Lambda",
    "objective": "Objective on one minibatch",
}


class _Log(NamedTuple):
    """A setting, and the logged rows of each of its seeds."""

    fields: Fields
    seeds: list[list[dict[str, Any]]]

    def points(self, metric: str) -> dict[int, Spread]:
        """Returns the metric's spread over the seeds at each step that logged it."""
        logged = [row for rows in self.seeds for row in rows if row.get(metric) is not None]
        by_step = grouped(sorted(logged, key=lambda row: row["step"]), lambda row: row["step"])
        return {rows[0]["step"]: spread([row[metric] for row in rows]) for rows in by_step}


def curves(pools: Sequence[Pool]) -> Figure | None:
    """Metrics against steps: for every setting if they are few, and otherwise for the winners.

    Several data sets get a row of panels each, in which a setting keeps its colour.
    """
    settings = [each for pool in pools if pool.scope == "overall" for each in pool.settings()]
    leading = {run.id for pool in pools for run in pool.winner() or pool.entries}
    by_data = grouped(settings, lambda each: describe(each[0].fields, _DATA))
    rows = list(filter(None, (_shown_logs(each, leading) for each in by_data)))[:_MOST_ROWS]
    logs = [log for row in rows for log in row]
    if not (metrics := [name for name in _PANELS if any(log.points(name) for log in logs)]):
        return None

    runs = [log.fields for log in logs]
    data_paths = [path for path in varying_settings(runs) if path in _DATA]
    preferred = [*data_paths, *(path for pool in pools for path in pool.labels)]
    paths = [path for path in _telling_apart(runs, preferred) if path not in data_paths]
    styles = dict(zip(dict.fromkeys(readable(run, paths) for run in runs), _styles(), strict=False))
    figure, axes = new_figure(
        len(rows) * len(metrics), len(styles) if paths else 0, len(metrics) if len(rows) > 1 else None
    )
    handles = {}
    for (row, name), panel in zip(itertools.product(rows, metrics), axes, strict=True):
        for log in row:
            if (label := readable(log.fields, paths)) in styles and (points := log.points(name)):
                handles[label] = line_with_band(panel, list(points), list(points.values()), **styles[label])
        panel.set(title=_PANELS[name], xlabel="Step")
        panel.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:,.0f}")
        if data_paths and name == metrics[0]:
            panel.set_ylabel(drawable(readable(row[0].fields, data_paths), 30), parse_math=False)
        if panel.lines:
            _log_scale_if_wide(panel)
    if (shown := sum(readable(run, paths) in styles for run in runs)) < len(settings):
        figure.suptitle(f"{shown} of {len(settings)} settings")
    if paths:
        place_legend(figure, handles)
    return figure


def certificate_against_scale(pools: Sequence[Pool]) -> Figure | None:
    """One panel for each task, and in it a line for each setting of the other fields, the best first."""
    tasks = [
        (pool, _scale_lines(pool)) for pool in pools if pool.scope == "overall" and pool.kind.shares_draws
    ]
    tasks = [(pool, lines) for pool, lines in tasks if lines]
    if not tasks:
        return None
    fields = [line[0][0].fields for _, lines in tasks for line in lines]
    paths = [path for path in varying_settings(fields) if path not in ("prior.scale", *tasks[0][0].labels)]
    labels = dict.fromkeys(readable(each, paths) for each in fields)
    styles = dict(zip(labels, _styles(), strict=False))
    figure, axes = new_figure(len(tasks), legend_lines=len(styles) if paths else 0)
    handles = {}
    for (pool, lines), panel in zip(tasks, axes, strict=True):
        for line in lines:
            label = readable(line[0][0].fields, paths)
            if label in styles:
                bounds = [spread([pool.bound(run) for run in each]) for each in line]
                scales = [each[0].fields["prior.scale"] for each in line]
                handles[label] = line_with_band(panel, scales, bounds, **styles[label])
        panel.set(
            xscale="log",
            xlabel="Prior scale",
            ylabel=f"Certificate at {pool.confidence},\ncorrected for the search",
        )
        tick_at(panel, [each[0].fields["prior.scale"] for line in lines for each in line])
        set_plain_title(panel, readable(pool.labels, pool.labels))
    if any(pool.is_adaptive for pool, _ in tasks):
        figure.suptitle(textwrap.fill(ADAPTIVE_NOTE, 55))
    if paths:
        place_legend(figure, handles)
    return figure


def _shown_logs(settings: Sequence[Sequence[Entry]], leading: set[str]) -> list[_Log]:
    if len(settings) > _MOST_LINES // 2:
        settings = [each for each in settings if each[0].id in leading]
    return [_Log(each[0].fields, seeds) for each in settings if (seeds := _training_rows(each))][:_MOST_LINES]


def _scale_lines(pool: Pool) -> list[list[list[Entry]]]:
    settings = sorted(pool.settings(), key=lambda each: each[0].fields["prior.scale"])
    lines = grouped(settings, lambda each: setting_id(each[0].fields | {"prior.scale": 1}))
    lines = [
        line
        for line in lines
        if len(line) > 1 and any(status(run) == "finished" for each in line for run in each)
    ]
    return sorted(lines, key=lambda line: min(map(pool.score, line)))[: _MOST_LINES // 2]


def _telling_apart(runs: Sequence[Fields], preferred: Sequence[str]) -> list[str]:
    """Just enough fields to give each run a label of its own."""
    paths: list[str] = []
    for path in (*preferred, *varying_settings(runs)):
        if len({describe(run, [*paths, path]) for run in runs}) > len({describe(run, paths) for run in runs}):
            paths.append(path)
    return paths


def _training_rows(replicates: Sequence[Entry]) -> list[list[dict[str, Any]]]:
    """Returns the rows of each seed that has come as far as any. The prior's stand in for a posterior's."""
    best = min((status(entry) for entry in replicates), key=("finished", "pending", "diverged").index)
    logs = [read_metrics(entry.folder) for entry in replicates if status(entry) == best]
    trained = [[row for row in rows if row["stage"] == "train"] for rows in logs]
    return list(filter(None, trained if any(trained) else logs))


def _styles() -> list[dict[str, Any]]:
    return [
        {"color": colormaps["tab10"](index), "linestyle": dashes, "marker": "o", "markersize": 3}
        for dashes, index in itertools.product(("-", "--"), range(_MOST_LINES // 2))
    ]


def _log_scale_if_wide(panel: Axes) -> None:
    """A band may reach below 0, so the lines alone decide."""
    values = [value for line in panel.lines for value in np.asarray(line.get_ydata())]
    low, high = min(values), max(values)
    if 0 < 20 * low < high:
        panel.set(yscale="log", ylim=(low / 1.5, high * 1.5))
        panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter(ticker.NullFormatter())
