"""What is measured of a trained run beside its bounds. No certificate depends on these estimates."""

import math
from typing import Any

import numpy as np

from pacbayes_jax import certificates
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods.weights.protocol import Stream, stream_key
from pacbayes_jax.certificates import Distribution, Network
from pacbayes_jax.certificates._losses import summed_by_group
from pacbayes_jax.certificates._monte_carlo import term_size
from pacbayes_jax.certificates._network import outputs_past_backbone
from pacbayes_jax.certificates._predictors import ensemble_probabilities
from pacbayes_jax.training._driver import Trained
from pacbayes_jax.training._noise import noise_pool
from pacbayes_jax.training._recipe import step_once

TEST_PREDICTIONS = 50_000
AVERAGED_MINIBATCHES = 200

Pair = tuple[Any, Any]  # Inputs and labels.


def errors_on_test_set(
    config: Fields, network: Network, weights: Distribution, test: Pair, groups: np.ndarray | None
) -> dict[str, float | None]:
    (x, y), errors = test, dict.fromkeys(("stochastic", "mean", "ensemble"))
    if len(y):
        errors["mean"] = _error(
            outputs_past_backbone(network, weights.loc, weights.scale or network.trainable, x), y, groups
        )
    if len(y) and weights.scale:
        test_key, ensemble_key = (
            stream_key(config["seed"], stream) for stream in (Stream.TEST, Stream.ENSEMBLE)
        )
        terms = math.ceil(TEST_PREDICTIONS / term_size(network, weights.family))
        estimate = certificates.estimate_risk(test_key, network, weights, x, y, groups=groups, terms=terms)
        errors["stochastic"] = estimate.mean
        errors["ensemble"] = _error(ensemble_probabilities(ensemble_key, network, weights, x), y, groups)
    return errors


def mean_objective(trained: Trained) -> float:
    """Averages the training objective at these weights over the minibatches that would come next."""
    stage, state, pool = trained.stage, trained.state, noise_pool(trained.stage.run.prior)

    def objective(ahead: int) -> float:
        later = state._replace(step=state.step + np.int32(ahead))
        return float(step_once(stage.recipe, stage.run, later, stage.data, pool).metrics.objective)

    return float(np.mean([objective(ahead) for ahead in range(AVERAGED_MINIBATCHES)]))


def _error(logits: np.ndarray, labels: Any, groups: np.ndarray | None) -> float:
    errors, n = summed_by_group(certificates.zero_one(logits, labels), groups)
    return errors / n
