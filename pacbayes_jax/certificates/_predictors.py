"""The ways in which a distribution over weights can answer. A certificate covers `sample_outputs` alone."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax.certificates._distributions import Distribution, Weights, as_sampled
from pacbayes_jax.certificates._monte_carlo import term_size
from pacbayes_jax.certificates._network import (
    BLOCK,
    Examples,
    Network,
    block_of_outputs,
    examples_of,
    outputs_of,
    past_fixed_layers,
    scaled,
)

ENSEMBLE_SIZE = 32

_SMALL_BLOCK, _SAMPLED_BLOCK = 32, 256
_MOST_IN_SMALL_BLOCKS = 4096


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
    return _in_blocks(functools.partial(_sampled_block, network, key, posterior), x, _SAMPLED_BLOCK)


def fixed_outputs(network: Network, weights: Weights, x: Any) -> np.ndarray:
    """Is `outputs_of` for batches of changing sizes, which all reuse the same compiled code."""
    weights = jax.device_put(dict(weights))
    return _in_blocks(lambda block, *_: block_of_outputs(network, weights, block, 0), x, BLOCK)


def _in_blocks(outputs: Callable[[Any, int, int], jax.Array], x: Any, largest: int) -> np.ndarray:
    """Calls `outputs(block, start, count)` with blocks of two sizes only. Repeats fill the last one."""
    x, size = np.asarray(x), _SMALL_BLOCK if len(x) <= _MOST_IN_SMALL_BLOCKS else largest
    blocks = [
        outputs(x.take(range(start, start + size), 0, mode="clip"), start, min(size, len(x) - start))
        for start in range(0, len(x), size)
    ]
    return np.concatenate([np.asarray(block)[:size] for block in blocks])[: len(x)]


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
    network: Network, key: jax.Array, posterior: Distribution, x: jax.Array, start: int, count: int
) -> jax.Array:
    from pacbayes_jax.certificates._per_example import per_example_outputs

    key, x = jax.random.fold_in(key, start), scaled(x)
    keys = jax.random.split(key, len(x))

    def with_example(row: jax.Array, outputs: jax.Array) -> jax.Array:
        return outputs.at[row].set(network.apply(posterior.sample(keys[row]), x[row][None])[0])

    with jax.default_matmul_precision("highest"):
        if term_size(network, posterior) == 1:
            return per_example_outputs(key, network, posterior, x)
        empty = jnp.zeros_like(jax.eval_shape(network.apply, posterior.loc, x))
        return jax.lax.fori_loop(0, count, with_example, empty)  # A whole draw is too dear for a repeat.
