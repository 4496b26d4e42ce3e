"""Gives each example its own draw of Gaussian weights, by the local reparameterisation trick where exact."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from pacbayes_jax.certificates._distributions import Distribution
from pacbayes_jax.certificates._network import Layer, Network


def per_example_outputs(key: jax.Array, network: Network, posterior: Distribution, x: jax.Array) -> jax.Array:
    """Returns outputs that are distributed as if each example had its own draw of the Gaussian weights."""
    if network.kernels:
        one_example = functools.partial(_sampled_output, network, posterior)
        return jax.vmap(one_example)(jax.random.split(key, len(x)), x)
    keys = jax.random.split(key, len(network.layers))
    layers = [
        functools.partial(_sampled_layer, layer_key, layer, posterior)
        for layer, layer_key in zip(network.layers, keys, strict=True)
    ]
    return network.connect(layers, x)


def _sampled_layer(key: jax.Array, layer: Layer, posterior: Distribution, x: jax.Array) -> jax.Array:
    loc = {name: posterior.loc[name] for name in layer.names}
    scale = {name: posterior.scale[name] for name in layer.names if name in posterior.scale}
    if not scale:
        return layer.apply(loc, x)
    if layer.is_dense and x.ndim == 2:
        # Each weight meets the example once, so the outputs are independent N(x mu + b, x^2 s^2 + s_b^2).
        variances = {name: jnp.broadcast_to(scale.get(name, 0.0), loc[name].shape) ** 2 for name in loc}
        return _normal(key, layer.apply(loc, x), layer.apply(variances, x**2))

    # A shared weight correlates the outputs, so the weights themselves are drawn.
    def one_example(key: jax.Array, example: jax.Array) -> jax.Array:
        return layer.apply(Distribution(loc, scale).sample(key), example[None])[0]

    return jax.vmap(one_example)(jax.random.split(key, len(x)), x)


def _sampled_output(
    network: Network, posterior: Distribution, key: jax.Array, example: jax.Array
) -> jax.Array:
    """Draws a user's network for one example. Its kernels' products are drawn in place of the kernels."""
    (loc, scale), kernels = (posterior.loc, posterior.scale), set(network.kernels) & set(posterior.scale)
    others_key, *keys = jax.random.split(key, 1 + len(kernels))

    def sampled(key: jax.Array, name: str, product: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
        # x cannot depend on this kernel, and no two outputs share a weight, so they are independent normals.
        mean = product(x, loc[name])
        return _normal(key, mean, product(x**2, jnp.broadcast_to(scale[name], loc[name].shape) ** 2))

    products = {
        name: functools.partial(sampled, key, name) for name, key in zip(sorted(kernels), keys, strict=True)
    }
    others = Distribution(loc, {name: each for name, each in scale.items() if name not in kernels})
    assert network.apply_to_one
    return network.apply_to_one(others.sample(others_key), products, example)


def _normal(key: jax.Array, mean: jax.Array, variance: jax.Array) -> jax.Array:
    sampled = mean + jnp.sqrt(variance) * jax.random.normal(key, mean.shape, jnp.float32)
    return jax.lax.optimization_barrier(sampled)  # Or XLA generates the noise anew for each reader.
