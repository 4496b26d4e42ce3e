"""Picks winners by their bounds, and charges each bound for the search."""

import dataclasses
import functools
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.evidence import Record, Search
from pacbayes_jax._runs.config.fields import Fields, Role, paths_playing, space_of
from pacbayes_jax._runs.config.identity import grouped, run_id, setting_id, varying, without
from pacbayes_jax._runs.store import records
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.store.migrate import Counting
from pacbayes_jax._runs.sweep.kinds import Kind, kind_of, prior_id, winner_lists
from pacbayes_jax.bounds._realizable import FunctionSpaceBound
from pacbayes_jax.bounds._statement import Statement, percentage

ADAPTIVE_NOTE = (
    "The grid was extended beyond its menu, so the prior was chosen adaptively, which no count repairs."
)
_TASK = paths_playing(Role.TASK)
_TODAY = Counting()


@dataclasses.dataclass
class Pool:
    """The runs that one winner is picked from, and what that costs."""

    scope: str  # "overall" or "cell"
    labels: Fields
    entries: list[Entry]
    num_priors: int
    num_candidates: int
    is_adaptive: bool
    _corrected: dict[str, Record] = dataclasses.field(default_factory=dict, init=False)

    @property
    def kind(self) -> Kind:
        return _kind(self.entries[0])

    @property
    def search(self) -> dict[str, int | None]:
        kind = self.kind
        choices = {kind.letter: self.num_priors if kind.listed_under else None}
        if space_of(self.entries[0].fields) != "weights":
            return choices
        return choices | {"C": self.num_candidates if kind.shares_draws else None}

    @functools.cached_property
    def scale(self) -> float:
        """The largest value that the runs' loss can take."""
        return max((entry.record.sample.measure.scale for entry in self.entries if entry.record), default=1.0)

    @property
    def confidence(self) -> str | None:
        config = self.entries[0].fields
        deltas = [config[path] for path in paths_playing(Role.LEVEL, config)]
        return percentage(*deltas) if self.kind.is_guarantee else None

    def restated(self, record: Record) -> Record:
        """Gives a run's record the levels that hold whichever run of this pool is picked."""
        if record.failure or not self.kind.listed_under:
            return record
        return record.paying_for(Search(self.num_priors, self.num_candidates)).noting(
            adaptive=self.is_adaptive
        )

    def corrected(self, entry: Entry) -> Record | None:
        if entry.record and entry.id not in self._corrected:
            self._corrected[entry.id] = self.restated(entry.record)
        return self._corrected.get(entry.id)

    def statement(self, entry: Entry) -> Statement | None:
        """Returns the corrected statement that the run is ranked by, if it has one."""
        return self._first(self.corrected(entry))

    def bound(self, entry: Entry) -> float | None:
        return getattr(self.statement(entry), "bound", None)

    def bound_alone(self, entry: Entry) -> float | None:
        return getattr(self._first(entry.record), "bound", None)

    def settings(self) -> list[list[Entry]]:
        """Returns the replicates of each setting."""
        return grouped(self.entries, lambda entry: setting_id(entry.fields))

    def score(self, replicates: Sequence[Entry]) -> float:
        """Returns the replicates' mean cost, which is least for the winner."""
        return statistics.fmean(map(self._cost, replicates))

    def _cost(self, entry: Entry) -> float:
        """Follows the bound, or the limit that rates are ranked by. A run with neither is the worst."""
        record, rank_by = self.corrected(entry), entry.fields["sweep.rank_by"]
        if rates := record and record.evidence and record.evidence.rates_of_predictor():
            return rates.cost(rank_by)
        if rank_by or entry.fields["rates.at_least"]:
            return math.inf
        return self.scale if (bound := self.bound(entry)) is None else bound

    def winner(self) -> list[Entry]:
        """Returns the replicates of the best setting, or nothing if no run has a bound."""
        return min(
            (each for each in self.settings() if any(map(self.statement, each))), key=self.score, default=[]
        )

    def _first(self, record: Record | None) -> Statement | None:
        return next(iter(record.statements), None) if record and self.kind.listed_under else None


