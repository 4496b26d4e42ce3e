"""Picks winners by their bounds, and charges each bound for the search. docs/sweeps.md gives the rules."""

import dataclasses
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pacbayes_jax._experiment.config import DEFAULTS, Fields, is_function_space
from pacbayes_jax._experiment.folder import FORMAT
from pacbayes_jax._experiment.parts import objective_like
from pacbayes_jax._experiment.sweep.manifest import Entry
from pacbayes_jax._experiment.sweep.plan import (
    grouped,
    kernel_choice_id,
    prior_id,
    run_id,
    setting_id,
    varying,
)
from pacbayes_jax.bounds import _certificate, _realizable

# Runs compete only if their bounds are about the same problem, at the same confidence.
_TASK = (
    "data.name",
    "data.path",
    "data.label",
    "data.classes",
    "data.binary",
    "data.corruption",
    "certificate.delta",
    "certificate.delta_mc",
    "certificate.gamma",
)
FUNCTION_SPACE = ("function", "estimate")  # The kinds of bound: by smc, and by the other methods.


class Pool(NamedTuple):
    """The runs that one winner is picked from, and what that costs."""

    scope: str  # "overall" or "cell"
    labels: Fields
    kind: str | None
    entries: list[Entry]
    num_priors: int
    num_candidates: int
    is_adaptive: bool

    def corrected(self, entry: Entry, kind: str | None = None) -> dict[str, Any] | None:
        """The run's bound at the level that holds whichever run of this pool is picked."""
        kind = kind or self.kind
        alone = stated(entry, kind)
        if alone is None:
            return None
        if kind in FUNCTION_SPACE:
            same = {
                name: alone[name] for name in ("log_estimate", "m", "rigorous", "delta", "gamma", "delta_mc")
            }
            return dataclasses.asdict(_realizable.function_space_bound(**same, num_priors=self.num_priors))
        if kind == "holdout":
            return dataclasses.asdict(
                _certificate.holdout_bound(
                    alone["errors"], alone["n"], delta=alone["delta"], num_priors=self.num_priors
                )
            )
        return dataclasses.asdict(
            _certificate.after_search(
                _certificate.Certificate(**alone),
                num_priors=self.num_priors,
                num_candidates=self.num_candidates,
            )
        )

    def settings(self) -> list[list[Entry]]:
        """Each is the replicates of one setting."""
        return grouped(self.entries, lambda entry: setting_id(entry.fields))

    def score(self, replicates: Sequence[Entry]) -> float:
        """The mean bound. A replicate that failed, or is pending, guarantees nothing and counts as 1."""
        return statistics.fmean((self.corrected(entry) or {"bound": 1.0})["bound"] for entry in replicates)

    def winner(self) -> list[Entry]:
        """The replicates of the best setting; none if no run has a bound."""
        bounded = [each for each in self.settings() if any(stated(run, self.kind) for run in each)]
        return min(bounded, key=self.score, default=[])


def bound_kind(fields: Fields) -> str | None:
    """The kind of bound that the run gets, if any. For a network, it is the bound's key in result.json."""
    if is_function_space(fields):
        return "function" if fields["gp.method"] == "smc" else "estimate"
    objective = objective_like(fields["objective"])
    if objective.is_stochastic:
        return None if objective.moves_prior else "certificate"
    return "holdout" if fields["prior.fraction"] > 0 else None


def stated(entry: Entry, kind: str | None) -> dict[str, Any] | None:
    """The run's own bound of that kind, with no charge for a search."""
    if not entry.result or kind is None:
        return None
    if kind in FUNCTION_SPACE:
        return None if entry.result["diverged"] else entry.result
    return entry.result[kind]


def pools(entries: Sequence[Entry], cells: Sequence[str]) -> list[Pool]:
    """The overall pools, which between them hold each run once, and then those of the cells."""
    task_labels = [path for path in varying([entry.fields for entry in entries]) if path in _TASK]
    overall, per_cell, samples = [], [], _samples(entries)
    for task in grouped(entries, lambda entry: _values(entry, _TASK)):
        seen = samples[_source(task[0])]
        for rivals in grouped(task, lambda entry: bound_kind(entry.fields)):
            # An estimate of a kernel's bound is enough to choose it by, so every method's runs are charged.
            ranked = task if is_function_space(task[0].fields) else rivals
            overall.append(_pool("overall", task_labels, rivals, ranked, seen))
            for cell in grouped(rivals, lambda entry: _values(entry, cells)) if cells else ():
                shared = [path for path in cells if path != "gp.method"]
                compared = [entry for entry in ranked if _values(entry, shared) == _values(cell[0], shared)]
                per_cell.append(_pool("cell", [*task_labels, *cells], cell, compared, seen))
    place = {entry.id: index for index, entry in enumerate(entries)}
    return overall + sorted(per_cell, key=lambda pool: place[pool.entries[0].id])


def sweep_result(entries: Sequence[Entry], cells: Sequence[str]) -> dict[str, Any]:
    """The content of a sweep's result.json."""
    # The first folders lack this key, and shared a cell's Monte Carlo level among its own runs alone.
    return _result(entries, pools(entries, cells)) | {"charges": "sample"}


def first_sweep_result(entries: Sequence[Entry], cells: Sequence[str]) -> dict[str, Any]:
    """The content of result.json in a folder that lacks "charges"."""
    return _result(
        entries, [pool._replace(num_candidates=_candidates(pool.entries)) for pool in pools(entries, cells)]
    )


