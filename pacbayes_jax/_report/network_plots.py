"""The training curves, and the certificate, the test error and the KL against the prior's scale."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacbayes_jax._methods.metrics import read_metrics
from pacbayes_jax._report import figures
from pacbayes_jax._report.names import readable
from pacbayes_jax._report.spread import Spread, spread
from pacbayes_jax._report.tables import measures_of
from pacbayes_jax._runs.config.fields import Fields
from pacbayes_jax._runs.config.identity import describe, grouped, setting_id, varying_settings
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep.selection import Pool, status

_MOST_LINES = 10  # In a panel, unless they are winners.
_MOST_DATA_SETS = 8
_DATA = ("data.name", "data.path")
_STYLES = [
    {"color": f"C{colour}", "linestyle": dashes, "marker": "o", "markersize": 3}
    for dashes, colour in itertools.product(("-", "--", ":", "-."), range(10))
]
# Each panel's title, by the stage and the name of its metric.
_CURVES = {
    ("prior", "loss"): "Prior: loss on one minibatch",
    ("prior", "test_error"): "Prior: test error",
    ("train", "bound_estimate"): "Bound, estimated (not a certificate)",
    ("train", "test_error"): "Test error",
    ("train", "kl_per_n"): "KL / n",
    ("train", "lambda"): "Lambda",
    ("train", "objective"): "Objective on one minibatch",
    ("train", "loss"): "Training loss",
}
# The same against the prior's scale, by the tables' columns.
_AGAINST_SCALE = {
    "bound": "Certificate at {}, corrected for the search",
    "stochastic test error": "Test error of the stochastic network",
    "KL": "KL, in nats",
}

Replicates = list[Entry]  # The runs of one setting.
Curves = dict[tuple[str, str], dict[int, Spread]]  # For each logged metric, its spread at each step.


def curves(pools: Sequence[Pool]) -> Figure | None:
    """Metrics against steps: for every setting if they are few, and otherwise for the winners.

    Several data sets get a row of panels each, in which a setting keeps its colour.
    """
    settings = [each for pool in pools if pool.scope == "overall" for each in pool.settings()]
    leading = {run.id for pool in pools for run in pool.winner() or pool.entries}
    by_data = grouped(settings, lambda each: describe(each[0].fields, _DATA))
    picked = [each for same in by_data for each in same if len(same) <= _MOST_LINES or each[0].id in leading]
    logs = [(each[0].fields, logged) for each in picked if (logged := _logged(each))]

    configs = [each[0].fields for each in settings]
    data_paths = [path for path in varying_settings(configs) if path in _DATA]
    preferred = [*data_paths, *(path for pool in pools for path in pool.labels)]
    paths = [path for path in _telling_apart(configs, preferred) if path not in data_paths]
    styles = _styles(readable(config, paths) for config, _ in logs)
    drawn = [log for log in logs if readable(log[0], paths) in styles]
    rows = grouped(drawn, lambda log: describe(log[0], _DATA))[:_MOST_DATA_SETS]
    if not (metrics := [name for name in _CURVES if any(name in log for row in rows for _, log in row)]):
        return None
    if ("train", "objective") in metrics:  # It includes the loss, which only a user's method logs alone.
        metrics = [name for name in metrics if name != ("train", "loss")]

    columns = len(metrics) if len(rows) > 1 else None
    figure, axes = figures.new_figure(len(rows) * len(metrics), len(styles) if paths else 0, columns)
    handles = {}
    for (row, metric), panel in zip(itertools.product(rows, metrics), axes, strict=True):
        for config, logged in row:
            if points := logged.get(metric):
                label, values = readable(config, paths), list(points.values())
                handles[label] = figures.line_with_band(panel, list(points), values, **styles[label])
        panel.set(title=_CURVES[metric], xlabel="Step")
        panel.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:,.0f}")
        if data_paths and metric == metrics[0]:
            panel.set_ylabel(figures.drawable(readable(row[0][0], data_paths), 30), parse_math=False)
        _log_scale_if_wide(panel)
    which = "the winners, and any that no bound ranks" if len(picked) < len(settings) else "those with a log"
    which += ", as far as there is room" * (sum(map(len, rows)) < len(logs))
    figures.qualify(figure, pools, sum(map(len, rows)), f"{which}. The labels name them", has_bounds=False)
    if paths:
        figures.place_legend(figure, handles)
    return figure


def against_scale(pools: Sequence[Pool]) -> Figure | None:
    """Each task has a row of panels, with a line for each setting of the other fields."""
    ranked = [pool for pool in pools if pool.scope == "overall" and pool.kind.shares_draws]
    if not (tasks := [(pool, lines) for pool in ranked if (lines := _scale_lines(pool))]):
        return None
    configs = [run.fields | {"prior.scale": 1} for pool in ranked for run in pool.entries]
    paths = [path for path in _telling_apart(configs, list(ranked[0].labels)) if path not in ranked[0].labels]
    styles = _styles(readable(line[0][0].fields, paths) for _, lines in tasks for line in lines)
    is_tested = any(run.record.sample.test_size for pool in ranked for run in pool.entries if run.record)
    columns = [name for name in _AGAINST_SCALE if is_tested or "test" not in name]
    lines_of_text = 3 * len(tasks) + (len(styles) if paths else 0)  # The winners' names, and the legend.
    figure, axes = figures.new_figure(len(columns) * len(tasks), lines_of_text, len(columns))
    handles, shown = dict[str, Any](), set()
    for row, (pool, lines) in enumerate(tasks):
        labelled = {readable(line[0][0].fields, paths): line for line in lines}
        labelled = {label: line for label, line in labelled.items() if label in styles}
        panels = dict(zip(columns, axes[row * len(columns) :], strict=False))
        handles |= _draw_task(panels, pool, labelled, styles)
        _name_task(panels["bound"], pool, paths)
        shown |= {each[0].id for line in (*labelled.values(), [pool.winner()]) for each in line}
    which = f"each task's winner, and its best lines that vary the scale, up to {_MOST_LINES}"
    figures.qualify(figure, pools, len(shown), f"{which}. The labels name them")
    if paths:
        figures.place_legend(figure, handles)
    return figure


def _draw_task(
    panels: dict[str, Axes], pool: Pool, lines: dict[str, list[Replicates]], styles: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    winner, handles = pool.winner(), {}
    best = measures_of(pool, winner)
    measures = {label: [measures_of(pool, each) for each in line] for label, line in lines.items()}
    scales = {label: list(map(_scale, line)) for label, line in lines.items()}
    for column, panel in panels.items():
        for label, points in measures.items():
            values = [point[column] for point in points]
            handles[label] = figures.line_with_band(panel, scales[label], values, **styles[label])
        if best[column].mean is not None:
            panel.plot(_scale(winner), best[column].mean, "k*", markersize=13, markerfacecolor="gold")
        panel.set(xscale="log", xlabel="Prior scale")
        panel.set_title(_AGAINST_SCALE[column].format(pool.confidence), fontsize="medium")
        figures.tick_at(panel, [_scale(winner), *itertools.chain(*scales.values())])
    _log_scale_if_wide(panels["KL"])
    return handles


def _name_task(panel: Axes, pool: Pool, paths: Sequence[str]) -> None:
    """Names the task and its loss beside the panel, and the winner below it."""
    winner = pool.winner()
    best, sample = measures_of(pool, winner), next(run.record.sample for run in winner if run.record)
    task = ": ".join(filter(None, [readable(pool.labels, pool.labels), sample.measure.name]))
    setting = readable(winner[0].fields, [*paths, "prior.scale"])
    lines = ["Prior scale", f"★ Winner, at {best['bound']}:", setting]
    if "median's error" in best:
        lines.append("Always predicting the median errs by " + str(best["median's error"]))
    panel.set_xlabel("\n".join(figures.drawable(line, 45) for line in lines), parse_math=False)
    panel.set_ylabel(figures.drawable(task, 30), parse_math=False)


def _scale(replicates: Replicates) -> float:
    return replicates[0].fields["prior.scale"]


def _scale_lines(pool: Pool) -> list[list[Replicates]]:
    """Returns the best sets of settings that differ only in the prior's scale."""
    lines = grouped(
        sorted(pool.settings(), key=_scale), lambda each: setting_id(each[0].fields | {"prior.scale": 1})
    )
    lines = [line for line in lines if len(line) > 1 and any(map(pool.statement, itertools.chain(*line)))]
    return sorted(lines, key=lambda line: min(map(pool.score, line)))[:_MOST_LINES]


