"""Applies a network's leading fixed layers to each example once, so that later passes start after them."""

import dataclasses
import functools
from collections.abc import Collection, Mapping

import jax
import jax.numpy as jnp

from pacbayes_jax._nets.models import MLP
from pacbayes_jax._nets.network import Examples, Network, Weights

_MOST_BYTES = 2**29
_BLOCK = 1024


def past_fixed_layers(
    network: Network, weights: Mapping[str, jax.Array], changing: Collection[str], data: Examples
) -> tuple[Network, Examples]:
    """The same function of the `changing` arrays, as a shorter network on other inputs where that pays."""
    fixed = fixed_layers(network, changing)
    is_shorter = fixed or network.connect is not MLP.connect
    if not (network.layers and is_shorter and all(layer.is_dense for layer in network.layers[fixed:])):
        return network, data
    n, (_, kernel) = len(data.y), network.layers[fixed].names
    if not 0 < 4 * n * len(weights[kernel]) <= _MOST_BYTES:
        return network, data
    weights = jax.device_put(dict(weights))
    blocks = [_block_features(network, fixed, weights, data, start) for start in range(0, n, _BLOCK)]
    return _rest(network, fixed), Examples(jnp.concatenate(blocks)[:n], data.y)


def fixed_layers(network: Network, changing: Collection[str]) -> int:
    """How many layers come before the first that changes."""
    return next((i for i, layer in enumerate(network.layers) if set(layer.names) & set(changing)), 0)


@functools.cache  # One object, so that compiled code is shared.
def _rest(network: Network, fixed: int) -> Network:
    layers = network.layers[fixed:]

    def apply(weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        return MLP.connect([functools.partial(layer.apply, weights) for layer in layers], x)

    return dataclasses.replace(
        network, apply=apply, layers=layers, connect=MLP.connect, micro_batch=None, statistics=()
    )


@functools.partial(jax.jit, static_argnames=("network", "fixed"))
def _block_features(network: Network, fixed: int, weights: Weights, data: Examples, start: int) -> jax.Array:
    return network.in_parts(
        lambda _, x: network.input_of(fixed, weights, x), network.block(data, start, _BLOCK)
    )
