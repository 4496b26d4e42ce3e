"""Checks a run's folder, or a sweep's selection and its winners, and says what stands."""

from pathlib import Path
from typing import Any

from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import stored
from pacbayes_jax._experiment.config import Fields, config_from, identity_differences
from pacbayes_jax._experiment.function_space.summary import statements as function_statements
from pacbayes_jax._experiment.summary import confidence, paragraph, rounded_up, statements
from pacbayes_jax._experiment.sweep import selection
from pacbayes_jax._experiment.sweep.manifest import Entry, SweepFolder
from pacbayes_jax._experiment.sweep.plan import run_id
from pacbayes_jax._experiment.sweep.selection import Pool
from pacbayes_jax._experiment.sweep.standing import corrected, standing, sweep_around
from pacbayes_jax._experiment.verify import function_space, weight_space
from pacbayes_jax._experiment.verify.audit import Audit, Refuted

_LARGEST_USUAL_DELTA = 0.1001


def verify(workdir: Path, supplied: Fields) -> str:
    audit = Audit()
    audit.cannot_check(
        "that the examples, and the new ones, are independent draws from one distribution",
        "the size of the menu: that no more priors, seeds or settings were tried than it declares",
    )
    try:
        results = (_sweep if (workdir / "sweep.json").exists() else _lone_run)(workdir, supplied, audit)
    except InputError:
        raise
    except Refuted as refuted:
        raise Refuted(f"NOT VERIFIED. {refuted}") from refuted
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise Refuted(f"NOT VERIFIED. The folder is malformed: {type(error).__name__}: {error}.") from error
    lines = [f"VERIFIED: {bound}{where}" for where, result in results for bound in _headlines(result)]
    for _, result in results:
        lines += ["", (function_statements if result.get("space") == "functions" else statements)(result)]
    for heading, items in (
        ("Checked:", audit.passed),
        ("Not checked, since no program can:", audit.unchecked),
    ):
        lines += ["", heading, *(paragraph(f"  - {item}").replace("\n", "\n    ") for item in items)]
    return "\n".join(lines)


def _headlines(result: dict[str, Any]) -> list[str]:
    bounds = {"risk certificate": result.get("certificate"), "hold-out bound": result.get("holdout")}
    lines = []
    for name, bound in ({"function-space bound": result} if "bound" in result else bounds).items():
        if bound:
            deltas = [bound[level] for level in ("delta", "gamma", "delta_mc") if level in bound]
            alarm = ", which is LOW" if sum(deltas) > _LARGEST_USUAL_DELTA else ""
            lines.append(
                f"{name} {rounded_up(bound['bound'])}, at a confidence of {confidence(*deltas)}{alarm}"
            )
    return lines


def _run(path: Path, supplied: Fields, audit: Audit) -> dict[str, Any]:
    run = stored.read_run(path, supplied)
    (function_space if run.config.space == "functions" else weight_space).check(run, audit)
    return run.result


def _lone_run(path: Path, supplied: Fields, audit: Audit) -> list[tuple[str, dict[str, Any]]]:
    if sweep := sweep_around(path):
        entries, name = _listed_runs(sweep, audit), path.resolve().name
        [pool] = (pool for pool in selection.pools(entries, ()) if name in (run.id for run in pool.entries))
        return _members(sweep, [(pool, name)], supplied, audit)
    result = standing(path, _run(path, supplied, audit))
    audit.require(not result.get("adaptive"), result["data"]["notes"] and result["data"]["notes"][0])
    return [("", result)]


def _listed_runs(folder: SweepFolder, audit: Audit) -> list[Entry]:
    workdir, manifest = folder.path, folder.manifest()
    listed, present = (
        set(manifest["runs"]),
        {path.name for path in (workdir / "runs").iterdir() if path.is_dir()},
    )
    audit.require(
        present <= listed, f"sweep.json does not pay for the runs {', '.join(sorted(present - listed))}."
    )
    entries = folder.entries()
    for entry in entries:
        audit.require(
            run_id(entry.fields) == entry.id, f"The fields of run {entry.id} have been changed in sweep.json."
        )
    return entries


def _sweep(workdir: Path, supplied: Fields, audit: Audit) -> list[tuple[str, dict[str, Any]]]:
    folder = SweepFolder(workdir)
    stated, cells = folder.read_json("result.json"), folder.manifest()["cells"]
    if stated is None:
        raise InputError(f"The sweep in {workdir} has not finished. Run its command again, to resume it.")
    entries = _listed_runs(folder, audit)
    for entry in entries:
        folder.run(entry.id).result()  # It names a damaged file.
    pools = selection.pools(entries, cells)
    if "charges" in stated:
        audit.require_equal(stated, selection.sweep_result(entries, cells), "result")
    else:  # What is printed is today's count either way.
        audit.require_equal(stated, selection.first_sweep_result(entries, cells), "result")
    audit.passed.append(
        f"The winners, and what they pay for the search, follow from all {len(entries):,} runs."
    )
    winners = [
        (pool, entry.id)
        for pool in pools
        for entry in filter(pool.corrected, pool.winner())
        if pool.kind != "estimate"
    ]
    if not winners:
        raise InputError(f"The sweep in {workdir} states no certificate, so there is nothing to verify.")
    return _members(folder, winners, supplied, audit)


def _members(
    folder: SweepFolder, chosen: list[tuple[Pool, str]], supplied: Fields, audit: Audit
) -> list[tuple[str, dict[str, Any]]]:
    audit.require(
        not any(pool.is_adaptive for pool, _ in chosen),
        "The grid was extended beyond its menu, so its winners are no certificates.",
    )
    entries = {entry.id: entry for pool, _ in chosen for entry in pool.entries}
    checked = {}
    for name in dict.fromkeys(name for _, name in chosen):
        differences = identity_differences(
            folder.run(name).read_json("config.json") or {}, config_from(entries[name].fields)
        )
        audit.require(not differences, f"Run {name} is not the one in sweep.json: {'; '.join(differences)}.")
        before = len(audit.passed)
        checked[name] = _run(entries[name].folder, supplied, audit)
        audit.passed[before:] = [f"Run {name}: {line}" for line in audit.passed[before:]]
    return [
        (
            f", for run {name} of the sweep ({pool.scope})",
            corrected(pool, entries[name]._replace(result=checked[name])),
        )
        for pool, name in chosen
    ]
