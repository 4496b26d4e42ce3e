"""The training curves, and the certificate against the prior's scale."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.config.identity import describe, grouped, setting_id, varying_settings
from pacbayes_jax._experiment.report.figures import (
    line_with_band,
    new_figure,
    place_legend,
    set_plain_title,
    tick_at,
)
from pacbayes_jax._experiment.report.names import readable
from pacbayes_jax._experiment.report.spread import spread
from pacbayes_jax._experiment.store.manifest import Entry
from pacbayes_jax._experiment.store.metrics import read_metrics
from pacbayes_jax._experiment.sweep.selection import ADAPTIVE_NOTE, Pool, status

_MOST_LINES = 20
_PANELS = {
    "bound_estimate": "Bound, estimated (not a certificate)",
    "test_error": "Test error",
    "kl_per_n": "KL / n",
    "lambda": "Lambda",
    "objective": "Objective on one minibatch",
}


def curves(pools: Sequence[Pool]) -> Figure | None:
    """Metrics against steps: for every setting if they are few, and otherwise for the winners."""
    settings = [each for pool in pools if pool.scope == "overall" for each in pool.settings()]
    shown = settings
    if len(settings) > _MOST_LINES // 2:
        leading = {run.id for pool in pools for run in pool.winner() or pool.entries}
        shown = [each for each in settings if each[0].id in leading]
    logs = [(each[0], seeds) for each in shown if (seeds := _training_rows(each))][:_MOST_LINES]
    logged = {
        name for _, seeds in logs for rows in seeds for row in rows for name in row if row[name] is not None
    }
    if not (panels := [name for name in _PANELS if name in logged]):
        return None

    paths = _telling_apart(
        [entry.fields for entry, _ in logs], [path for pool in pools for path in pool.labels]
    )
    figure, axes = new_figure(len(panels), legend_lines=len(logs) if paths else 0)
    handles = {}
    for name, panel in zip(panels, axes, strict=True):
        for (entry, seeds), style in zip(logs, _styles(), strict=False):
            points = sorted(
                (row["step"], row[name]) for rows in seeds for row in rows if row.get(name) is not None
            )
            if by_step := grouped(points, lambda point: point[0]):
                steps, values = (
                    [each[0][0] for each in by_step],
                    [spread([value for _, value in each]) for each in by_step],
                )
                handles[_label(entry.fields, paths)] = line_with_band(panel, steps, values, **style)
        panel.set(title=_PANELS[name], xlabel="Step")
        panel.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:,.0f}")
        _log_scale_if_wide(panel)
    if len(logs) < len(settings):
        figure.suptitle(f"{len(logs)} of {len(settings)} settings")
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


def _label(config: Fields, paths: Sequence[str]) -> str:
    return readable(
        config, [path for path in paths if (path, config["objective"]) != ("noise", "sgd")] or paths
    )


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
