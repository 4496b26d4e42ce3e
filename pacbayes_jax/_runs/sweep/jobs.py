"""A sweep's work, in pieces that this process or a cluster's worker can do, and can safely do again."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pacbayes_jax._base.machine import Machine
from pacbayes_jax._base.memory import machine_bytes
from pacbayes_jax._methods.pac_bayes import capacity, needs
from pacbayes_jax._methods.pac_bayes.preparing import check_settings
from pacbayes_jax._runs import single
from pacbayes_jax._runs.config.fields import space_of
from pacbayes_jax._runs.config.identity import group_id, grouped, run_id
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.store.manifest import SweepFolder, check_same_data, data_key
from pacbayes_jax._runs.sweep import chunks
from pacbayes_jax._runs.sweep.chunks import Job
from pacbayes_jax.bounds._statement import labelled, paragraph
from pacbayes_jax.data._files import kernel_cache

# Function-space runs that differ only in these share one kernel.
_SAME_KERNEL = ("data.corruption", "data.train_size", "gp.", "sgd.", "certificate.")


def goes_side_by_side(spec: Spec) -> bool:
    """Trained networks do. The runs of any other method take turns, each on all the devices."""
    return space_of(spec.config) == "weights"


def compile_groups(specs: Sequence[Spec]) -> list[list[Spec]]:
    return grouped(specs, lambda spec: group_id(spec.config)) if specs and goes_side_by_side(specs[0]) else []


def check_runs(specs: Sequence[Spec], must_fit_here: bool) -> dict[str, str]:
    """Meets any run's bad input before the first starts, and returns the data's fingerprints."""
    fingerprints: dict[str, str] = {}
    for first, *others in compile_groups(specs) or [[spec] for spec in specs]:
        problem = first.problem()
        for other in {
            (each.config["train.p_min"], each.config["certificate.per_class"]): each for each in others
        }.values():
            check_settings(problem.for_run(other.settings, None))
        if must_fit_here:
            problem.check_memory()
        problem.announce(logs_reading=data_key(first.config) not in fingerprints)
        fingerprints[data_key(first.config)] = problem.sample.fingerprint
    return fingerprints


def phases(root: Path, pending: Sequence[Spec], fingerprints: dict[str, str]) -> dict[str, list[Job]]:
    """Returns the jobs of each phase, by its name. A phase ends before the next starts."""
    if pending and goes_side_by_side(pending[0]):
        return chunks.phases(root, pending, fingerprints)
    return {"runs": [Job(root, "run", [spec], 1, fingerprints[data_key(spec.config)]) for spec in pending]}


def work(job: Job, after_chunk: Callable[[int], object]) -> None:
    spec = job.members[0]
    problem = spec.problem()
    check_same_data(spec.config["data.name"], problem.sample.fingerprint, job.fingerprint)
    if goes_side_by_side(spec):
        chunks.work(job, problem, after_chunk)
        return
    problem.check_memory()
    single.finish(spec, SweepFolder(job.root).run(spec.id), problem, in_sweep=True)
    after_chunk(1)


def runs_per_worker(job: Job, machine: Machine, workers: int) -> int:
    if not goes_side_by_side(job.members[0]):
        return 1
    return capacity.layout_for(job.members[0].problem(), math.ceil(job.size / workers), machine).width


def preview(jobs: Sequence[Job]) -> str:
    """Returns what a dry run prints: what will qualify the bounds, and then what the jobs need."""
    cautions: dict[str, None] = {}

    def problem_of(job: Job) -> Any:
        problem = job.members[0].problem()
        cautions.update(dict.fromkeys(labelled(problem.sample.assumptions, problem.sample.notes)))
        return problem

    space = space_of(jobs[0].members[0].config)
    if space == "weights":
        estimates = needs.needs((problem_of(job), job.stage, job.size) for job in jobs)
    elif space == "functions":
        estimates = _kernel_needs((job.members[0], problem_of(job)) for job in jobs)
    else:
        problem_of(jobs[0])
        estimates = "The memory, disk and time of your own method cannot be estimated."
    return "\n\n".join([*map(paragraph, cautions), estimates])


def _kernel_needs(runs: Iterable[tuple[Spec, Any]]) -> str:
    memory, largest, disk = 0, 0, dict[str, int]()
    for spec, problem in runs:
        kernel = run_id(
            {path: value for path, value in spec.config.items() if not path.startswith(_SAME_KERNEL)}
        )
        disk[kernel] = max(
            disk.get(kernel, 0), problem.kernel.cache_bytes(len(problem.train.x), len(problem.test.x))
        )
        memory, largest = max(memory, problem.peak_bytes), max(largest, len(problem.train.x))
    verdict = "" if memory <= machine_bytes() else ": it does NOT fit, and would be refused"
    return (
        f"Estimates for up to {largest:,} examples:\n  Memory: {memory / 1e9:.2f} GB at the peak, of "
        f"{machine_bytes() / 1e9:.1f} GB here{verdict}\n  Disk:   {sum(disk.values()) / 1e9:.2f} GB in "
        f"{kernel_cache(spec.config['runtime.kernel_cache'])}, if none of it is there yet"
    )
