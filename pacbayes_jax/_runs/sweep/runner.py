"""One sweep, from its plan to result.json."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pacbayes_jax._base.devices import check_devices
from pacbayes_jax._base.errors import RunError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax._methods.metrics import check_trackers
from pacbayes_jax._runs import single
from pacbayes_jax._runs.config.identity import describe, varying
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.store.folder import RunFolder
from pacbayes_jax._runs.store.manifest import Entry, SweepFolder, SweepPlan, data_key, operational_fields
from pacbayes_jax._runs.sweep import cluster, jobs, selection

_log = logging.getLogger(__name__)

_PRUNE_SECONDS = 60  # Pruning reads every result, so doing it after each chunk would be quadratic.


def run_sweep(plan: SweepPlan, workdir: Path, scheduler: str | None = None) -> list[Entry]:
    """Runs whatever of the plan is unfinished. Returns every run of the folder."""
    folder, settings = SweepFolder(workdir), plan.runs[0].settings
    # All that can be refused is refused before the folder is touched.
    pending = pending_runs(plan, folder)
    if pending:
        check_trackers(settings.runtime)
    with contextlib.ExitStack() as stack:
        dispatch: cluster.Dispatch = _work_here
        if scheduler:
            dispatch = stack.enter_context(cluster.connected(scheduler))
        elif pending:
            check_devices(settings.runtime.require_accelerator, uses_all=True)
        fingerprints = jobs.check_runs(pending, must_fit_here=not scheduler)
        folder.extended(plan, fingerprints)
        stack.enter_context(folder.locked())
        stack.enter_context(folder.explaining_write_errors())

        manifest = folder.extended(plan, fingerprints)
        if pending or manifest != folder.manifest():
            (workdir / "result.json").unlink(missing_ok=True)  # It no longer pays for the whole search.
            folder.withdraw_pages()
            folder.write_json(
                "sweep.json", manifest | {"operational": operational_fields(plan.runs[0].config)}
            )
        for spec in pending:
            folder.run(spec.id).set_damaged_result_aside()
        _log.info("%s", plan_in_brief(plan, pending))

        last_pruned = time.monotonic()

        def prune() -> None:
            nonlocal last_pruned
            if settings.sweep.keep_weights == "best":
                for entry in selection.losers(folder.entries(), plan.cells):
                    (entry.folder / "weights.npz").unlink(missing_ok=True)
            last_pruned = time.monotonic()

        def after_chunk(runs: int) -> None:
            bar.update(runs)
            if time.monotonic() - last_pruned > _PRUNE_SECONDS:
                prune()

        for label, phase in jobs.phases(workdir, pending, fingerprints).items():
            total = sum(job.size for job in phase)
            with progress_bar(label=label, shown=settings.runtime.progress and total > 0, total=total) as bar:
                dispatch(phase, after_chunk)

        prune()
        entries = folder.entries()
        for entry in entries:
            if entry.record:  # A kill may have come between its result and this.
                folder.run(entry.id).drop_checkpoints()
        unlabelled = folder.entries(is_labelled=False) if plan.labels else entries
        folder.write_json("result.json", selection.sweep_result(unlabelled, plan.cells))
    return entries


def require_a_result(entries: Sequence[Entry]) -> None:
    if entries[0].record and all(selection.status(entry) == "diverged" for entry in entries):
        raise RunError(f"Every run diverged. {entries[0].record.failure}")


def dry_run(plan: SweepPlan, workdir: Path, scheduler: str | None = None) -> str:
    """Refuses what `run_sweep` would, lists the runs and estimates what they need. It writes nothing."""
    folder, runtime = SweepFolder(workdir), plan.runs[0].settings.runtime
    if pending := pending_runs(plan, folder):
        check_trackers(runtime)
    check_devices(bool(pending) and not scheduler and runtime.require_accelerator, uses_all=True)
    fingerprints = jobs.check_runs(pending, must_fit_here=False)
    folder.extended(plan, fingerprints)

    lines = [plan_in_brief(plan, pending)]
    left = {spec.id for spec in pending}
    groups = jobs.compile_groups(plan.runs)
    differing = varying([spec.config for spec in plan.runs])
    for number, group in enumerate(groups or [plan.runs], start=1):
        own = varying([spec.config for spec in group])
        shared = describe(group[0].config, [path for path in differing if path not in own])
        lines += ["", f"Group {number}: {shared}".rstrip(": ")] if groups else []
        for spec in group:
            state = "to do" if spec.id in left else "done "
            lines.append(f"  {spec.id}  {state}  {describe(spec.config, own)}".rstrip())
    work = [job for phase in jobs.phases(workdir, pending, fingerprints).values() for job in phase]
    return "\n".join([*lines, "", jobs.preview(work)] if work else lines)


def dry_run_alone(spec: Spec, workdir: Path) -> str:
    """Refuses bad input as one run does, and then estimates its needs. It writes nothing."""
    folder = RunFolder(workdir)
    folder.finished_record(spec.config)
    fingerprint = single.prepared(spec).sample.fingerprint
    if (workdir / "config.json").exists():
        folder.claim(spec.config, fingerprint)  # A folder that has started is only compared.
    phases = jobs.phases(workdir, [spec], {data_key(spec.config): fingerprint})
    return jobs.preview([job for phase in phases.values() for job in phase])


def pending_runs(plan: SweepPlan, folder: SweepFolder) -> list[Spec]:
    own_data = {data_key(spec.config): spec for spec in plan.runs if spec.has_users_data}
    folder.extended(plan, {key: spec.fingerprint() for key, spec in own_data.items()})
    return [spec for spec in plan.runs if folder.run(spec.id).sound_record() is None]


def plan_in_brief(plan: SweepPlan, pending: Sequence[Spec]) -> str:
    groups = len(jobs.compile_groups(plan.runs))
    return (
        f"Runs: {len(plan.runs):,}, of which {len(pending):,} are left to do. "
        + (f"Groups: {groups:,}. " if groups else "")
        + f"Duplicates merged: {plan.merged:,}."
    )


def _work_here(phase: Sequence[jobs.Job], after_chunk: Callable[[int], object]) -> None:
    for job in phase:
        jobs.work(job, after_chunk)
