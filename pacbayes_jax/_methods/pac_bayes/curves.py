"""The rows of metrics.jsonl, for all the runs of a chunk at once. No certificate depends on them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from pacbayes_jax import bounds
from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem, Stream
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.certificates._losses import counted
from pacbayes_jax.certificates._monte_carlo import frozen_loss, term_drawer, term_size
from pacbayes_jax.certificates._network import (
    BLOCK,
    Examples,
    Network,
    arrays_before,
    block_of_outputs,
    past_fixed_layers,
)
from pacbayes_jax.training import State
from pacbayes_jax.training._driver import Stage
from pacbayes_jax.training._grid import Moment
from pacbayes_jax.training._objectives import learns_lambda
from pacbayes_jax.training._recipe import Learner

LOGGED_PREDICTIONS = 5000

_COLUMNS = ("objective", "loss", "kl_per_n", "lambda", "bound_estimate", "test_error")


class Watched(NamedTuple):
    """The network whose errors are logged, and its inputs and labels."""

    network: Network
    train: tuple[Any, Any]
    test: tuple[Any, Any]


def watched(stages: Sequence[Stage], test: tuple[Any, Any]) -> Watched:
    """Applies a user's frozen backbone ahead, if all the runs share it."""
    (first, *_), network = stages, stages[0].recipe.network
    whole, weights = Watched(network, (first.data.x, first.data.y), test), first.run.prior.loc
    changing = first.run.prior.scale or network.trainable + network.statistics
    names = arrays_before(network, changing)
    if network.layers or not all(
        np.array_equal(stage.run.prior.loc[name], weights[name]) for stage in stages[1:] for name in names
    ):
        return whole
    parts = [whole.train if first.run.prior.scale else (test[0][:0], ()), test]  # A plain run logs no other.
    found = [
        past_fixed_layers(network, weights, changing, Examples(*each)) if len(each[1]) else None
        for each in parts
    ]
    heads = {each[0] for each in found if each}
    if len(heads) != 1:
        return whole
    return Watched(
        heads.pop(), *(tuple(each[1]) if each else part for each, part in zip(found, parts, strict=True))
    )


def rows(
    problems: Sequence[NetworkProblem], stage: Stage, moment: Moment, shown: Watched
) -> tuple[int, list[dict[str, float | None]]]:
    """Returns the step, and each run's row. Only scalars and losses leave the devices."""
    places, states, network = moment.places, moment.states, shown.network
    task, n = problems[0].task, problems[0].n
    weights, kl = places.map(_posterior_and_kl, (stage.recipe.learner,), (0, 0), states, moment.runs.prior)
    steps, metrics, lam, kl = places.on_host((states.step, states.metrics, states.lam, kl))
    found = {"objective": metrics.objective, "loss": metrics.loss}

    def plain_errors(x: Any, y: np.ndarray) -> np.ndarray:
        x, losses = places.share(x), []
        for start in range(0, len(y), BLOCK):
            targets = y[start : start + BLOCK]
            stacked = places.map(block_of_outputs, (network,), (0, None, None), weights.loc, x, start)
            blocks = places.on_host(stacked)
            losses.append([task.losses(outputs[: len(targets)], targets) for outputs in blocks])
        return np.hstack(losses).mean(axis=1)

    def stochastic_errors(stream: Stream, x: Any, y: Any) -> np.ndarray:
        if stride := len(y) // LOGGED_PREDICTIONS:  # A whole pass would cost more than many steps.
            x, y = (array[: stride * LOGGED_PREDICTIONS : stride] for array in (x, y))
        data, size = places.share(Examples(x, y)), term_size(network, weights)
        keys = places.stack([problem.stream(stream) for problem in problems])
        in_axes = (0, None, 0, None, None)
        draw, per_call = term_drawer(network, weights)
        fixed = (network, frozen_loss(network, task.loss, network.template, data))
        terms = (
            math.ceil(LOGGED_PREDICTIONS / len(y)) * len(y) if size == 1 else LOGGED_PREDICTIONS // size + 1
        )
        losses = [
            places.map(draw, fixed, in_axes, keys, start // per_call, weights, data, start % len(y))
            for start in range(0, terms, per_call)
        ]
        return counted(np.hstack(places.on_host(losses))[:, :terms]).reshape(len(problems), -1).mean(axis=1)

    if len((test := shown.test)[1]):
        found["test_error"] = task.scale * (
            stochastic_errors(Stream.TEST, *test) if weights.scale else plain_errors(*test)
        )
    if weights.scale:
        errors = stochastic_errors(Stream.BOUND_ESTIMATE, *shown.train)
        found["kl_per_n"] = metrics.kl.astype(np.float64) / n
        found["bound_estimate"] = [_estimated_bound(*each) for each in zip(problems, errors, kl, strict=True)]
    if learns_lambda(stage.run.objective):
        found["lambda"] = lam
    return int(steps[0]), [
        {name: float(found[name][index]) if name in found else None for name in _COLUMNS}
        for index in range(len(problems))
    ]


def _estimated_bound(problem: NetworkProblem, error: float, kl: float) -> float:
    if not math.isfinite(kl):  # The last update blew up, which the next step will report.
        return math.nan
    levels = problem.settings.certificate
    bound = bounds.pac_bayes_bound(
        float(error),
        max(float(kl), 0.0),
        problem.n,
        delta=levels.delta,
        num_priors=levels.num_priors * problem.scale_choices,
    )
    return problem.task.scale * bound


@compiled(static=1)
def _posterior_and_kl(learner: Learner, state: State, prior: Distribution) -> tuple[Distribution, jax.Array]:
    return learner.distributions(state, prior)[0], learner.kl(state, prior)
