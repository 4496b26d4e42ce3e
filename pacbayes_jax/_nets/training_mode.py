"""A plain network as it runs while it learns: with dropout, and with each batch's own statistics."""

import functools

import jax
import jax.numpy as jnp

from pacbayes_jax._nets.network import Network, Weights


def has_training_mode(network: Network, dropout: float) -> bool:
    return bool(network.apply_in_training or network.statistics or dropout)


def training_logits(
    network: Network, dropout: float, weights: Weights, x: jax.Array, key: jax.Array
) -> tuple[jax.Array, Weights]:
    """The logits and the new statistics. `dropout` acts on the inputs of dense layers but the first."""
    if network.apply_in_training:
        return network.apply_in_training(weights, x, key)
    statistics: Weights = {}

    def apply(index: int, x: jax.Array) -> jax.Array:
        layer = network.layers[index]
        if layer.is_dense and index and dropout:
            is_kept = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - dropout, x.shape)
            x = jnp.where(is_kept, x / (1 - dropout), 0)
        if not (layer.normalise and set(layer.names) & set(network.statistics)):
            return layer.apply(weights, x)
        output, updated = layer.normalise(weights, x)
        statistics.update(updated)
        return output

    layers = [functools.partial(apply, index) for index in range(len(network.layers))]
    return network.connect(layers, x), statistics
