"""The rows of a report's tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pacbayes_jax._report import columns, names, notes, papers
from pacbayes_jax._report.spread import Spread, spread
from pacbayes_jax._runs.config.identity import describe, grouped, varying, varying_settings
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep.selection import Pool, status

_MOST_RANKED = 10
_MOST_PIVOT_COLUMNS = 6


class Listing(NamedTuple):
    """A report's table. Every row has every column, and None is an empty cell.

    `best` holds the row and the column of each winner's bound.
    """

    rows: list[dict[str, Any]]
    notes: list[str]
    best: frozenset[tuple[int, str]] = frozenset()


def _selected(pools: Sequence[Pool]) -> Iterator[tuple[Pool, list[Entry]]]:
    """Yields each cell's winner and the overall one. Without a bound nothing is selected, so all are."""
    has_cells = any(pool.scope == "cell" for pool in pools)
    for pool in sorted(pools, key=lambda pool: pool.scope):
        is_ranked = bool(pool.kind.listed_under)
        is_lone_run = pool.kind.pays_for_all_kinds and len(pool.entries) == 1  # Its cell's row says it all.
        if not (pool.scope == "overall" and has_cells and (not is_ranked or is_lone_run)):
            yield from ((pool, each) for each in ([pool.winner()] if is_ranked else pool.settings()))


def winners(pools: Sequence[Pool]) -> Listing:
    labels = list(dict.fromkeys(path for pool in pools for path in pool.labels))
    rows, best = list[dict[str, Any]](), set()
    for pool, replicates in _selected(pools):
        runs = pool.entries if pool.kind.listed_under else replicates
        if pool.scope == "overall" and pool.kind.listed_under and _leading([pool]):
            best.add((len(rows), "bound"))
        rows.append(
            {path: pool.labels.get(path, "overall") for path in labels}
            | {"setting": names.Setting.of(replicates[0].fields, _swept([pool])) if replicates else None}
            | measures_of(pool, replicates)
            | {"runs": len(runs), **_counts(runs), **pool.search}
        )
    return listing(rows, _notes(pools) + notes.of_papers(pools), frozenset(best))


def beside_paper(pools: Sequence[Pool]) -> list[dict[str, Any]]:
    """Returns a short form of those rows of `winners` that a paper has figures for."""
    rows, has_cells = [], any(pool.scope == "cell" for pool in pools)
    for pool, replicates in _selected(pools):
        if "paper's protocol" not in (cells := measures_of(pool, replicates)):
            continue
        setting = names.readable(replicates[0].fields, dict.fromkeys([*pool.labels, *_swept([pool])]))
        level = f", at {pool.confidence}" if pool.confidence and not pool.is_adaptive else ""
        errors = [cells.get(name) for name in ("stochastic test error", "mean test error", "GP test error")]
        rows.append(
            {
                "Setting": "Overall: " * (has_cells and pool.scope == "overall") + (setting or "This run"),
                "Our guarantee": cells["guarantee"] + level,
                "Our bound": cells.get(columns.RELEASED_FIGURE, cells["bound"]),
                "Paper's bound": cells["paper's bound"],
                "Our test error": next((each for each in errors if each and each.mean is not None), None),
                "Paper's test error": cells["paper's test error"],
                "Paper's protocol": cells["paper's protocol"],
            }
        )
    return rows


def settings(pools: Sequence[Pool]) -> Listing:
    """Gives a row to each setting, with bounds that stay true whichever row a reader picks."""
    overall = [pool for pool in pools if pool.scope == "overall"]
    paths = _swept(overall)
    listed = [(pool, replicates) for pool in overall for replicates in pool.settings()]
    rows = [
        {path: replicates[0].fields[path] for path in paths}
        | measures_of(pool, replicates)
        | _counts(replicates)
        | pool.search
        for pool, replicates in listed
    ]
    leading = _leading(overall)
    best = [(row, "bound") for row, (_, replicates) in enumerate(listed) if replicates[0].id in leading]
    return listing(rows, _notes(overall) + notes.of_papers(overall), frozenset(best))


def ranking(pool: Pool) -> Listing:
    """Lists the best settings of one search, in order. Each bound pays for the whole of it."""
    ranked = sorted(pool.settings(), key=pool.score)
    paths, rows = _swept([pool]), []
    for rank, replicates in enumerate(ranked[:_MOST_RANKED], start=1):
        measures = measures_of(pool, replicates)
        shown = {name: each for name, each in measures.items() if isinstance(each, Spread)}
        lacking = {name: count or None for name, count in _counts(replicates).items()}
        rows.append({"rank": rank} | {path: replicates[0].fields[path] for path in paths} | shown | lacking)
    return listing(rows, [f"report/settings.md has all {len(ranked):,}."] * (len(ranked) > _MOST_RANKED))


