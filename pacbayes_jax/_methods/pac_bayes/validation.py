"""Chooses the centre's length of training and its regularisation, by validation inside the prior's rows.

No bound example takes part, so the choice costs no confidence.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pacbayes_jax._methods.pac_bayes import protocol
from pacbayes_jax._methods.pac_bayes.linear_centre import can_be_linear, linear_weights
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax.bounds._groups import example_weights
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import examples_of, outputs_of
from pacbayes_jax.training._driver import Observer, Pace, Trained, train
from pacbayes_jax.training._grid import Layout
from pacbayes_jax.training._sampling import weighted

_log = logging.getLogger(__name__)

_FOLDS, _ENOUGH_ROWS = 5, 500  # Only as many folds are used as it takes to validate on this many rows.
# Factors on prior.steps and prior.weight_decay. The ladder is climbed while each rung gains enough.
_LADDER = ((1 / 64, 1), (1 / 16, 1), (1 / 4, 1), (1, 1), (4, 0.1))
_STRONGLY_DECAYED = (1 / 16, 50)
_ENOUGH_GAIN, _SOLVED = 0.97, 1e-5
_PENALTIES = (100.0, 10.0, 1.0, 0.1)  # Of a linear model, on half its squared weights.


class Validated(NamedTuple):
    """The problem with the chosen settings, and the centre itself if that is a linear model."""

    problem: NetworkProblem
    linear: Weights | None = None


def validated(problem: NetworkProblem) -> Validated:
    (x, y), groups = problem.prior_set, problem.splits.groups
    units = groups.prior if groups else np.arange(len(y))  # They are in a random order already.
    if units.max() + 1 < _FOLDS:
        return Validated(_with_factors(problem, 1, 1))
    weights = example_weights(y, groups.prior if groups else None, bool(problem.method.train.class_weight))
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    folds = [units % _FOLDS == fold for fold in range(min(_FOLDS, -(-_ENOUGH_ROWS * _FOLDS // len(y))))]

    def loss_of(learn: Callable[[np.ndarray], Weights | None]) -> float:
        """`learn` gets each row's weight in training, which is 0 for the rows that it is validated on."""
        total = 0.0
        for is_held in folds:
            if (centre := learn(np.where(is_held, 0, weights))) is None:
                return np.inf
            total += weights[is_held] @ _losses(
                problem, outputs_of(problem.network, centre, x[is_held]), y[is_held]
            )
        return total / sum(weights[is_held].sum() for is_held in folds)

    found: dict[tuple[float, float] | float, float] = {}
    for rung in _LADDER:
        best = min(found.values(), default=np.inf)
        found[rung] = loss_of(functools.partial(_network, _with_factors(problem, *rung)))
        if found[rung] < _SOLVED:  # There is no noise to overfit, so the given settings stand.
            return Validated(_with_factors(problem, 1, 1))
        if found[rung] > _ENOUGH_GAIN * best:
            break
    found[_STRONGLY_DECAYED] = loss_of(
        functools.partial(_network, _with_factors(problem, *_STRONGLY_DECAYED))
    )
    for penalty in _PENALTIES if can_be_linear(problem) else ():
        found[penalty] = loss_of(functools.partial(linear_weights, problem, penalty))
    choice = min(found, key=found.__getitem__)
    if not isinstance(choice, tuple):
        _log.info("Validation inside the prior's rows chose a linear model, with a penalty of %g", choice)
        return Validated(problem, linear_weights(problem, choice, weights))
    chosen = _with_factors(problem, *choice)
    steps, decay = chosen.method.prior.steps, chosen.method.prior.weight_decay
    _log.info(
        "Validation inside the prior's rows chose %s steps, with a weight decay of %g", f"{steps:,}", decay
    )
    return Validated(chosen)


def _losses(problem: NetworkProblem, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Brier score is steadier than the error, and unlike the log-loss no one example can decide it."""
    if not problem.sample.measure.has_classes:
        return problem.task.losses(outputs, y)
    gaps = special.softmax(outputs.astype(np.float64), axis=1) - (y[:, None] == np.arange(outputs.shape[1]))
    return np.nan_to_num((gaps**2).sum(axis=1), nan=2)


def _with_factors(problem: NetworkProblem, on_steps: float, on_decay: float) -> NetworkProblem:
    prior = problem.method.prior
    steps, decay = max(1, round(on_steps * prior.steps)), on_decay * prior.weight_decay
    prior = dataclasses.replace(prior, steps=steps, weight_decay=decay, validate=False)
    method = dataclasses.replace(problem.method, prior=prior)
    return dataclasses.replace(problem, settings=dataclasses.replace(problem.settings, method=method))


def _network(problem: NetworkProblem, weights: np.ndarray) -> Weights | None:
    """Every fold has all the rows, so that one compiled step serves them all. None means that it diverged."""
    stage = protocol.centre_stage(problem, weighted(examples_of(*problem.prior_set), weights))
    [end] = train([stage], Observer(), Pace(log_every=stage.steps), Layout())
    return end.weights.loc if isinstance(end, Trained) else None
