"""A sweep's outcome in plain words."""

from collections import Counter
from collections.abc import Sequence

from pacbayes_jax._experiment.config.identity import describe, varying
from pacbayes_jax._experiment.methods import method_for
from pacbayes_jax._experiment.methods.interface import baseline
from pacbayes_jax._experiment.report import formats, notes, tables
from pacbayes_jax._experiment.store.manifest import Entry
from pacbayes_jax._experiment.sweep import selection
from pacbayes_jax._experiment.sweep.standing import in_pool
from pacbayes_jax.bounds._statement import in_words, paragraph, rounded_up


def sweep_summary(entries: Sequence[Entry], cells: Sequence[str]) -> str:
    counts = Counter(map(selection.status, entries))
    if len(entries) == 1 == counts["finished"] and entries[0].result:
        # Nothing was searched, or the result has been corrected for the sweep around it.
        return method_for(entries[0].fields).summary(entries[0].result)
    pools = selection.pools(entries, cells)
    table = tables.winners(pools)
    winners = [_winner(pool) for pool in pools if pool.scope == "overall"]
    sections = [
        f"Runs: {', '.join(f'{count:,} {status}' for status, count in counts.items())}.",
        formats.markdown(table._replace(notes=[])).rstrip(),
        *(_ranking(pool) for pool in pools if pool.scope == "overall"),
        *(
            paragraph(shown)
            for note, shown in notes.below_table(pools).items()
            if not any(paragraph(note) in winner for winner in winners)
        ),
        *winners,
    ]
    return "\n\n".join(filter(None, sections))


def _ranking(pool: selection.Pool) -> str:
    if len(pool.settings()) < 2 or not pool.winner():
        return ""
    among = f" for {describe(pool.labels, pool.labels)}" if pool.labels else ""
    standing = "NOT GUARANTEED" if pool.is_adaptive or not pool.confidence else f"at {pool.confidence}"
    heading = f"The settings{among}, best first ({pool.kind.label}, {standing}):"
    return f"{heading}\n\n{formats.markdown(tables.ranking(pool)).rstrip()}"


def _winner(pool: selection.Pool) -> str:
    replicates = pool.winner()
    entry = next(filter(pool.statement, replicates), None)
    if entry is None or entry.result is None:
        return ""
    result = in_pool(pool, entry.id, entry.result)
    statements = pool.method.statements(result)
    setting = describe(
        entry.fields, dict.fromkeys([*pool.labels, *varying([run.fields for run in pool.entries])])
    )
    heading = f"Best by {statements[0].name}: run {entry.id}" + (f" ({setting})" if setting else "")
    if len(replicates) > 1:
        heading += f", the first of {len(replicates)} replicates. result.json has each one's bound"
    corrected, alone = rounded_up(statements[0].bound), rounded_up(pool.bound_alone(entry) or 0)
    sections = [
        paragraph(f"{heading}."),
        paragraph(f"WARNING: {selection.ADAPTIVE_NOTE} The statement below may not hold.") * pool.is_adaptive,
        in_words(statements),
        paragraph(f"The search cost {corrected - alone}: taken alone, this run would state {alone}."),
        baseline(result, statements),
    ]
    if result.get("weights_fingerprint") and not (entry.folder / "weights.npz").exists():
        sections.append(
            "Its weights are gone; sweep.keep_weights=best removes them while another run leads.\n"
            "To train it again, delete its result.json."
        )
    return "\n\n".join(filter(None, sections))
