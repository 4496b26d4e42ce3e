"""What a sweep would do and need. The time comes from a few real steps of each kind of run."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from pacbayes_jax._experiment import cohort, evaluation, stages
from pacbayes_jax._experiment.config import config_from, is_function_space
from pacbayes_jax._experiment.devices import check_devices, device_name
from pacbayes_jax._experiment.function_space.dry_run import needs as function_space_needs
from pacbayes_jax._experiment.inputs import Inputs, load_inputs
from pacbayes_jax._experiment.sweep import capacity
from pacbayes_jax._experiment.sweep.jobs import Job, jobs_for
from pacbayes_jax._experiment.sweep.manifest import SweepFolder
from pacbayes_jax._experiment.sweep.plan import Plan, describe, group_id, grouped, run_id, varying
from pacbayes_jax._experiment.sweep.runner import check_inputs, pending_runs, plan_in_brief
from pacbayes_jax._nets import monte_carlo, step
from pacbayes_jax._nets.estimates import ENSEMBLE_SIZE
from pacbayes_jax._nets.grid import Grid, Layout

_PROCESS_BYTES = 10**9  # Python, JAX and the compiler.
_PROBE_SECONDS = 0.3


class _Speed(NamedTuple):
    """In seconds: to compile, for one step of a chunk, and for one stochastic prediction."""

    start: float
    step: float
    prediction: float


class _Needs(NamedTuple):
    seconds: float
    memory: int
    kept_disk: int
    checkpoint_disk: int


def dry_run(plan: Plan, workdir: Path) -> str:
    """Writes nothing."""
    folder = SweepFolder(workdir)
    pending = pending_runs(plan, folder)
    check_devices(require_accelerator=False, uses_all=True)
    fingerprints = check_inputs(pending, must_fit_here=False)
    folder.extended(plan, fingerprints)

    lines, left = [plan_in_brief(plan, pending)], {run_id(fields) for fields in pending}
    differing = varying(list(plan.runs.values()))
    if any(map(is_function_space, plan.runs.values())):
        for name, fields in plan.runs.items():
            lines.append(f"  {name}  {'to do' if name in left else 'done '}  {describe(fields, differing)}")
        return "\n".join([*lines, "", function_space_needs(pending)] if pending else lines)
    for number, group in enumerate(grouped(plan.runs.values(), group_id), start=1):
        own = varying(group)
        lines += [
            "",
            f"Group {number}: {describe(group[0], [path for path in differing if path not in own])}",
        ]
        for fields in group:
            state = "to do" if run_id(fields) in left else "done "
            lines.append(f"  {run_id(fields)}  {state}  {describe(fields, own)}")

    speeds: dict[object, _Speed] = {}
    needs = [_needs(job, speeds) for phase in jobs_for(workdir, pending, fingerprints) for job in phase]
    if needs:
        disk = sum(each.kept_disk for each in needs) + max(each.checkpoint_disk for each in needs)
        lines += [
            "",
            f"Estimates for this machine ({capacity.this_machine().devices} x {device_name()}):",
            f"  Memory: {_size(max(each.memory for each in needs))}",
            f"  Disk:   {_size(disk)}, if all weights are kept",
            f"  Time:   {_duration(sum(each.seconds for each in needs))}",
        ]
    return "\n".join(line.rstrip(": ") if line.startswith("Group") else line.rstrip() for line in lines)


def _needs(job: Job, speeds: dict[object, _Speed]) -> _Needs:
    config = config_from(job.members[0])
    inputs = load_inputs(config)
    splits, layout = inputs.splits, capacity.layout_for(config, inputs, job.size, capacity.this_machine())
    centre = cohort.initial_centre(config, inputs).weights
    if job.stage == "prior":
        stage = stages.prior_stage(config, inputs.network, centre, stages.on_device(splits.prior))
    else:
        data = cohort.training_data(config, splits, stages.on_device(splits.bound))
        stage = stages.main_stage(config, inputs.network, centre, data)
    recipe = stage.recipe
    kind = (recipe.network, recipe.family, recipe.objective.is_stochastic, recipe.batch_size, layout)
    if kind not in speeds:
        speeds[kind] = _probe(config, stage, layout)
    speed, copy = speeds[kind], capacity.weight_bytes(inputs.network)
    training = math.ceil(job.size / layout.width) * stage.steps * speed.step
    copies = 2 if recipe.objective.is_stochastic else 1
    return _Needs(
        seconds=speed.start + training + job.size * _predictions(config, stage, inputs) * speed.prediction,
        memory=_PROCESS_BYTES
        + layout.width * capacity.run_bytes(config, inputs)
        + 4 * sum(part.x.nbytes for part in (splits.prior, splits.bound, splits.test)),
        kept_disk=job.size * (copies**2 * copy + splits.bound_indices.nbytes + splits.prior_indices.nbytes),
        checkpoint_disk=layout.width * 3 * (1 + 2 * copies) * copy,
    )


def _predictions(config: ConfigDict, stage: stages.Stage, inputs: Inputs) -> float:
    """For one run's metrics, certificate and test errors. A plain prediction counts as a third of one."""
    rows, test_size = math.ceil(stage.steps / config.runtime.log_every), len(inputs.splits.test.y)
    if not stage.recipe.objective.is_stochastic:
        return (rows + 1) * test_size / 3
    sampled = (stage.recipe.network, stage.recipe.family)
    terms = config.certificate.mc_terms or monte_carlo.default_terms(*sampled)
    certificate = terms * monte_carlo.term_size(*sampled)
    tests = evaluation.TEST_PREDICTIONS + ENSEMBLE_SIZE * test_size / 3
    return certificate + tests + 2 * rows * evaluation.LOGGED_PREDICTIONS


def _probe(config: ConfigDict, stage: stages.Stage, layout: Layout) -> _Speed:
    recipe, prior = (
        stage.recipe,
        jax.device_put(evaluation.prior_around(stage.run.centre, config, stage.recipe.network)),
    )
    started = time.perf_counter()
    grid = Grid(recipe, [(stage.run, step.initial_state(recipe, stage.run))], stage.data, layout)
    sample = stage.data.take(jax.numpy.arange(2048) % len(stage.data.y))

    def train() -> int:
        grid.advance(4)
        grid.objectives()
        return 4

    def predict() -> int:
        terms = len(sample.y) // monte_carlo.term_size(recipe.network, recipe.family)
        monte_carlo.tally_errors(stage.run.key, recipe.network, recipe.family, prior, sample, terms)
        return len(sample.y)

    train()
    predict()
    return _Speed(time.perf_counter() - started, _seconds_each(train), _seconds_each(predict))


def _seconds_each(work: Callable[[], int]) -> float:
    started, done = time.perf_counter(), 0
    while not done or time.perf_counter() - started < _PROBE_SECONDS:
        done += work()
    return (time.perf_counter() - started) / done


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} seconds"
