"""Times the step of the network of "PAC-Bayes with Backprop", on made-up images of MNIST's size."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax

from pacbayes_jax._base.machine import this_machine
from pacbayes_jax._methods.pac_bayes import capacity, protocol
from pacbayes_jax._methods.pac_bayes.drawing import search_goal
from pacbayes_jax._methods.pac_bayes.method import PacBayes
from pacbayes_jax._methods.settings import Data, Settings
from pacbayes_jax._methods.source import Source
from pacbayes_jax.bounds._draw_plans import Plan
from pacbayes_jax.certificates._draws import Draws
from pacbayes_jax.certificates._search import DrawSearch, expected_work
from pacbayes_jax.data._dataset import Dataset, Labelled
from pacbayes_jax.training._driver import Stage
from pacbayes_jax.training._grid import Grid, Layout
from pacbayes_jax.training._recipe import initial_state

_PAPER_RUNS, _PAPER_STEPS, _PAPER_EXAMPLES = 432, 100_000, 50_000
_ROUNDS, _ROUND_SECONDS = 7, 0.3


def figures() -> Iterator[str]:
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (4096, 28, 28, 1), np.uint8)
    examples = Labelled(images, rng.integers(0, 10, len(images), np.int32))
    settings = Settings(PacBayes(), data=Data(test_fraction=0.0))
    problem = settings.method.prepare(Source(settings, Dataset(examples, None, 10)))
    stage = protocol.main_stage(problem, protocol.initial_weights(problem), protocol.main_data(problem))

    alone, plain = _steps(stage, Layout()), _plain_gradients(stage)
    times = np.array([(_seconds_each(alone), _seconds_each(plain)) for _ in range(_ROUNDS)])
    yield (
        f"A step takes {1e3 * np.median(times[:, 0]):.3g} ms, which is "
        f"{np.median(times[:, 0] / times[:, 1]):.2f} times the plain network's gradient."
    )
    layout = capacity.layout_for(problem, _PAPER_RUNS, this_machine())
    side_by_side = _steps(stage, layout)
    rate = layout.width / np.median([_seconds_each(side_by_side) for _ in range(_ROUNDS)])
    yield f"A grid takes {rate:,.0f} run-steps a second, with {layout.width} side by side."
    training, search = _PAPER_STEPS / rate, _search_seconds(problem, stage)
    yield f"The search for a run's fixed network takes about {search:,.1f} s."
    yield (
        f"At that rate the paper's {_PAPER_RUNS} runs of {_PAPER_STEPS:,} steps would train and search for "
        f"{_PAPER_RUNS * (training + search / jax.local_device_count()) / 3600:,.1f} hours."
    )


def _search_seconds(problem: protocol.NetworkProblem, stage: Stage) -> float:
    """Times one plan, and scales that to the longest search of one of the paper's runs."""
    draws, plan = Draws(stage.run.prior, stage.run.prior), Plan(blocks=8, candidates=2**14)
    search = DrawSearch(problem.network, draws, search_goal(problem))
    search.run(plan)
    started = time.perf_counter()
    search.run(plan)
    work = expected_work(_PAPER_STEPS * stage.recipe.batch_size, _PAPER_EXAMPLES)
    return (time.perf_counter() - started) * work / search.cost(plan)


def _steps(stage: Stage, layout: Layout) -> Callable[[int], object]:
    grid = Grid(stage.recipe, [(stage.run, initial_state(stage.recipe, stage.run))], stage.data, layout)

    def work(steps: int) -> object:
        grid.advance(steps)
        return grid.objectives()

    work(1)
    return work


def _plain_gradients(stage: Stage) -> Callable[[int], object]:
    @jax.jit
    @jax.grad
    def gradient(weights: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        logits = stage.recipe.network.apply(weights, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    batch = stage.data.take(jax.numpy.arange(stage.recipe.batch_size))
    arguments = jax.device_put((stage.run.prior.loc, *batch))

    def work(count: int) -> object:
        for _ in range(count - 1):
            gradient(*arguments)
        return jax.block_until_ready(gradient(*arguments))

    work(1)
    return work


def _seconds_each(work: Callable[[int], object]) -> float:
    """Doubles the count, from one that fills whole blocks of steps, until the work takes long enough."""
    count = 25
    while True:
        started = time.perf_counter()
        work(count)
        if (seconds := time.perf_counter() - started) > _ROUND_SECONDS:
            return seconds / count
        count *= 2