def _result(entries: Sequence[Entry], found: Sequence[Pool]) -> dict[str, Any]:
    best: dict[str | None, list[dict[str, Any]]] = defaultdict(list)
    for pool in found:
        for entry in filter(pool.corrected, pool.winner()):
            if pool.kind in FUNCTION_SPACE:
                bounds = {"certificate" if pool.kind == "function" else "estimate": pool.corrected(entry)}
            else:
                bounds = {kind: pool.corrected(entry, kind) for kind in ("certificate", "holdout")}
            best[pool.kind].append(
                {
                    "run": entry.id,
                    "scope": pool.scope,
                    "cell": pool.labels,
                    **bounds,
                    "adaptive": pool.is_adaptive,
                }
            )
    counts = Counter(map(status, entries))
    return {
        "format": FORMAT,
        "runs": {name: counts[name] for name in ("finished", "diverged", "pending")},
        "best": best["certificate"] + best["function"],
        "best_holdout": best["holdout"],
    } | ({"best_estimate": best["estimate"]} if is_function_space(entries[0].fields) else {})


def beaten(entries: Sequence[Entry], cells: Sequence[str]) -> list[Entry]:
    """The runs that can no longer win in any of their pools, however the pending runs end."""
    safe: set[str] = set()
    for pool in pools(entries, cells):
        settled = [each for each in pool.settings() if pool.kind and all(run.result for run in each)]
        losers = sorted(settled, key=pool.score)[1:]
        safe |= {entry.id for entry in pool.entries} - {entry.id for each in losers for entry in each}
        safe |= {entry.id for entry in pool.winner()}
    return [entry for entry in entries if entry.id not in safe]


def status(entry: Entry) -> str:
    if entry.result is None:
        return "pending"
    return "diverged" if entry.result["diverged"] else "finished"


def _source(entry: Entry) -> str:
    return entry.fields["data.path"] or entry.fields["data.name"].removeprefix("tfds/")


def _samples(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Returns, for each source of data, all the runs on its examples. A copy of a file is the same sample."""
    linked = {_source(entry): {_source(entry)} for entry in entries}
    finished = [entry for entry in entries if entry.result and "data" in entry.result]
    for same in grouped(finished, lambda entry: (entry.result or {})["data"]["fingerprint"]):
        sources = set().union(*(linked[_source(entry)] for entry in same))
        linked |= dict.fromkeys(sources, sources)
    return {source: [entry for entry in entries if _source(entry) in same] for source, same in linked.items()}


def _pool(
    scope: str, labels: Sequence[str], entries: list[Entry], compared: list[Entry], seen: list[Entry]
) -> Pool:
    """The winner is one of `entries`, picked in sight of `compared`. `seen` are all runs on their sample."""
    first_round = min(entry.round for entry in seen)
    # Whatever joined later was chosen in sight of every earlier result, so it pays for all of them.
    is_extended = any(entry.round > first_round for entry in compared)
    charged = seen if is_extended else compared
    declared = max(entry.fields["certificate.num_priors"] for entry in charged)
    particle_sets = sum(bound_kind(entry.fields) == "function" for entry in charged)
    kind = bound_kind(entries[0].fields)
    planned = max(declared, _menu([entry for entry in seen if entry.round == first_round], kind))
    drawn = [entry for entry in charged if bound_kind(entry.fields) == "certificate"]
    # A result may have paid for a search already: that of a `Trainer`, or of the sweep around a lone run.
    paid = [bound for entry in entries if (bound := stated(entry, kind))]
    return Pool(
        scope=scope,
        labels={path: entries[0].fields[path] for path in labels},
        kind=kind,
        entries=entries,
        num_priors=max(
            declared, _menu(charged, kind), particle_sets, *(bound["num_priors"] for bound in paid)
        ),
        num_candidates=max(
            [
                _candidates(drawn if kind == "certificate" else entries),
                *(bound.get("num_candidates", 1) for bound in paid),
            ]
        ),
        is_adaptive=(is_extended and _menu(seen, kind) > planned)
        or any((entry.result or {}).get("adaptive") for entry in entries),
    )


def _menu(entries: Sequence[Entry], kind: str | None) -> int:
    """Counts the priors, whatever task they served. Each plain network is a choice of its own.

    A prior that a plain network has screened is no new choice. A plain network that follows a prior is one.
    """
    priors: dict[str, set[str | None]] = {}
    for entry in entries:
        fields = entry.fields | {path: DEFAULTS[path] for path in _TASK}
        choice = kernel_choice_id(fields) if is_function_space(fields) else prior_id(fields)
        is_plain = not is_function_space(fields) and not objective_like(fields["objective"]).is_stochastic
        priors.setdefault(choice, set()).add(run_id(fields) if is_plain else None)
    return sum(len(each) if kind == "holdout" else max(1, len(each - {None})) for each in priors.values())


def _candidates(entries: Sequence[Entry]) -> int:
    """The number of runs, unless some joined later: then round k gets at most 1 / (k (k + 1)) of the level.

    How many join may depend on earlier draws, which a plain count would not pay for.
    """
    sizes = [size for _, size in sorted(Counter(entry.round for entry in entries).items())]
    if len(sizes) == 1:
        return len(entries)
    return max(k * (k + 1) * size for k, size in enumerate(sizes, start=1))


def _values(entry: Entry, paths: Sequence[str]) -> tuple[Any, ...]:
    return tuple(entry.fields[path] for path in paths)
