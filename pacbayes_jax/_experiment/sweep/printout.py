"""A sweep's outcome in plain words."""

from collections import Counter
from collections.abc import Sequence

from pacbayes_jax._experiment.config import is_function_space
from pacbayes_jax._experiment.function_space.summary import summary as function_space_summary
from pacbayes_jax._experiment.report import formats, tables
from pacbayes_jax._experiment.summary import (
    baseline_text,
    certificate_text,
    holdout_text,
    paragraph,
    rounded_up,
    summary,
)
from pacbayes_jax._experiment.sweep import selection
from pacbayes_jax._experiment.sweep.manifest import Entry
from pacbayes_jax._experiment.sweep.plan import describe, varying


def sweep_summary(entries: Sequence[Entry], cells: Sequence[str]) -> str:
    counts = Counter(map(selection.status, entries))
    if len(entries) == 1 == counts["finished"] and entries[0].result:
        alone = function_space_summary if is_function_space(entries[0].fields) else summary
        return alone(entries[0].result)  # Nothing was searched, or its result has been corrected.
    pools = selection.pools(entries, cells)
    table = tables.winners(pools)
    sections = [
        f"Runs: {', '.join(f'{count:,} {status}' for status, count in counts.items())}.",
        formats.markdown(table._replace(notes=[])).rstrip(),
        *(
            _winner(pool)
            for pool in pools
            if pool.scope == "overall" and pool.kind not in selection.FUNCTION_SPACE
        ),
        *map(paragraph, table.notes),
    ]
    return "\n\n".join(filter(None, sections))


def _winner(pool: selection.Pool) -> str:
    replicates = pool.winner()
    finished = [(entry, bound) for entry in replicates if (bound := pool.corrected(entry))]
    if not finished:
        return ""
    entry, bound = finished[0]
    assert entry.result and pool.kind
    setting = describe(
        entry.fields, dict.fromkeys([*pool.labels, *varying([run.fields for run in pool.entries])])
    )
    heading = f"Best by {'certificate' if pool.kind == 'certificate' else 'hold-out bound'}: run {entry.id}"
    heading += f" ({setting})" if setting else ""
    if len(replicates) > 1:
        heading += f", the first of {len(replicates)} replicates. result.json has each one's bound"
    corrected, alone = rounded_up(bound["bound"]), rounded_up(entry.result[pool.kind]["bound"])
    cost = (
        f"The search cost {corrected - alone}: taken alone, this run would state {alone}. "
        f"The menu's size is J = {pool.num_priors:,}"
    )
    if pool.kind == "certificate":
        cost += f", and the Monte Carlo level is shared among C = {pool.num_candidates:,} candidates"
    holdout = pool.corrected(entry, "holdout")
    certificate = pool.corrected(entry, "certificate")
    sections = [
        paragraph(f"{heading}."),
        paragraph(f"WARNING: {tables.ADAPTIVE_NOTE} The statement below may not hold.")
        if pool.is_adaptive
        else "",
        certificate_text(certificate) if certificate else "",
        holdout_text(holdout, certificate),
        paragraph(f"{cost}."),
        baseline_text(entry.result | {"certificate": certificate, "holdout": holdout}),
    ]
    if not (entry.folder / "weights.npz").exists():
        sections.append(
            paragraph(
                "Its weights are gone; sweep.keep_weights=best removes them while another run leads. "
                "To train it again, delete its result.json."
            )
        )
    return "\n\n".join(filter(None, sections))
