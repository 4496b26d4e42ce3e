"""A sweep's outcome for a terminal: its winner first, and then the best settings in narrow tables."""

from collections import Counter
from collections.abc import Sequence

from pacbayes_jax._methods.summary import summary
from pacbayes_jax._report import formats, notes, tables
from pacbayes_jax._runs.config.identity import describe, varying
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep import selection
from pacbayes_jax._runs.sweep.correction import in_pool
from pacbayes_jax._runs.sweep.selection import Pool
from pacbayes_jax.bounds._statement import paragraph, rounded_up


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
        "" if is_told_by_ranking else f"The best of each:\n\n{formats.narrow(tables.winners(pools))}",
        *rankings,
        *(
            paragraph(shown)
            for note, shown in notes.below_table(pools).items()
            if " ".join(note.split()) not in said
        ),
    ]
    return "\n\n".join(filter(None, sections))


def _ranking(pool: Pool) -> str:
    if len(pool.settings()) < 2 or not pool.winner():
        return ""
    among = f" for {describe(pool.labels, pool.labels)}" if pool.labels else ""
    level = "NOT GUARANTEED" if pool.is_adaptive or not pool.confidence else f"at {pool.confidence}"
    table = tables.ranking(pool)
    heading = paragraph(f"The settings{among}, best first ({pool.kind.label}, {level}):")
    return "\n\n".join([heading, formats.narrow(table), *table.notes])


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
    heading = f"Best by {ranked_by.name}: run {entry.id}" + (f" ({setting})" if setting else "")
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
