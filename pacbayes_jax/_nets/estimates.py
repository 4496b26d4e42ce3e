"""Test errors. They are estimates, and no certificate depends on them."""

import math

import jax
import numpy as np
from scipy import special

from pacbayes_jax._nets import monte_carlo
from pacbayes_jax._nets.families import Family
from pacbayes_jax._nets.fixed_layers import past_fixed_layers
from pacbayes_jax._nets.network import Examples, Network, Weights
from pacbayes_jax.bounds._divergence import Distribution

ENSEMBLE_SIZE = 32


def plain_error(network: Network, weights: Weights, data: Examples) -> float:
    return monte_carlo.count_errors(monte_carlo.logits_of(network, weights, data), data.y) / len(data.y)


def stochastic_error(
    key: jax.Array,
    network: Network,
    family: Family,
    posterior: Distribution,
    data: Examples,
    predictions: int,
) -> float:
    """The error of a fresh weight draw, averaged over at least this many predictions."""
    terms = math.ceil(predictions / monte_carlo.term_size(network, family))
    return monte_carlo.tally_errors(key, network, family, posterior, data, terms).mean


def ensemble_error(
    key: jax.Array, network: Network, family: Family, posterior: Distribution, data: Examples
) -> float:
    """The error of the class probabilities averaged over `ENSEMBLE_SIZE` draws."""
    total = summed_probabilities(key, network, family, posterior, data)
    return monte_carlo.count_errors(total, data.y) / len(data.y)


def summed_probabilities(
    key: jax.Array, network: Network, family: Family, posterior: Distribution, data: Examples
) -> np.ndarray:
    network, data = past_fixed_layers(network, posterior.loc, posterior.scale, data)

    def probabilities(key: jax.Array) -> np.ndarray:
        weights = monte_carlo.draw_weights(key, family, posterior)
        return special.softmax(monte_carlo.logits_of(network, weights, data), axis=1)

    return sum(map(probabilities, jax.random.split(key, ENSEMBLE_SIZE)), np.zeros((), np.float32))