def pools(entries: Sequence[Entry], cells: Sequence[str]) -> list[Pool]:
    """Returns the overall pools, which between them hold each run once, and then those of the cells.

    Each kind of run is ranked apart. But a reader may pick a fixed network from any, so they share one J.
    """
    found, samples = _pools_of_each_kind(entries, cells), _samples(entries)
    bounded = [pool for pool in found if pool.kind.is_guarantee]
    for rivals in grouped(
        bounded, lambda pool: (pool.scope, _values(pool.entries[0], [*_TASK, *pool.labels]))
    ):
        if len(rivals) > 1:
            runs = [entry for pool in rivals for entry in pool.entries]
            seen = samples[_source(runs[0])]
            choices = _networks(seen if _joined_later(runs, seen) else runs)
            num_priors = max(choices, *(pool.num_priors for pool in rivals))
            for pool in rivals:
                pool.num_priors = num_priors
    return found


def _pools_of_each_kind(entries: Sequence[Entry], cells: Sequence[str]) -> list[Pool]:
    task_labels = [path for path in varying([entry.fields for entry in entries]) if path in _TASK]
    shared = [path for path in cells if path not in paths_playing(Role.SCREEN)]
    overall, per_cell, samples = [], [], _samples(entries)
    for task in grouped(entries, lambda entry: _values(entry, _TASK)):
        seen = samples[_source(task[0])]
        for rivals in grouped(task, lambda entry: _kind(entry).label):
            ranked = task if _kind(rivals[0]).pays_for_all_kinds else rivals
            overall.append(_pool("overall", task_labels, rivals, ranked, seen))
            for cell in grouped(rivals, lambda entry: _values(entry, cells)) if cells else ():
                compared = [entry for entry in ranked if _values(entry, shared) == _values(cell[0], shared)]
                per_cell.append(_pool("cell", [*task_labels, *cells], cell, compared, seen))
    place = {entry.id: index for index, entry in enumerate(entries)}
    return overall + sorted(per_cell, key=lambda pool: place[pool.entries[0].id])


def sweep_result(
    entries: Sequence[Entry], cells: Sequence[str], counting: Counting = _TODAY
) -> dict[str, Any]:
    """Returns the content of a sweep's result.json."""
    found = pools(entries, cells) if counting.joins_kinds else _pools_of_each_kind(entries, cells)
    if not counting.joins_cells:
        found = [dataclasses.replace(pool, num_candidates=_candidates(pool.entries)) for pool in found]
    best: dict[Any, list[dict[str, Any]]] = {name: [] for name in winner_lists(entries[0].fields)}
    for pool in found:
        for entry in filter(pool.statement, pool.winner()):
            place = {"run": entry.id, "scope": pool.scope, "cell": pool.labels}
            best[pool.kind.listed_under].append(
                place | _bounds_of(pool, entry) | {"adaptive": pool.is_adaptive}
            )
    counts = Counter(map(status, entries))
    runs = {name: counts[name] for name in ("finished", "diverged", "pending")}
    return {"format": records.FORMAT, "runs": runs, **best, "charges": "networks"}


def sole_winner(found: Sequence[Pool], workdir: Path) -> tuple[Pool, Entry]:
    """Returns the run that a sweep stands for. Its seed is the first, so that a lucky one is never picked."""
    for listed_under in winner_lists(found[0].entries[0].fields):
        ranked = [
            pool for pool in found if pool.scope == "overall" and pool.kind.listed_under == listed_under
        ]
        winners = [
            (pool, entry) for pool in ranked for entry in list(filter(pool.statement, pool.winner()))[:1]
        ]
        if len(winners) == 1:
            return winners[0]
        if winners:
            break
    raise InputError(
        f"The sweep in {workdir} has {len(winners)} overall winners. Give one run's folder, "
        f"such as {workdir / 'runs' / (winners[0][1].id if winners else 'ID')}."
    )


def losers(entries: Sequence[Entry], cells: Sequence[str]) -> list[Entry]:
    """Returns the runs that can no longer win in any of their pools, however the pending runs end."""
    safe: set[str] = set()
    for pool in pools(entries, cells):
        settled = [
            each for each in pool.settings() if pool.kind.listed_under and all(run.record for run in each)
        ]
        behind = sorted(settled, key=pool.score)[1:]
        safe |= {entry.id for entry in pool.entries} - {entry.id for each in behind for entry in each}
        safe |= {entry.id for entry in pool.winner()}
    return [entry for entry in entries if entry.id not in safe]


def status(entry: Entry) -> str:
    if entry.record is None:
        return "pending"
    return "diverged" if entry.record.failure else "finished"


def _source(entry: Entry) -> str:
    return entry.fields["data.path"] or entry.fields["data.name"].removeprefix("tfds/")


