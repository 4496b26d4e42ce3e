"""What a sweep's training would need. The time comes from a few real steps of each kind of run."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from pacbayes_jax._base.progress import duration
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.devices import device_name, this_machine
from pacbayes_jax._experiment.methods.interface import Job
from pacbayes_jax._experiment.methods.weights import capacity, curves, estimates, parts, protocol
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, load_inputs
from pacbayes_jax.certificates import estimate_risk
from pacbayes_jax.certificates._monte_carlo import term_size, terms_drawn
from pacbayes_jax.certificates._predictors import ENSEMBLE_SIZE
from pacbayes_jax.certificates._search import expected_work
from pacbayes_jax.training._driver import Stage
from pacbayes_jax.training._grid import Grid, Layout
from pacbayes_jax.training._recipe import initial_state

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


def needs(jobs: Sequence[Job]) -> str:
    speeds: dict[object, _Speed] = {}
    found = [_needs(job, speeds) for job in jobs]
    disk = sum(each.kept_disk for each in found) + max(each.checkpoint_disk for each in found)
    return (
        f"Estimates for this machine ({this_machine().devices} x {device_name()}):\n"
        f"  Memory: {_size(max(each.memory for each in found))}\n"
        f"  Disk:   {_size(disk)}, if all weights are kept\n"
        f"  Time:   {duration(sum(each.seconds for each in found))}"
    )


def _needs(job: Job, speeds: dict[object, _Speed]) -> _Needs:
    config = job.members[0]
    inputs = load_inputs(config)
    splits, layout = inputs.splits, capacity.layout_for(config, inputs, job.size, this_machine())
    if job.stage == "prior":
        stage = protocol.centre_stage(config, inputs, protocol.centre_data(config, inputs))
    else:
        centre = protocol.initial_weights(config, inputs.network)
        stage = protocol.main_stage(config, inputs, centre, protocol.main_data(config, inputs))
    copies = 2 if stage.run.prior.scale else 1
    kind = (inputs.network, stage.run.prior.family, copies, stage.recipe.batch_size, layout)
    if kind not in speeds:
        speeds[kind] = _probe(config, stage, layout)
    speed, copy = speeds[kind], capacity.weight_bytes(inputs.network)
    training = math.ceil(job.size / layout.width) * stage.steps * speed.step
    return _Needs(
        seconds=speed.start + training + job.size * _predictions(config, stage, inputs) * speed.prediction,
        memory=_PROCESS_BYTES
        + layout.width * capacity.run_bytes(config, inputs)
        + 4 * sum(part.x.nbytes for part in (splits.prior, splits.bound_set, splits.test)),
        kept_disk=job.size * (copies**2 * copy + splits.bound_indices.nbytes + splits.prior_indices.nbytes),
        checkpoint_disk=layout.width * 3 * (1 + 2 * copies) * copy,
    )


def _predictions(config: Fields, stage: Stage, inputs: Inputs) -> float:
    """Counts those of one run's metrics, bounds and test errors. A plain one is a third, a gradient one."""
    rows, test_size = math.ceil(stage.steps / config["runtime.log_every"]), len(inputs.splits.test.y)
    if not stage.run.prior.scale:
        return (rows + 1) * test_size / 3
    sampled = (protocol.as_certified(config, inputs.network), stage.run.prior.family)
    certificate = terms_drawn(*sampled, config["certificate.mc_terms"], len(stage.data.x)) * term_size(
        *sampled
    )
    tests = estimates.TEST_PREDICTIONS + ENSEMBLE_SIZE * test_size / 3
    is_drawn = parts.network_method(config) == "draw"
    search = expected_work(stage.steps * stage.recipe.batch_size, len(stage.data.x)) if is_drawn else 0
    return certificate + search + tests + 2 * rows * curves.LOGGED_PREDICTIONS


def _probe(config: Fields, stage: Stage, layout: Layout) -> _Speed:
    network, started = stage.recipe.network, time.perf_counter()
    prior = jax.device_put(protocol.prior_around(stage.run.prior.loc, config, network))
    grid = Grid(stage.recipe, [(stage.run, initial_state(stage.recipe, stage.run))], stage.data, layout)
    sample = stage.data.take(jax.numpy.arange(2048) % len(stage.data.x))

    def train() -> int:
        grid.advance(grid.block_length)
        grid.objectives()
        return grid.block_length

    def predict() -> int:
        estimate_risk(
            stage.run.key, network, prior, *sample, terms=len(sample.x) // term_size(network, prior.family)
        )
        return len(sample.x)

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
