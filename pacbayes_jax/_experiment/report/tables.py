"""The rows of a report's tables."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pacbayes_jax._experiment.config.identity import describe, varying, varying_settings
from pacbayes_jax._experiment.report.spread import spread
from pacbayes_jax._experiment.store.manifest import Entry
from pacbayes_jax._experiment.sweep.selection import ADAPTIVE_NOTE, Pool, status
from pacbayes_jax.bounds._statement import qualifications


class Listing(NamedTuple):
    """A report's table. Every row has every column, and None is an empty cell."""

    rows: list[dict[str, Any]]
    notes: list[str]


def winners(pools: Sequence[Pool]) -> Listing:
    """Gives a row to each cell's winner and to the overall one. Without a bound, nothing is selected."""
    has_cells = any(pool.scope == "cell" for pool in pools)
    labels = list(dict.fromkeys(path for pool in pools for path in pool.labels))
    rows = []
    for pool in sorted(pools, key=lambda pool: pool.scope):
        is_ranked = bool(pool.kind.listed_under)
        is_lone_run = pool.kind.sees_all and len(pool.entries) == 1  # Its cell's row says it all.
        if pool.scope == "overall" and has_cells and (not is_ranked or is_lone_run):
            continue
        chosen = varying_settings([entry.fields for entry in pool.entries])
        for replicates in [pool.winner()] if is_ranked else pool.settings():
            runs = pool.entries if is_ranked else replicates
            rows.append(
                {path: pool.labels.get(path, "overall") for path in labels}
                | {"setting": describe(replicates[0].fields, chosen) if replicates else None}
                | measures_of(pool, replicates)
                | {"runs": len(runs), **_counts(runs), **pool.search}
            )
    return Listing(rows, _notes(pools))


def settings(pools: Sequence[Pool]) -> Listing:
    """Gives a row to each setting, with bounds that stay true whichever row a reader picks."""
    overall = [pool for pool in pools if pool.scope == "overall"]
    paths = varying_settings([entry.fields for pool in overall for entry in pool.entries])
    rows = [
        {path: replicates[0].fields[path] for path in paths}
        | measures_of(pool, replicates)
        | _counts(replicates)
        | pool.search
        for pool in overall
        for replicates in pool.settings()
    ]
    return Listing(rows, _notes(overall))


def runs(pools: Sequence[Pool], always: Iterable[str] = ()) -> Listing:
    """Gives a row to each run, and a column to each field that varies or is in `always`."""
    overall = [(pool, entry) for pool in pools if pool.scope == "overall" for entry in pool.entries]
    paths = [*varying([entry.fields for _, entry in overall]), *always]
    rows = [
        {"run": entry.id, "status": status(entry), "round": entry.round}
        | {path: entry.fields[path] for path in paths}
        | {"guarantee": _guarantee(pool), "bound": pool.bound(entry)}
        | pool.search
        | {"bound_alone": pool.bound_alone(entry)}
        | pool.method.run_columns(pool.corrected(entry) or {})
        | {"confidence": pool.confidence, "qualifications": " ".join(qualifications_of(pool, [entry]))}
        for pool, entry in overall
    ]
    return Listing(rows, [])


def measures_of(pool: Pool, replicates: Sequence[Entry]) -> dict[str, Any]:
    finished = [entry for entry in replicates if status(entry) == "finished"]
    bound = {
        "guarantee": _guarantee(pool),
        "confidence": pool.confidence,
        "bound": spread(list(map(pool.bound, finished)), is_bound=True),
    }
    results = [pool.corrected(entry) or {} for entry in finished]
    return pool.method.setting_columns(replicates[0].fields if replicates else None, results, bound) | {
        "seeds": len(finished)
    }


def _counts(entries: Sequence[Entry]) -> dict[str, int]:
    counts = Counter(map(status, entries))
    return {"failed": counts["diverged"], "pending": counts["pending"]}


def _guarantee(pool: Pool) -> str:
    return pool.kind.label + (", chosen adaptively" if pool.kind.listed_under and pool.is_adaptive else "")


def qualifications_of(pool: Pool, entries: Sequence[Entry]) -> list[str]:
    results = [entry.result for entry in entries if entry.result]
    lines = qualifications(each for result in results for each in pool.method.statements(result))
    return [
        *lines,
        *(
            line
            for result in results
            for note in result["data"]["notes"]
            if (line := f"Note: {note}") not in lines
        ),
    ]


def _notes(pools: Sequence[Pool]) -> list[str]:
    independence = "Each assumes that all examples are drawn independently from one distribution."
    notes = [f"{pool.method.table_note} {independence}" for pool in pools[:1]]
    notes += [ADAPTIVE_NOTE for pool in pools if pool.kind.listed_under and pool.is_adaptive]
    return list(
        dict.fromkeys([*notes, *(line for pool in pools for line in qualifications_of(pool, pool.entries))])
    )
