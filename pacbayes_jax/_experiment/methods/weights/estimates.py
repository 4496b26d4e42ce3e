"""Test errors and training's metrics. They are estimates, and no certificate depends on them."""

import math
from typing import Any

import jax
import numpy as np

from pacbayes_jax import bounds, certificates
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods.weights.protocol import Stream, stream_key
from pacbayes_jax.certificates import Distribution, Network
from pacbayes_jax.certificates._monte_carlo import term_size
from pacbayes_jax.certificates._network import outputs_of
from pacbayes_jax.certificates._predictors import ensemble_probabilities
from pacbayes_jax.training._driver import Position, Trained
from pacbayes_jax.training._grid import copied
from pacbayes_jax.training._noise import noise_pool
from pacbayes_jax.training._objectives import learns_lambda
from pacbayes_jax.training._recipe import advance, posterior_of

TEST_PREDICTIONS = 50_000
LOGGED_PREDICTIONS = 5000
AVERAGED_MINIBATCHES = 200

Pair = tuple[Any, Any]  # Inputs and labels.


def errors_on_test_set(
    config: Fields, network: Network, weights: Distribution, test: Pair
) -> dict[str, float | None]:
    (x, y), errors = test, dict.fromkeys(("stochastic", "mean", "ensemble"))
    if len(y):
        errors["mean"] = _error(outputs_of(network, weights.loc, x), y)
    if len(y) and weights.scale:
        test_key, ensemble_key = (
            stream_key(config["seed"], stream) for stream in (Stream.TEST, Stream.ENSEMBLE)
        )
        errors["stochastic"] = _stochastic_error(test_key, network, weights, test, TEST_PREDICTIONS)
        errors["ensemble"] = _error(ensemble_probabilities(ensemble_key, network, weights, x), y)
    return errors


def metrics(config: Fields, position: Position, test: Pair) -> dict[str, float | None]:
    """Returns one row of metrics.jsonl."""
    stage, state = position.stage, position.state
    network, weights, n = stage.recipe.network, posterior_of(state, stage.run.prior), len(stage.data.x)
    row = {"objective": float(state.metrics.objective), "loss": float(state.metrics.loss)}
    more = dict.fromkeys(("kl_per_n", "lambda", "bound_estimate", "test_error"))
    if not weights.scale:
        return (
            row
            | more
            | {
                "test_error": _error(outputs_of(network, weights.loc, test[0]), test[1])
                if len(test[1])
                else None
            }
        )

    def rough_error(stream: Stream, data: Pair) -> float:
        x, y = data
        if stride := len(y) // LOGGED_PREDICTIONS:  # A whole pass would cost more than many steps.
            x, y = (array[: stride * LOGGED_PREDICTIONS : stride] for array in data)
        return _stochastic_error(
            stream_key(config["seed"], stream), network, weights, (x, y), LOGGED_PREDICTIONS
        )

    more["kl_per_n"] = float(state.metrics.kl) / n
    more["lambda"] = float(state.lam) if learns_lambda(stage.run.objective) else None
    more["test_error"] = rough_error(Stream.TEST, test) if len(test[1]) else None
    try:
        kl = weights.kl(stage.run.prior)
    except ValueError:  # The last update blew up, which the next step will report.
        return row | more
    levels = {name: config[f"certificate.{name}"] for name in ("delta", "num_priors")}
    more["bound_estimate"] = bounds.pac_bayes_bound(
        rough_error(Stream.BOUND_ESTIMATE, stage.data), kl, n, **levels
    )
    return row | more


def mean_objective(trained: Trained) -> float:
    """Averages the training objective at these weights over the minibatches that would come next."""
    stage, state, pool = trained.stage, trained.state, noise_pool(trained.stage.run.prior)

    def objective(ahead: int) -> float:
        later = copied(state._replace(step=state.step + np.int32(ahead)))
        return float(advance(stage.recipe, stage.run, later, stage.data, pool, 1).metrics.objective)

    return float(np.mean([objective(ahead) for ahead in range(AVERAGED_MINIBATCHES)]))


def _error(logits: np.ndarray, labels: Any) -> float:
    return float(certificates.zero_one(logits, labels).mean())


def _stochastic_error(
    key: jax.Array, network: Network, weights: Distribution, data: Pair, predictions: int
) -> float:
    terms = math.ceil(predictions / term_size(network, weights.family))
    return certificates.estimate_risk(key, network, weights, *data, terms=terms).mean
