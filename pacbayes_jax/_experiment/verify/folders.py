"""Checks a run's folder, or a sweep's selection and its winners, and says what stands."""

from pathlib import Path

from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import stored
from pacbayes_jax._experiment.config import Fields, config_from, identity_differences
from pacbayes_jax._experiment.summary import paragraph, rounded_up
from pacbayes_jax._experiment.sweep import selection
from pacbayes_jax._experiment.sweep.manifest import SweepFolder
from pacbayes_jax._experiment.sweep.plan import run_id
from pacbayes_jax._experiment.verify import function_space, weight_space
from pacbayes_jax._experiment.verify.audit import Audit, Refuted


def verify(workdir: Path, supplied: Fields) -> str:
    audit = Audit()
    audit.cannot_check(
        "that the examples, and the new ones, are independent draws from one distribution",
        "the size of the menu: that no more priors, seeds or settings were tried than it declares",
    )
    try:
        bounds = (_sweep if (workdir / "sweep.json").exists() else _run)(workdir, supplied, audit)
    except InputError:
        raise
    except Refuted as refuted:
        raise Refuted(f"NOT VERIFIED. {refuted}") from refuted
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise Refuted(f"NOT VERIFIED. The folder is malformed: {type(error).__name__}: {error}.") from error
    lines = [f"VERIFIED: {bound}" for bound in bounds]
    for heading, items in (
        ("Checked:", audit.passed),
        ("Not checked, since no program can:", audit.unchecked),
    ):
        lines += ["", heading, *(paragraph(f"  - {item}").replace("\n", "\n    ") for item in items)]
    return "\n".join(lines)


def _run(path: Path, supplied: Fields, audit: Audit) -> list[str]:
    run = stored.read_run(path, supplied)
    if run.config.space == "functions":
        function_space.check(run, audit)
        return [f"function-space bound {rounded_up(run.result['bound'])}"]
    weight_space.check(run, audit)
    kinds = {"certificate": "risk certificate", "holdout": "hold-out bound"}
    return [
        f"{name} {rounded_up(run.result[kind]['bound'])}" for kind, name in kinds.items() if run.result[kind]
    ]


def _sweep(workdir: Path, supplied: Fields, audit: Audit) -> list[str]:
    folder = SweepFolder(workdir)
    stated, manifest = folder.read_json("result.json"), folder.manifest()
    if stated is None:
        raise InputError(f"The sweep in {workdir} has not finished. Run its command again, to resume it.")
    listed, present = (
        set(manifest["runs"]),
        {path.name for path in (workdir / "runs").iterdir() if path.is_dir()},
    )
    audit.require(
        present <= listed, f"sweep.json does not pay for the runs {', '.join(sorted(present - listed))}."
    )
    entries = {entry.id: entry for entry in folder.entries()}
    for name, entry in entries.items():
        audit.require(
            run_id(entry.fields) == name, f"The fields of run {name} have been changed in sweep.json."
        )
    audit.require_equal(stated, selection.sweep_result(list(entries.values()), manifest["cells"]), "result")
    audit.passed.append(
        f"The winners, and what they pay for the search, follow from all {len(entries):,} runs."
    )

    winners = stated["best"] + stated["best_holdout"]
    if not winners:
        raise InputError(f"The sweep in {workdir} states no certificate, so there is nothing to verify.")
    audit.require(
        not any(winner["adaptive"] for winner in winners),
        "The grid was extended beyond its menu, so its winners are no certificates.",
    )
    for name in dict.fromkeys(winner["run"] for winner in winners):
        differences = identity_differences(
            folder.run(name).read_json("config.json") or {}, config_from(entries[name].fields)
        )
        audit.require(not differences, f"Run {name} is not the one in sweep.json: {'; '.join(differences)}.")
        before = len(audit.passed)
        _run(entries[name].folder, supplied, audit)
        audit.passed[before:] = [f"Run {name}: {line}" for line in audit.passed[before:]]
    bounds = [rounded_up((winner["certificate"] or winner["holdout"])["bound"]) for winner in winners]
    return [
        f"{bound} for run {each['run']} ({each['scope']})"
        for bound, each in zip(bounds, winners, strict=True)
    ]
