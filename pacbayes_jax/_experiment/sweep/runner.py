"""One sweep, from its plan to result.json."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pacbayes_jax._experiment import cautions
from pacbayes_jax._experiment.config import Fields, config_from, is_function_space
from pacbayes_jax._experiment.datasets import load_dataset, log_columns
from pacbayes_jax._experiment.devices import check_devices
from pacbayes_jax._experiment.function_space import jobs as function_space
from pacbayes_jax._experiment.inputs import check_settings, load_inputs
from pacbayes_jax._experiment.metrics import require_tensorboard
from pacbayes_jax._experiment.sweep import cluster, selection
from pacbayes_jax._experiment.sweep.jobs import Job, drop_checkpoints, jobs_for, work
from pacbayes_jax._experiment.sweep.manifest import Entry, SweepFolder, data_key
from pacbayes_jax._experiment.sweep.plan import Plan, group_id, grouped, run_id
from pacbayes_jax._progress import progress_bar

_log = logging.getLogger(__name__)

_PRUNE_SECONDS = 60  # Pruning reads every result, so doing it after each chunk would be quadratic.


def run_sweep(plan: Plan, workdir: Path, scheduler: str | None = None) -> list[Entry]:
    """Runs whatever of the plan is unfinished. Returns every run of the folder."""
    folder, settings = SweepFolder(workdir), config_from(next(iter(plan.runs.values())))
    # All that can be refused is refused before the folder is touched.
    pending = pending_runs(plan, folder)
    if pending and settings.runtime.tensorboard:
        require_tensorboard()
    with contextlib.ExitStack() as stack:
        dispatch: cluster.Dispatch = _work_here
        if scheduler:
            dispatch = stack.enter_context(cluster.connected(scheduler))
        elif pending:
            check_devices(settings.runtime.require_accelerator, uses_all=True)
        fingerprints = check_inputs(pending, must_fit_here=not scheduler)
        folder.extended(plan, fingerprints)
        stack.enter_context(folder.locked())
        stack.enter_context(folder.explaining_write_errors())

        manifest = folder.extended(plan, fingerprints)
        if pending or manifest != folder.manifest():
            (workdir / "result.json").unlink(missing_ok=True)  # It no longer pays for the whole search.
            folder.write_json("sweep.json", manifest)
        for fields in pending:
            folder.run(run_id(fields)).set_damaged_result_aside()
        _log.info("%s", plan_in_brief(plan, pending))

        last_pruned = time.monotonic()

        def prune() -> None:
            nonlocal last_pruned
            if settings.sweep.keep_weights == "best":
                for entry in selection.beaten(folder.entries(), plan.cells):
                    (entry.folder / "weights.npz").unlink(missing_ok=True)
            last_pruned = time.monotonic()

        def after_chunk(runs: int) -> None:
            bar.update(runs)
            if time.monotonic() - last_pruned > _PRUNE_SECONDS:
                prune()

        for label, jobs in zip(("priors", "runs"), jobs_for(workdir, pending, fingerprints), strict=True):
            total = sum(job.size for job in jobs)
            with progress_bar(label=label, shown=settings.runtime.progress and total > 0, total=total) as bar:
                dispatch(jobs, after_chunk)

        prune()
        entries = folder.entries()
        for entry in entries:
            if entry.result:  # A kill may have come between its result and this.
                drop_checkpoints(entry.folder)
        folder.write_json("result.json", selection.sweep_result(entries, plan.cells))
    return entries


def pending_runs(plan: Plan, folder: SweepFolder) -> list[Fields]:
    # People edit their files, and must not get the old file's results.
    files = {data_key(fields): fields for fields in plan.runs.values() if fields["data.path"]}
    folder.extended(plan, {key: load_dataset(config_from(each)).fingerprint() for key, each in files.items()})
    return [fields for name, fields in plan.runs.items() if folder.run(name).sound_result() is None]


def check_inputs(runs: Sequence[Fields], must_fit_here: bool) -> dict[str, str]:
    """Meets any run's bad input before the first is trained. Returns the data's fingerprints."""
    if any(map(is_function_space, runs)):
        return function_space.check_inputs(runs, must_fit_here)
    fingerprints = {}
    notes: dict[str, None] = {}
    for group in grouped(runs, group_id):
        config = config_from(group[0])
        inputs = load_inputs(config)
        check_settings(config_from(max(group, key=lambda fields: fields["train.p_min"])), inputs)
        if data_key(group[0]) not in fingerprints:
            log_columns(inputs.dataset, inputs.splits)
        fingerprints[data_key(group[0])] = inputs.fingerprint
        notes |= dict.fromkeys([*cautions.unseeded(inputs.network, config), *cautions.notes(config, inputs)])
    for note in notes:
        _log.warning("%s", note)
    return fingerprints


def plan_in_brief(plan: Plan, pending: Sequence[Fields]) -> str:
    groups = f"Groups: {len(grouped(plan.runs.values(), group_id)):,}. "
    if any(map(is_function_space, plan.runs.values())):
        groups = ""  # These runs share no compiled step.
    return (
        f"Runs: {len(plan.runs):,}, of which {len(pending):,} are left to do. "
        f"{groups}Duplicates merged: {plan.merged:,}."
    )


def _work_here(jobs: Sequence[Job], after_chunk: Callable[[int], object]) -> None:
    for job in jobs:
        work(job, after_chunk)
