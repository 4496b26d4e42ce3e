"""One sweep, from its plan to result.json."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pacbayes_jax._base.errors import RunError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.config.identity import describe, run_id, varying
from pacbayes_jax._experiment.datasets import has_users_data, load_dataset
from pacbayes_jax._experiment.devices import check_devices
from pacbayes_jax._experiment.methods import method_for
from pacbayes_jax._experiment.methods.interface import Job
from pacbayes_jax._experiment.report.withdrawal import withdraw_pages
from pacbayes_jax._experiment.store.manifest import Entry, Plan, SweepFolder, data_key, operational_fields
from pacbayes_jax._experiment.store.metrics import require_tensorboard
from pacbayes_jax._experiment.sweep import cluster, selection

_log = logging.getLogger(__name__)

_PRUNE_SECONDS = 60  # Pruning reads every result, so doing it after each chunk would be quadratic.


def run_sweep(plan: Plan, workdir: Path, scheduler: str | None = None) -> list[Entry]:
    """Runs whatever of the plan is unfinished. Returns every run of the folder."""
    folder, settings = SweepFolder(workdir), next(iter(plan.runs.values()))
    method = method_for(settings)
    # All that can be refused is refused before the folder is touched.
    pending = pending_runs(plan, folder)
    if pending and settings["runtime.tensorboard"]:
        require_tensorboard()
    with contextlib.ExitStack() as stack:
        dispatch: cluster.Dispatch = _work_here
        if scheduler:
            dispatch = stack.enter_context(cluster.connected(scheduler))
        elif pending:
            check_devices(settings["runtime.require_accelerator"], uses_all=True)
        fingerprints = method.check_runs(pending, must_fit_here=not scheduler)
        folder.extended(plan, fingerprints)
        stack.enter_context(folder.locked())
        stack.enter_context(folder.explaining_write_errors())

        manifest = folder.extended(plan, fingerprints)
        if pending or manifest != folder.manifest():
            (workdir / "result.json").unlink(missing_ok=True)  # It no longer pays for the whole search.
            withdraw_pages(workdir)
            folder.write_json("sweep.json", manifest | {"operational": operational_fields(settings)})
        for fields in pending:
            folder.run(run_id(fields)).set_damaged_result_aside()
        _log.info("%s", plan_in_brief(plan, pending))

        last_pruned = time.monotonic()

        def prune() -> None:
            nonlocal last_pruned
            if settings["sweep.keep_weights"] == "best":
                for entry in selection.beaten(folder.entries(), plan.cells):
                    (entry.folder / "weights.npz").unlink(missing_ok=True)
            last_pruned = time.monotonic()

        def after_chunk(runs: int) -> None:
            bar.update(runs)
            if time.monotonic() - last_pruned > _PRUNE_SECONDS:
                prune()

        for label, jobs in method.jobs(workdir, pending, fingerprints).items():
            total = sum(job.size for job in jobs)
            with progress_bar(
                label=label, shown=settings["runtime.progress"] and total > 0, total=total
            ) as bar:
                dispatch(jobs, after_chunk)

        prune()
        entries = folder.entries()
        for entry in entries:
            if entry.result:  # A kill may have come between its result and this.
                folder.run(entry.id).drop_checkpoints()
        folder.write_json("result.json", selection.sweep_result(entries, plan.cells))
    return entries


def require_a_result(entries: Sequence[Entry]) -> None:
    if entries[0].result and all(selection.status(entry) == "diverged" for entry in entries):
        raise RunError(f"Every run diverged. {method_for(entries[0].fields).failure(entries[0].result)}")


def dry_run(plan: Plan, workdir: Path, scheduler: str | None = None) -> str:
    """Refuses what `run_sweep` would, lists the runs and estimates what they need. It writes nothing."""
    folder, runs = SweepFolder(workdir), list(plan.runs.values())
    pending, method = pending_runs(plan, folder), method_for(runs[0])
    if pending and runs[0]["runtime.tensorboard"]:
        require_tensorboard()
    check_devices(bool(pending) and not scheduler and runs[0]["runtime.require_accelerator"], uses_all=True)
    fingerprints = method.check_runs(pending, must_fit_here=False)
    folder.extended(plan, fingerprints)

    lines, left, groups = [plan_in_brief(plan, pending)], set(map(run_id, pending)), method.groups(runs)
    differing = varying(runs)
    for number, group in enumerate(groups or [runs], start=1):
        own = varying(group)
        shared = describe(group[0], [path for path in differing if path not in own])
        lines += ["", f"Group {number}: {shared}".rstrip(": ")] if groups else []
        for config in group:
            state = "to do" if run_id(config) in left else "done "
            lines.append(f"  {run_id(config)}  {state}  {describe(config, own)}".rstrip())
    jobs = [job for phase in method.jobs(workdir, pending, fingerprints).values() for job in phase]
    return "\n".join([*lines, "", method.preview(jobs)] if jobs else lines)


def pending_runs(plan: Plan, folder: SweepFolder) -> list[Fields]:
    own_data = {data_key(config): config for config in plan.runs.values() if has_users_data(config)}
    folder.extended(plan, {key: load_dataset(config).fingerprint() for key, config in own_data.items()})
    return [config for name, config in plan.runs.items() if folder.run(name).sound_result() is None]


def plan_in_brief(plan: Plan, pending: Sequence[Fields]) -> str:
    runs = list(plan.runs.values())
    groups = len(method_for(runs[0]).groups(runs))
    return (
        f"Runs: {len(runs):,}, of which {len(pending):,} are left to do. "
        + (f"Groups: {groups:,}. " if groups else "")
        + f"Duplicates merged: {plan.merged:,}."
    )


def _work_here(jobs: Sequence[Job], after_chunk: Callable[[int], object]) -> None:
    for job in jobs:
        method_for(job.members[0]).work(job, after_chunk)
