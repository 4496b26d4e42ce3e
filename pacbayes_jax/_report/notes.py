"""The assumptions and notes below a table, each with the runs that it comes from."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pacbayes_jax._report import names, papers
from pacbayes_jax._runs.config.fields import space_of
from pacbayes_jax._runs.config.identity import varying
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep.selection import ADAPTIVE_NOTE, Pool, status
from pacbayes_jax.bounds._statement import qualifications

_MOST_NAMED = 6
_CORRECTIONS = {
    "weights": "Each bound is corrected for a search over J priors and C candidates, and is a statement of "
    "its own. Figures are the mean ± standard deviation over the seeds that finished.",
    "functions": "Each bound is corrected for a choice among L runs, and is a statement of its own. It "
    "covers a draw from the GP, not networks trained by SGD. Test errors are estimates. Figures "
    "are the mean ± standard deviation over seeds, and for SGD over the networks that fitted every label.",
    "own": "Each bound is corrected for a choice among J runs, and is a statement of its own. Figures are "
    "the mean ± standard deviation over the seeds that finished.",
}


def below_table(pools: Sequence[Pool]) -> dict[str, str]:
    """Maps each note to the same note as a table shows it, where it names its runs."""
    general = [f"{_CORRECTIONS[space_of(pool.entries[0].fields)]} {how_to_read(pools)}" for pool in pools[:1]]
    general += [ADAPTIVE_NOTE for pool in pools if pool.kind.listed_under and pool.is_adaptive]
    return {note: note for note in general} | of_runs((pool, run) for pool in pools for run in pool.entries)


def how_to_read(pools: Sequence[Pool]) -> str:
    """Says what all the bounds of a table rest on."""
    text = "Each assumes that all examples are drawn independently from one distribution."
    if any(run.fields["data.group"] for pool in pools for run in pool.entries):
        text += " With data.group, that is assumed of the groups, and every error is an average over groups."
    measures = {run.record.sample.measure for pool in pools for run in pool.entries if run.record}
    if losses := {measure.name for measure in measures if measure.name}:
        text += f" Each bound and error is a mean of the loss, which is {'; or '.join(sorted(losses))}."
    if any(pool.scope == "cell" for pool in pools):
        text += " Only an overall winner pays for a choice among the other rows."
    return text


def of_run(pool: Pool, run: Entry) -> list[str]:
    if not (record := pool.corrected(run)):
        return []
    lines = qualifications(record.statements)
    return list(dict.fromkeys([*lines, *(f"Note: {note}" for note in record.sample.notes)]))


def of_papers(pools: Sequence[Pool]) -> list[str]:
    """Says where a paper's figures come from, and how the runs depart from its protocol."""
    listed = [(pool, run) for pool in pools for run in pool.entries]
    return list(of_runs(listed, lambda pool, run: papers.notes(run.fields)).values())


def of_runs(
    listed: Iterable[tuple[Pool, Entry]], notes_of: Callable[[Pool, Entry], list[str]] = of_run
) -> dict[str, str]:
    """Maps each note of the finished runs to its wording. One that some bounds lack says whose it is."""
    runs: dict[str, tuple[Pool, Entry]] = {}
    for pool, run in listed:
        if status(run) == "finished":
            runs.setdefault(run.id, (pool, run))  # Its overall pool comes first, and gives its highest bound.
    bounded = {name for name, (pool, run) in runs.items() if pool.statement(run)} or set(runs)
    owners: dict[str, list[Entry]] = {}
    for pool, run in runs.values():
        for note in notes_of(pool, run):
            owners.setdefault(note, []).append(run)
    scope = _Scope([run for _, run in runs.values()])
    partial = {note: own for note, own in owners.items() if not bounded <= {run.id for run in own}}
    named = {note: f"{note} This is noted for: {scope.naming(own)}." for note, own in partial.items()}
    return {note: named.get(note, note) for note in owners}


class _Scope:
    """Names some runs by the fewest fields that tell them from the others."""

    def __init__(self, runs: Sequence[Entry]) -> None:
        self._paths = [path for path in varying([run.fields for run in runs]) if path != "code"]
        self._counts = functools.cache(
            lambda paths: Counter(names.readable(run.fields, paths) for run in runs)
        )

    def naming(self, some: Sequence[Entry]) -> str:
        for size in (1, 2):
            exact = []
            for paths in itertools.combinations(self._paths, size):
                settings = Counter(names.readable(run.fields, paths) for run in some)
                if all(self._counts(paths)[setting] == count for setting, count in settings.items()):
                    exact.append(settings)
            if exact and len(shortest := min(exact, key=len)) <= _MOST_NAMED:
                return "; ".join(shortest)
        if len(some) > _MOST_NAMED:
            return f"{len(some):,} runs, which runs.csv marks"
        return "; ".join(f"run {run.id}" for run in some)
