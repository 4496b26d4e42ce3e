"""What a sweep's training would need. The time comes from a few real steps of each kind of run."""

import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax

from pacbayes_jax._base.devices import device_name
from pacbayes_jax._base.machine import this_machine
from pacbayes_jax._base.progress import duration
from pacbayes_jax._methods.pac_bayes import capacity, curves, measuring, protocol
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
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


def needs(work: Iterable[tuple[NetworkProblem, str, int]]) -> str:
    """Each piece of work is a problem, the stage to train, and the number of such runs."""
    speeds: dict[object, _Speed] = {}
    found = [_needs(*each, speeds) for each in work]
    disk = sum(each.kept_disk for each in found) + max(each.checkpoint_disk for each in found)
    return (
        f"Estimates for this machine ({this_machine().devices} x {device_name()}):\n"
        f"  Memory: {_size(max(each.memory for each in found))}\n"
        f"  Disk:   {_size(disk)}, if all weights are kept\n"
        f"  Time:   {duration(sum(each.seconds for each in found))}"
    )


def _needs(problem: NetworkProblem, stage_name: str, runs: int, speeds: dict[object, _Speed]) -> _Needs:
    splits, layout = problem.splits, capacity.layout_for(problem, runs, this_machine())
    if stage_name == "prior":
        stage = protocol.centre_stage(problem, protocol.centre_data(problem))
    else:
        stage = protocol.main_stage(problem, protocol.initial_weights(problem), protocol.main_data(problem))
    copies = 2 if stage.run.prior.scale else 1
    kind = (
        problem.network,
        stage.run.prior.family,
        stage.recipe.learner,
        copies,
        stage.recipe.batch_size,
        layout,
    )
    if kind not in speeds:
        speeds[kind] = _probe(problem, stage, layout)
    speed, copy = speeds[kind], capacity.weight_bytes(problem.network)
    training = math.ceil(runs / layout.width) * stage.steps * speed.step
    return _Needs(
        seconds=speed.start + training + runs * _predictions(problem, stage) * speed.prediction,
        memory=_PROCESS_BYTES
        + layout.width * capacity.run_bytes(problem)
        + 4 * sum(part.x.nbytes for part in (splits.prior, splits.bound_set, splits.test)),
        kept_disk=runs * (copies**2 * copy + splits.bound_indices.nbytes + splits.prior_indices.nbytes),
        checkpoint_disk=layout.width * 3 * (1 + 2 * copies) * copy,
    )


def _predictions(problem: NetworkProblem, stage: Stage) -> float:
    """Counts those of one run's metrics, bounds and test errors. A plain one is a third, a gradient one."""
    rows, test_size = math.ceil(stage.steps / problem.settings.runtime.log_every), len(problem.splits.test.y)
    if not stage.run.prior.scale:
        return (rows + 1) * test_size / 3
    sampled = (problem.as_certified, stage.run.prior)
    certificate = terms_drawn(*sampled, problem.settings.certificate.mc_terms, len(stage.data.x)) * term_size(
        *sampled
    )
    tests = measuring.TEST_PREDICTIONS + ENSEMBLE_SIZE * test_size / 3
    is_drawn = problem.method.network_method == "draw"
    search = expected_work(stage.steps * stage.recipe.batch_size, len(stage.data.x)) if is_drawn else 0
    return certificate + search + tests + 2 * rows * curves.LOGGED_PREDICTIONS


def _probe(problem: NetworkProblem, stage: Stage, layout: Layout) -> _Speed:
    network, started = stage.recipe.network, time.perf_counter()
    prior = jax.device_put(protocol.prior_around(stage.run.prior.loc, problem))
    grid = Grid(stage.recipe, [(stage.run, initial_state(stage.recipe, stage.run))], stage.data, layout)
    sample = stage.data.take(jax.numpy.arange(2048) % len(stage.data.x))

    def train() -> int:
        grid.advance(grid.block_length)
        grid.objectives()
        return grid.block_length

    def predict() -> int:
        terms = len(sample.x) // term_size(network, prior)
        estimate_risk(stage.run.key, network, prior, *sample, loss=problem.task.loss, terms=terms)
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