def _samples(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Returns, for each source of data, all the runs on its examples. A copy of a file is the same sample."""
    linked = {_source(entry): {_source(entry)} for entry in entries}
    finished = [entry for entry in entries if entry.record]
    for same in grouped(finished, lambda entry: entry.record and entry.record.sample.fingerprint):
        sources = set().union(*(linked[_source(entry)] for entry in same))
        linked |= dict.fromkeys(sources, sources)
    return {source: [entry for entry in entries if _source(entry) in same] for source, same in linked.items()}


def _bounds_of(pool: Pool, entry: Entry) -> dict[str, Any]:
    record, space = pool.corrected(entry), space_of(entry.fields)
    assert record
    stated = records.written(record, space)
    if space == "weights":
        rates = record.evidence and record.evidence.rates_of_predictor()
        found = {name: stated[name] for name in ("certificate", "holdout", "network")}
        return found | ({"rates": records.as_json(rates.point)} if rates else {})
    if space == "own":
        return {"certificate": {name: each for name, each in stated["evidence"].items() if name != "bounds"}}
    names = [each.name for each in dataclasses.fields(FunctionSpaceBound)] + (
        ["prior_size"] if stated["prior_size"] else []
    )
    return {"certificate" if stated["rigorous"] else "estimate": {name: stated[name] for name in names}}


def _pool(
    scope: str, labels: Sequence[str], entries: list[Entry], compared: list[Entry], seen: list[Entry]
) -> Pool:
    """The winner is one of `entries`, picked in sight of `compared`. `seen` are all runs on their sample."""
    kind, first_round = _kind(entries[0]), min(entry.round for entry in seen)
    # Whatever joined later was chosen in sight of every earlier result, so it pays for all of them.
    is_extended = _joined_later(compared, seen)
    charged = seen if is_extended else compared
    declared = max(entry.fields["certificate.num_priors"] for entry in charged)
    is_beyond_plan = is_extended and _menu(seen, kind) > max(
        declared, _menu([entry for entry in seen if entry.round == first_round], kind)
    )
    particle_sets = sum(_kind(entry).has_own_particles for entry in charged)
    drawn = [entry for entry in charged if _kind(entry).shares_draws] if kind.shares_draws else entries
    # A record may have paid for a search already: that of a `Trainer`, or of the sweep around a lone run.
    finished = [entry.record for entry in entries if entry.record]
    paid = [record.evidence.search for record in finished if record.evidence]
    return Pool(
        scope=scope,
        labels={path: entries[0].fields[path] for path in labels},
        entries=entries,
        num_priors=max(declared, _menu(charged, kind), particle_sets, *(priors for priors, _ in paid)),
        num_candidates=max([_candidates(drawn), *(candidates for _, candidates in paid)]),
        is_adaptive=is_beyond_plan or any(record.adaptive for record in finished),
    )


def _joined_later(runs: Sequence[Entry], seen: Sequence[Entry]) -> bool:
    return max(entry.round for entry in runs) > min(entry.round for entry in seen)


def _networks(entries: Sequence[Entry]) -> int:
    """Counts the plain networks, and every prior, since any that they screened could have been certified."""
    configs = [(without(entry.fields, Role.TASK), _kind(entry)) for entry in entries]
    plain = {run_id(config) for config, kind in configs if kind.is_own_choice}
    return len(plain) + len({prior_id(config) for config, _ in configs})


def _menu(entries: Sequence[Entry], kind: Kind) -> int:
    """Counts the priors, whatever task they served. Each plain network is a choice of its own.

    A prior that a plain network has screened is no new choice. A plain network that follows a prior is one.
    """
    priors: dict[str, set[str | None]] = {}
    for entry in entries:
        config = without(entry.fields, Role.TASK)
        own = run_id(config) if _kind(entry).is_own_choice else None
        priors.setdefault(prior_id(config), set()).add(own)
    return sum(len(each) if kind.is_own_choice else max(1, len(each - {None})) for each in priors.values())


def _candidates(entries: Sequence[Entry]) -> int:
    """Counts the runs, unless some joined later: then round k gets at most 1 / (k (k + 1)) of the level.

    How many join may depend on earlier draws, which a plain count would not pay for.
    """
    sizes = [size for _, size in sorted(Counter(entry.round for entry in entries).items())]
    if len(sizes) == 1:
        return len(entries)
    return max(k * (k + 1) * size for k, size in enumerate(sizes, start=1))


def _values(entry: Entry, paths: Sequence[str]) -> tuple[Any, ...]:
    return tuple(entry.fields[path] for path in paths)


def _kind(entry: Entry) -> Kind:
    return kind_of(entry.fields)
