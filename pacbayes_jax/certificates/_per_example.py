"""Gives each example its own draw of Gaussian weights, by the local reparameterisation trick where exact."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax.certificates._distributions import Distribution, Weights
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
    basis = {name: posterior.basis[name] for name in layer.names if name in posterior.basis}
    if layer.is_dense and x.ndim == 2 and _is_of_kernel(basis, loc):
        (bias, kernel), (key, kernel_key) = layer.names, jax.random.split(key)
        spread = jnp.broadcast_to(scale[kernel], loc[kernel].shape)
        outputs = layer.apply(loc, x) + basis[kernel].product_noise(kernel_key, spread, x)
        return _normal(key, outputs, scale[bias] ** 2) if bias in scale else outputs
    if layer.is_dense and x.ndim == 2 and not basis:
        # Each weight meets the example once, so the outputs are independent N(x mu + b, x^2 s^2 + s_b^2).
        variances = {name: jnp.broadcast_to(scale.get(name, 0.0), loc[name].shape) ** 2 for name in loc}
        return _normal(key, layer.apply(loc, x), layer.apply(variances, x**2))

    # A shared weight correlates the outputs, so the weights themselves are drawn.
    def one_example(key: jax.Array, example: jax.Array) -> jax.Array:
        return layer.apply(Distribution(loc, scale, basis=basis).sample(key), example[None])[0]

    return jax.vmap(one_example)(jax.random.split(key, len(x)), x)


def _sampled_output(
    network: Network, posterior: Distribution, key: jax.Array, example: jax.Array
) -> jax.Array:
    """Draws a user's network for one example. Its kernels' products are drawn in place of the kernels."""
    (loc, scale), kernels = (posterior.loc, posterior.scale), set(network.kernels) & set(posterior.scale)
    others_key, *keys = jax.random.split(key, 1 + len(kernels))

    def sampled(key: jax.Array, name: str, product: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
        # x cannot depend on this kernel, and no two outputs share a weight, so they are independent normals.
        mean, spread = product(x, loc[name]), jnp.broadcast_to(scale[name], loc[name].shape)
        if (basis := posterior.basis.get(name)) is None:
            return _normal(key, mean, product(x**2, spread**2))
        if _sums_over_rows(product, x, basis.as_matrix(spread).shape, spread.shape):
            return mean + basis.product_noise(key, basis.as_matrix(spread), x.ravel()).reshape(mean.shape)
        return mean + product(x, basis.applied(spread * jax.random.normal(key, spread.shape, jnp.float32)))

    products = {
        name: functools.partial(sampled, key, name) for name, key in zip(sorted(kernels), keys, strict=True)
    }
    other_scales = {name: each for name, each in scale.items() if name not in kernels}
    others = Distribution(loc, other_scales, basis=posterior.basis)
    assert network.apply_to_one
    return network.apply_to_one(others.sample(others_key), products, example)


def _is_of_kernel(basis: dict[str, Any], loc: Weights) -> bool:
    """Says whether a dense layer's only basis is that of its kernel's own rows and columns."""
    return len(basis) == 1 and all(
        loc[name].ndim == 2 and each.as_matrix(loc[name]).shape == loc[name].shape
        for name, each in basis.items()
    )


def _sums_over_rows(
    product: Callable[..., jax.Array], x: jax.Array, as_matrix: tuple[int, ...], shape: tuple[int, ...]
) -> bool:
    """Says whether the product is x @ matrix. A module may use its kernel the other way round."""
    if x.size != as_matrix[0]:
        return False
    rng = np.random.default_rng(0)
    vector, matrix = (rng.integers(-8, 9, size).astype(np.float32) for size in (x.size, as_matrix))
    with jax.ensure_compile_time_eval():
        found = np.ravel(product(vector.reshape(x.shape), matrix.reshape(shape)))
    return np.array_equal(found, vector @ matrix)  # Small whole numbers add up exactly.


def _normal(key: jax.Array, mean: jax.Array, variance: jax.Array) -> jax.Array:
    sampled = mean + jnp.sqrt(variance) * jax.random.normal(key, mean.shape, jnp.float32)
    return jax.lax.optimization_barrier(sampled)  # Or XLA generates the noise anew for each reader.
