"""certificate.html: what a run or a sweep states, in one file, for a reviewer who is no expert.

It is made from the folder alone, so it needs neither the data nor the user's code, and checks nothing.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pacbayes_jax._report import checking, notes
from pacbayes_jax._report.blocks import PREDICTORS, Alarm, Block, Section, Table
from pacbayes_jax._report.rendering import rendered
from pacbayes_jax._report.run_page import RunPage, confidence_of, run_page
from pacbayes_jax._runs.config.identity import describe, varying
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep.correction import in_pool
from pacbayes_jax._runs.sweep.kinds import winner_lists
from pacbayes_jax._runs.sweep.selection import ADAPTIVE_NOTE, Pool, status
from pacbayes_jax.bounds._statement import leading_with_network

_MOST_WINNERS_IN_FULL = 12
_MOST_VALUES = 30
_PREFACE = (
    "This page repeats what a folder of results says. Making it checked nothing, and anyone can edit it. "
    "To check the statements, see “How to check this” below."
)

Winner = tuple[Pool, Entry]  # The entry's record is corrected for the pool's search.


def of_run(entry: Entry) -> bytes:
    """The entry's record must already be corrected for any sweep around it."""
    if status(entry) == "finished":
        run = run_page(entry)
        opening, runs = [], [run]
    else:
        opening, runs = [Alarm("NO CERTIFICATE", _why_none(entry))], []
    closing = [] if runs else [Section("How to check this", [checking.NOTHING])]
    return _page([entry], opening, runs, closing)


def of_sweep(workdir: Path, pools: Sequence[Pool]) -> bytes:
    entries = [entry for pool in pools if pool.scope == "overall" for entry in pool.entries]
    winners = _winners(pools)
    in_full = [winner for winner in winners if winner[0].scope == "overall"][:_MOST_WINNERS_IN_FULL]
    pending = sum(status(entry) == "pending" for entry in entries)

    opening: list[Block] = []
    if not winners:
        reason = next((_why_none(entry) for entry in entries if status(entry) == "diverged"), "")
        opening += [Alarm("NO CERTIFICATE", f"No run of this sweep states a bound. {reason}".strip())]
    if any(pool.is_adaptive for pool, _ in winners):
        opening += [Alarm("NOT GUARANTEED", f"{ADAPTIVE_NOTE} The figures so marked may be false.")]
    if pending:
        left = f"{pending:,} of the sweep's {len(entries):,} runs have not finished"
        opening += [Alarm("UNFINISHED", f"{left}, so the winner may change.")]
    if winners:
        opening += [
            f"These are the results of a sweep of {len(entries):,} runs. Picking the best of many runs "
            "flatters it, so the bounds here are widened for the search, which is described at the end."
        ]
    if len(winners) > 1:
        opening += _overview(winners)

    is_whole = not pending and (workdir / "result.json").exists()
    runs = [run_page(entry, _heading(pool, entry), has_check=False) for pool, entry in in_full]
    closing = [
        Section("What was searched", _search(entries, in_full)),
        Section("How to check this", checking.of_sweep(workdir, [entry for _, entry in winners], is_whole)),
    ]
    return _page(entries, opening, runs, closing)


def _page(
    entries: Sequence[Entry], opening: Sequence[Block], runs: Sequence[RunPage], closing: Sequence[Section]
) -> bytes:
    cards = [card for run in runs for card in run.cards]
    heading = "Certificate"
    if not any(card.is_guarantee for card in cards):
        heading = "Results, NOT GUARANTEED," if cards else "No certificate"
    names = list(dict.fromkeys(entry.record.sample.name for entry in entries if entry.record))
    subject = names[0] if len(names) == 1 else f"{len(names):,} data sets" if names else "this folder"
    return rendered(
        title=f"{heading} for {subject}", preface=_PREFACE, opening=opening, runs=runs, closing=closing
    )


def _why_none(entry: Entry) -> str:
    if entry.record:
        return str(entry.record.failure)
    return "The run has not finished. Run its command again to resume it, and then pacbayes report."


def _winners(pools: Sequence[Pool]) -> list[Winner]:
    """Guarantees come before estimates. Of replicates it takes the first, and so never a lucky one."""
    winners = [
        (pool, entry._replace(record=in_pool(pool, entry.id, entry.record)))
        for pool in pools
        if (entry := next(filter(pool.statement, pool.winner()), None)) and entry.record
    ]
    order: Sequence[str | None] = winner_lists(pools[0].entries[0].fields)
    return sorted(
        winners, key=lambda each: (each[0].scope != "overall", order.index(each[0].kind.listed_under))
    )


def _heading(pool: Pool, entry: Entry) -> str:
    among = f" for {describe(pool.labels, pool.labels)}" if pool.labels else ""
    return f"The winner{among}: run {entry.id}"


def _overview(winners: Sequence[Winner]) -> list[Block]:
    rows = []
    for pool, entry in winners:
        assert entry.record
        scope = ["overall" * (pool.scope == "overall"), describe(pool.labels, pool.labels), f"run {entry.id}"]
        title = ", ".join(filter(None, scope))
        rows += [
            (
                title,
                f"{PREDICTORS[each.predictor].name}, {confidence_of(each)}",
                entry.record.sample.measure.limit(each.bound),
            )
            for each in leading_with_network(entry.record.statements)
        ]
    return [
        Table("The winners", ("Winner", "Predictor", "Error at most"), rows, text_columns=2).shortened(),
        f"Each row is a statement of its own. {notes.how_to_read([pool for pool, _ in winners])}",
        *notes.of_runs((pool, run) for pool, _ in winners for run in pool.winner()).values(),
    ]


def _search(entries: Sequence[Entry], winners: Sequence[Winner]) -> list[Block]:
    counts = Counter(map(status, entries))
    rows = []
    for path in varying([entry.fields for entry in entries]):
        values = list(dict.fromkeys(str(entry.fields[path]) for entry in entries))
        more = f"; and {len(values) - _MOST_VALUES:,} more" * (len(values) > _MOST_VALUES)
        rows.append((path, "; ".join(values[:_MOST_VALUES]) + more))
    blocks: list[Block] = [
        f"Runs: {', '.join(f'{count:,} {name}' for name, count in counts.items())}. Every run counts toward "
        "the search, whether or not it finished. Runs outside this folder count only if they were declared.",
        "In the notes, J or L counts the alternatives that a bound pays for, and C the runs compared.",
        *([Table("", ("Setting", "Values tried"), rows, text_columns=2)] if rows else []),
    ]
    for pool, entry in winners:
        statement, replicates = pool.statement(entry), len(pool.winner())
        assert statement
        setting = describe(entry.fields, varying([run.fields for run in pool.entries]))
        blocks.append(
            f"Run {entry.id}{f' ({setting})' if setting else ''} was picked among {len(pool.entries):,} "
            f"by its {statement.name}, and never by a test error."
            + f" It is the first of {replicates} repeats of the setting that was best on average."
            * (replicates > 1)
        )
    return blocks
