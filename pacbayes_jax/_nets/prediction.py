"""Classes for new examples. Only the stochastic predictor is the one that a certificate covers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._errors import InputError
from pacbayes_jax._nets import estimates, monte_carlo
from pacbayes_jax._nets.families import Family
from pacbayes_jax._nets.keys import Stream, stream_key
from pacbayes_jax._nets.network import Examples, Network
from pacbayes_jax.bounds._divergence import Distribution

PREDICTORS = ("stochastic", "mean", "ensemble")

_BLOCK = 256


def predicted_classes(
    network: Network, family: Family, weights: Distribution, x: np.ndarray, predictor: str, seed: int | None
) -> np.ndarray:
    """With no seed, the draws are fresh, as the certificate assumes."""
    if predictor not in PREDICTORS:
        raise InputError(f"The predictor is {predictor!r}, but must be one of: {', '.join(PREDICTORS)}.")
    if seed is not None and not 0 <= seed < 2**32:
        raise InputError(f"The seed is {seed}, but must be a whole number from 0 to 2^32 - 1.")
    key = stream_key(
        int(np.random.default_rng().integers(2**32)) if seed is None else seed, Stream.PREDICTION
    )
    data, weights = Examples(jnp.asarray(x), jnp.zeros(len(x), jnp.int32)), jax.device_put(weights)
    if predictor == "mean" or not weights.scale:
        scores = monte_carlo.logits_of(network, weights.loc, data)
    elif predictor == "ensemble":
        scores = estimates.summed_probabilities(key, network, family, weights, data)
    else:
        blocks = [
            _stochastic_logits(jax.random.fold_in(key, start), network, family, weights, data, start)
            for start in range(0, len(x), _BLOCK)
        ]
        scores = np.concatenate(blocks)[: len(x)]
    return scores.argmax(axis=1)


@functools.partial(jax.jit, static_argnames=("network", "family"))
def _stochastic_logits(
    key: jax.Array, network: Network, family: Family, posterior: Distribution, data: Examples, start: int
) -> jax.Array:
    x = data.take((start + jnp.arange(min(_BLOCK, len(data.y)))) % len(data.y)).x

    def one_example(drawn: tuple[jax.Array, jax.Array]) -> jax.Array:
        return network.apply(monte_carlo.draw_weights(drawn[0], family, posterior), drawn[1][None])[0]

    with jax.default_matmul_precision("highest"):
        if monte_carlo.term_size(network, family) == 1:
            return monte_carlo.per_example_logits(key, network, posterior, x)
        return jax.lax.map(one_example, (jax.random.split(key, len(x)), x))
