"""Checks a run's folder, or a sweep's selection and its winners, and says what stands."""

from pathlib import Path

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.audit import Audit, Refuted
from pacbayes_jax._runs.config.fields import Fields
from pacbayes_jax._runs.config.identity import identity_differences, run_id
from pacbayes_jax._runs.recheck import rechecked
from pacbayes_jax._runs.store import migrate
from pacbayes_jax._runs.store.folder import Malformed
from pacbayes_jax._runs.store.manifest import Entry, SweepFolder
from pacbayes_jax._runs.store.stored import read_run
from pacbayes_jax._runs.sweep import selection
from pacbayes_jax._runs.sweep.correction import corrected, in_pool, sweep_around
from pacbayes_jax._runs.sweep.selection import Pool
from pacbayes_jax.bounds._statement import (
    LOW_CONFIDENCE,
    Statement,
    in_words,
    paragraph,
    percentage,
    rounded_up,
)

Verified = list[tuple[str, list[Statement]]]  # Each run's place in its sweep, if any, and its statements.


def verify(workdir: Path, supplied: Fields) -> str:
    audit = Audit()
    audit.cannot_check(
        "that the examples, and the new ones, are independent draws from one distribution",
        "the size of the menu: that no more priors, seeds or settings were tried than it declares",
    )
    try:
        results = (_sweep if (workdir / "sweep.json").exists() else _lone_run)(workdir, supplied, audit)
    except (Refuted, Malformed) as refuted:
        raise Refuted(f"NOT VERIFIED. {refuted}") from refuted
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise Refuted(f"NOT VERIFIED. The folder is malformed: {type(error).__name__}: {error}.") from error
    lines = [f"VERIFIED: {_headline(each)}{where}" for where, statements in results for each in statements]
    for _, statements in results:
        lines += ["", in_words(statements)]
    for heading, items in (
        ("Checked:", audit.passed),
        ("Not checked, since no program can:", audit.unchecked),
    ):
        lines += ["", heading, *(paragraph(f"  - {item}").replace("\n", "\n    ") for item in items)]
    return "\n".join(lines)


def _headline(statement: Statement) -> str:
    alarm = ", which is LOW" if (statement.confidence or 0) < LOW_CONFIDENCE else ""
    level = percentage(*statement.deltas)
    bound = rounded_up(statement.bound, statement.scale)
    return f"{statement.name} {bound:f}, at a confidence of {level}{alarm}"


def _lone_run(path: Path, supplied: Fields, audit: Audit) -> Verified:
    if sweep := sweep_around(path):
        entries, name = _listed_runs(sweep, audit), path.resolve().name
        [pool] = (pool for pool in selection.pools(entries, ()) if name in (run.id for run in pool.entries))
        if not pool.kind.is_guarantee:
            raise InputError(f"The run in {path} states no certificate, so there is nothing to verify.")
        return _members(sweep, [(pool, name)], supplied, audit)
    statements = corrected(path, rechecked(read_run(path, supplied), audit)).statements
    audit.require(statements[0].pays_for_search, " ".join(statements[0].notes))
    return [("", statements)]


def _listed_runs(folder: SweepFolder, audit: Audit) -> list[Entry]:
    workdir, manifest = folder.path, folder.manifest()
    listed = set(manifest["runs"])
    present = {path.name for path in (workdir / "runs").iterdir() if path.is_dir()}
    audit.require(
        present <= listed, f"sweep.json does not pay for the runs {', '.join(sorted(present - listed))}."
    )
    entries = folder.entries(is_labelled=False)
    for entry in entries:
        audit.require(
            run_id(entry.fields) == entry.id, f"The fields of run {entry.id} have been changed in sweep.json."
        )
    return entries


def _sweep(workdir: Path, supplied: Fields, audit: Audit) -> Verified:
    folder = SweepFolder(workdir)
    stated, cells = folder.read_json("result.json"), folder.manifest()["cells"]
    if stated is None:
        raise InputError(f"The sweep in {workdir} has not finished. Run its command again, to resume it.")
    entries = _listed_runs(folder, audit)
    for entry in entries:
        folder.run(entry.id).record()  # It names a damaged file.
    pools = selection.pools(entries, cells)
    expected = selection.sweep_result(entries, cells, migrate.counting(stated))
    audit.require_equal(stated, migrate.winners_as_stated(expected, stated), "result")
    audit.passed.append(
        f"The winners, and what they pay for the search, follow from all {len(entries):,} runs."
    )
    bounded = [pool for pool in pools if pool.kind.is_guarantee]
    winners = [(pool, entry.id) for pool in bounded for entry in filter(pool.statement, pool.winner())]
    if not winners:
        raise InputError(f"The sweep in {workdir} states no certificate, so there is nothing to verify.")
    return _members(folder, winners, supplied, audit)


def _members(folder: SweepFolder, chosen: list[tuple[Pool, str]], supplied: Fields, audit: Audit) -> Verified:
    audit.require(
        not any(pool.is_adaptive for pool, _ in chosen),
        "The grid was extended beyond its menu, so its winners are no certificates.",
    )
    entries = {entry.id: entry for pool, _ in chosen for entry in pool.entries}
    checked = {}
    for name in dict.fromkeys(name for _, name in chosen):
        differences = identity_differences(
            folder.run(name).read_json("config.json") or {}, entries[name].fields
        )
        audit.require(not differences, f"Run {name} is not the one in sweep.json: {'; '.join(differences)}.")
        before = len(audit.passed)
        checked[name] = rechecked(read_run(entries[name].folder, supplied), audit)
        audit.passed[before:] = [f"Run {name}: {line}" for line in audit.passed[before:]]
    return [
        (f", for run {name} of the sweep ({pool.scope})", in_pool(pool, name, checked[name]).statements)
        for pool, name in chosen
    ]