def _telling_apart(runs: Sequence[Fields], preferred: Sequence[str]) -> list[str]:
    """Just enough fields to give each setting a label of its own."""
    paths: list[str] = []
    for path in (*preferred, *varying_settings(runs)):
        if len({describe(run, [*paths, path]) for run in runs}) > len({describe(run, paths) for run in runs}):
            paths.append(path)
    return paths


def _logged(replicates: Replicates) -> Curves:
    """Reads the logs of the seeds that have come as far as any."""
    furthest = min(map(status, replicates), key=("finished", "pending", "diverged").index)
    rows = [row for run in replicates if status(run) == furthest for row in read_metrics(run.folder)]
    found: Curves = {}
    for same in grouped(sorted(rows, key=lambda row: row["step"]), lambda row: (row["stage"], row["step"])):
        for stage, name in _CURVES:
            values = [row[name] for row in same if row["stage"] == stage and row.get(name) is not None]
            if values:
                found.setdefault((stage, name), {})[same[0]["step"]] = spread(values)
    return found


def _styles(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    return dict(zip(dict.fromkeys(labels), _STYLES, strict=False))


def _log_scale_if_wide(panel: Axes) -> None:
    """A band may reach below 0, so the lines alone decide."""
    values = [value for line in panel.lines for value in np.asarray(line.get_ydata()) if np.isfinite(value)]
    low, high = min(values, default=0), max(values, default=0)
    if 0 < 20 * low < high:
        panel.set(yscale="log", ylim=(low / 1.5, high * 1.5))
        panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter(ticker.NullFormatter())
