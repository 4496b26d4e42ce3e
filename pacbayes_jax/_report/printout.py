"""A sweep's outcome for a terminal: its winner first, and then the best settings in narrow tables."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from pacbayes_jax._methods.summary import summary
from pacbayes_jax._report import formats, notes, papers, tables
from pacbayes_jax._report.spread import Spread
from pacbayes_jax._runs.config.identity import describe, varying
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep import selection
from pacbayes_jax._runs.sweep.correction import in_pool
from pacbayes_jax._runs.sweep.selection import Pool
from pacbayes_jax.bounds._statement import paragraph, rounded_up

_TERMINAL_WIDTH, _HEADING_WIDTH, _LEAST_SETTING_WIDTH = 100, 12, 40
_MAIN_FIGURES = 3
_ONLY_IN_FILES = ("steps", "empirical risk", "seeds", "runs", "J", "C", "L", "SGD fitted", *papers.COLUMNS)


def sweep_summary(entries: Sequence[Entry], cells: Sequence[str]) -> str:
    counts = Counter(map(selection.status, entries))
    if len(entries) == 1 == counts["finished"] and entries[0].record:
        return summary(entries[0].record)  # Nothing was searched, or it is corrected for the sweep around it.
    pools = selection.pools(entries, cells)
    overall = [pool for pool in pools if pool.scope == "overall"]
    winners, rankings = list(map(_winner, overall)), list(map(_ranking, overall))
    is_told_by_ranking = len(pools) == 1 and rankings[0]
    said = " ".join(" ".join(winners).split())
    sections = [
        *winners,
        f"Runs: {', '.join(f'{count:,} {status}' for status, count in counts.items())}.",
        "" if is_told_by_ranking else _best_of_each(pools),
        *rankings,
        "report/table.md sets the paper's figures beside these." if notes.of_papers(overall) else "",
        *(
            paragraph(shown)
            for note, shown in notes.below_table(pools).items()
            if " ".join(note.split()) not in said
        ),
    ]
    return "\n\n".join(filter(None, sections))


def _best_of_each(pools: Sequence[Pool]) -> str:
    rows, levels = tables.winners(pools).rows, {pool.confidence for pool in pools} - {None}
    if len(levels) != 1 or any(pool.is_adaptive for pool in pools):
        return f"The best of each:\n\n{narrow(rows)}"
    rows = [row | {"confidence": None} for row in rows]
    return f"The best of each, with every guarantee at {levels.pop()}:\n\n{narrow(rows)}"


def _ranking(pool: Pool) -> str:
    if len(pool.settings()) < 2 or not pool.winner():
        return ""
    among = f" for {describe(pool.labels, pool.labels)}" if pool.labels else ""
    level = "NOT GUARANTEED" if pool.is_adaptive or not pool.confidence else f"at {pool.confidence}"
    table = tables.ranking(pool)
    heading = paragraph(f"The settings{among}, best first ({pool.kind.label}, {level}):")
    return "\n\n".join([heading, narrow(table.rows), *table.notes])


def _winner(pool: Pool) -> str:
    replicates = pool.winner()
    entry = next(filter(pool.statement, replicates), None)
    if entry is None or entry.record is None:
        return ""
    record = in_pool(pool, entry.id, entry.record)
    ranked_by = record.statements[0]
    setting = describe(
        entry.fields, dict.fromkeys([*pool.labels, *varying([run.fields for run in pool.entries])])
    )
    rates = record.evidence and record.evidence.rates_of_predictor()
    goal = f"the limit on {rates.goal(entry.fields['sweep.rank_by'])}" if rates else ranked_by.name
    heading = f"Best by {goal}: run {entry.id}" + (f" ({setting})" if setting else "")
    if len(replicates) > 1:
        heading += f", the first of {len(replicates)} replicates. result.json has each one's bound"
    corrected, alone = (
        rounded_up(each, ranked_by.scale) for each in (ranked_by.bound, pool.bound_alone(entry) or 0)
    )
    sections = [
        paragraph(f"{heading}."),
        paragraph(f"WARNING: {selection.ADAPTIVE_NOTE} The statement below may not hold.")
        if pool.is_adaptive
        else "",
        summary(record, with_time=False),
        paragraph(
            f"The search cost {corrected - alone:f}: taken alone, this run's {ranked_by.name} would be "
            f"{alone:f}."
        ),
    ]
    if record.weights_fingerprint and not (entry.folder / "weights.npz").exists():
        sections.append(
            "Its weights are gone; sweep.keep_weights=best removes them while another run leads.\n"
            "To train it again, delete its result.json."
        )
    return "\n\n".join(filter(None, sections))


def narrow(rows: list[dict[str, Any]]) -> str:
    """Fits a terminal. If it must, it drops the last figures, and then joins the settings in one column."""
    header, *lines = formats.as_text(list(map(_in_brief, rows)))
    texts = [dict(zip(header, line, strict=True)) for line in lines]
    figures = [name for name in header if any(isinstance(row[name], Spread) for row in rows)]
    for kept in range(len(figures), min(len(figures), _MAIN_FIGURES) - 1, -1):
        table = _aligned(texts, [name for name in header if name not in figures[kept:]])
        if _width(table) <= _TERMINAL_WIDTH:
            return table

    def room_beside(shown: list[str]) -> int:
        return _TERMINAL_WIDTH - _width(_aligned(texts, shown)) - len("  ")

    settings = [_joined({name: text for name, text in row.items() if name not in figures}) for row in texts]
    while len(figures) > 1 and room_beside(figures) < _LEAST_SETTING_WIDTH:
        figures.pop()
    room = room_beside(figures)
    wrapped = [textwrap.fill(setting, room, break_on_hyphens=False) for setting in settings]
    joined = [row | {"setting": setting} for row, setting in zip(texts, wrapped, strict=True)]
    return _aligned(joined, ["setting", *figures])


def _in_brief(row: dict[str, Any]) -> dict[str, Any]:
    """Empties what only the files need, the counts that are 0, and a second test error."""
    unwanted = [*_ONLY_IN_FILES, *(name for name in ("failed", "pending") if not row.get(name))]
    unwanted += ["mean test error"] if str(row.get("stochastic test error", "")) else []
    return row | dict.fromkeys(unwanted)


def _joined(cells: dict[str, str]) -> str:
    bare = ("setting", "guarantee")
    words = [
        text if name in bare or text == "overall" else f"{name}={text}"
        for name, text in cells.items()
        if text
    ]
    return ", ".join(dict.fromkeys(words))


def _aligned(rows: list[dict[str, str]], names: list[str]) -> str:
    headings = [textwrap.fill(name, _HEADING_WIDTH, break_long_words=False) for name in names]
    return tabulate([[row[name] for name in names] for row in rows], headings, disable_numparse=True)


def _width(text: str) -> int:
    return max(map(len, text.splitlines()), default=0)
