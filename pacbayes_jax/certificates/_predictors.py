"""The ways in which a distribution over weights can answer. A certificate covers `sample_outputs` alone."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax.certificates._distributions import Distribution, as_sampled
from pacbayes_jax.certificates._monte_carlo import term_size
from pacbayes_jax.certificates._network import (
    Examples,
    Network,
    examples_of,
    outputs_of,
    past_fixed_layers,
    scaled,
)

ENSEMBLE_SIZE = 32

_BLOCK = 256


def sample_outputs(key: jax.Array, network: Network, posterior: Distribution, x: Any) -> np.ndarray:
    """Runs the stochastic predictor, which draws fresh weights for each example.

    Args:
        key: A JAX random key. Use a new one for each call, or the calls share their draws.
        network: The network whose weights the distribution describes.
        posterior: The distribution to draw the weights from.
        x: The examples, along the first axis. uint8 is divided by 255.

    Returns:
        The network's outputs, with a row for each example.
    """
    x, posterior = examples_of(x, None).x, jax.device_put(as_sampled(posterior))
    blocks = [_sampled_block(network, key, posterior, x, start) for start in range(0, len(x), _BLOCK)]
    return np.concatenate(blocks)[: len(x)]


def ensemble_probabilities(key: jax.Array, network: Network, posterior: Distribution, x: Any) -> np.ndarray:
    """Sums the class probabilities over `ENSEMBLE_SIZE` draws."""
    inputs = Examples(jax.device_put(x), None)
    network, (x, _) = past_fixed_layers(network, posterior.loc, posterior.scale, inputs)
    posterior = jax.device_put(posterior)

    def probabilities(key: jax.Array) -> np.ndarray:
        return special.softmax(outputs_of(network, _draw(posterior, key), x), axis=1)

    return sum(map(probabilities, jax.random.split(key, ENSEMBLE_SIZE)), np.zeros((), np.float32))


@compiled(static=0)
def _draw(posterior: Distribution, key: jax.Array) -> Any:
    return posterior.sample(key)


@compiled(static=1)
def _sampled_block(
    network: Network, key: jax.Array, posterior: Distribution, x: jax.Array, start: int
) -> jax.Array:
    from pacbayes_jax.certificates._per_example import per_example_outputs

    key, x = jax.random.fold_in(key, start), scaled(x[(start + jnp.arange(min(_BLOCK, len(x)))) % len(x)])

    def one_example(drawn: tuple[jax.Array, jax.Array]) -> jax.Array:
        return network.apply(posterior.sample(drawn[0]), drawn[1][None])[0]

    with jax.default_matmul_precision("highest"):
        if term_size(network, posterior) == 1:
            return per_example_outputs(key, network, posterior, x)
        return jax.lax.map(one_example, (jax.random.split(key, len(x)), x))