def pivot(pools: Sequence[Pool], cells: Sequence[str]) -> Listing | None:
    """Lays the bounds out with one field across and the others down, such as objective by noise.

    With cells, those are the fields, and an entry is its best setting's. Each pays for its whole task.
    """
    overall = [pool for pool in pools if pool.scope == "overall" and pool.kind.listed_under]
    listed = [(pool, replicates) for pool in overall for replicates in pool.settings()]
    paths = [path for path in _swept(overall) if path != "code"]
    tasks = [path for pool in overall for path in pool.labels]
    of_cells = [path for path in dict.fromkeys([*tasks, *cells]) if path in paths]
    paths = of_cells if len(of_cells) > 1 else paths
    values = {path: list(dict.fromkeys(each[0].fields[path] for _, each in listed)) for path in paths}
    narrow = [path for path in paths if len(values[path]) <= _MOST_PIVOT_COLUMNS]
    if len(paths) < 2 or not narrow:
        return None
    across = "noise" if "noise" in narrow else narrow[-1]
    down, leading = [path for path in paths if path != across], _leading(overall)
    headings = {value: names.readable({across: value}, [across]) for value in values[across]}
    if len({*headings.values(), *down, "guarantee", "confidence"}) < len(headings) + len(down) + 2:
        headings = {value: describe({across: value}, [across]) for value in values[across]}
    rows, best = list[dict[str, Any]](), set()
    lines = grouped(
        listed, lambda each: (each[0].kind, each[0].confidence, describe(each[1][0].fields, down))
    )
    for line in lines:
        pool, (first, *_) = line[0]
        row = {path: first.fields[path] for path in down} | _guarantee(pool)
        for value, heading in headings.items():
            rivals = [each for each in line if each[1][0].fields[across] == value]
            pool, replicates = min(rivals, key=lambda each: each[0].score(each[1]), default=(pool, []))
            row[heading] = spread(list(map(pool.bound, replicates)), is_bound=True, scale=pool.scale)
            if replicates and replicates[0].id in leading:
                best.add((len(rows), heading))
        rows.append(row)
    return listing(rows, _notes(overall), frozenset(best))


def _leading(overall: Sequence[Pool]) -> set[str]:
    """Returns the first run of each setting that has beaten another."""
    return {run.id for pool in overall if len(pool.settings()) > 1 for run in pool.winner()[:1]}


def _swept(pools: Sequence[Pool]) -> list[str]:
    return varying_settings([entry.fields for pool in pools for entry in pool.entries])


def runs(pools: Sequence[Pool], always: Iterable[str] = ()) -> Listing:
    """Gives a row to each run, and a column to each field that varies or is in `always`."""
    overall = [(pool, entry) for pool in pools if pool.scope == "overall" for entry in pool.entries]
    paths = [*varying([entry.fields for _, entry in overall]), *always]
    rows = [
        {"run": entry.id, "status": status(entry), "round": entry.round}
        | {path: entry.fields[path] for path in paths}
        | {"guarantee": _guarantee(pool)["guarantee"], "bound": pool.bound(entry)}
        | pool.search
        | {"bound_alone": pool.bound_alone(entry)}
        | columns.of_run(entry.fields, pool.corrected(entry))
        | {"confidence": pool.confidence, "qualifications": " ".join(_qualifications(pool, entry))}
        for pool, entry in overall
    ]
    return listing(rows, [])


def _qualifications(pool: Pool, entry: Entry) -> list[str]:
    return notes.of_run(pool, entry) + papers.departure_notes(entry.fields)


def measures_of(pool: Pool, replicates: Sequence[Entry]) -> dict[str, Any]:
    config = (replicates or pool.entries)[0].fields
    finished = [entry for entry in replicates if status(entry) == "finished"]
    bound = {"bound": spread(list(map(pool.bound, finished)), is_bound=True, scale=pool.scale)}
    published = papers.columns(config) if finished else {}
    records = list(filter(None, map(pool.corrected, finished)))
    return columns.of_setting(config, records, _guarantee(pool) | bound | published) | {
        "seeds": len(finished)
    }


def listing(
    rows: list[dict[str, Any]], notes: list[str], best: frozenset[tuple[int, str]] = frozenset()
) -> Listing:
    """Some columns, such as a paper's figures or the numbers of a user's method, are not in every row."""
    empty = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    return Listing([empty | row for row in rows], notes, best)


def _counts(entries: Sequence[Entry]) -> dict[str, int]:
    counts = Counter(map(status, entries))
    return {"failed": counts["diverged"], "pending": counts["pending"]}


def _guarantee(pool: Pool) -> dict[str, str | None]:
    doubt = ", chosen adaptively" if pool.kind.listed_under and pool.is_adaptive else ""
    return {"guarantee": pool.kind.label + doubt, "confidence": pool.confidence}


def _notes(pools: Sequence[Pool]) -> list[str]:
    return list(notes.below_table(pools).values())
