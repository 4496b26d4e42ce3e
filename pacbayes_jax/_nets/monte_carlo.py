"""Counts a network's mistakes. With `bounds` and the forward pass, it is all that a certificate rests on.

Every term of a tally has a weight draw of its own, so the terms are independent.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._nets.families import GAUSSIAN, Family
from pacbayes_jax._nets.fixed_layers import past_fixed_layers
from pacbayes_jax._nets.network import Examples, Layer, Network, Weights
from pacbayes_jax.bounds._certificate import ErrorTally
from pacbayes_jax.bounds._divergence import Distribution

_BLOCK = 1024  # Examples per call. Constant, because the draws depend on it.
_BATCH_TERM_SIZE = 128
_BATCH_TERMS_PER_CALL = 16

Progress = Callable[[range], Iterable[int]]


def term_size(network: Network, family: Family) -> int:
    """Examples per weight draw. A draw for every example takes Gaussian noise and layers that we know."""
    return 1 if family is GAUSSIAN and network.layers else _BATCH_TERM_SIZE


def default_terms(network: Network, family: Family) -> int:
    """Each leaves a Monte Carlo slack of at most about 0.003."""
    return 150_000 if term_size(network, family) == 1 else 10_000


def terms_drawn(asked: int, size: int, n: int) -> int:
    """Single examples are taken in whole passes, so that all weigh the same."""
    return math.ceil(asked / n) * n if size == 1 else asked


def tally_errors(
    key: jax.Array,
    network: Network,
    family: Family,
    posterior: Distribution,
    data: Examples,
    terms: int,
    progress: Progress = iter,
    leeway: float = 0.0,
) -> ErrorTally:
    """At least `terms` independent terms, whose expectations average to the posterior's error on `data`.

    `leeway` is added to each label's logit. A certificate has none.
    """
    network, data = past_fixed_layers(network, posterior.loc, posterior.scale, data)
    size, errors, squared_errors = term_size(network, family), 0, 0
    terms = terms_drawn(terms, size, len(data.y))
    per_call = _BLOCK if size == 1 else _BATCH_TERMS_PER_CALL
    for start in progress(range(0, terms, per_call)):
        call_key = jax.random.fold_in(key, start // per_call)
        if size == 1:
            counts = _example_terms(call_key, network, posterior, data, start % len(data.y))
        else:
            counts = _batch_terms(call_key, network, family, posterior, data, leeway)
        kept = np.asarray(counts, np.int64)[: terms - start]
        errors += int(kept.sum())
        squared_errors += int((kept**2).sum())
    return ErrorTally(terms, size, errors, squared_errors)


def logits_of(network: Network, weights: Mapping[str, jax.Array], data: Examples) -> np.ndarray:
    """One fixed network's logits on all of `data`."""
    n = len(data.y)
    blocks = [np.asarray(_block_logits(network, weights, data, start)) for start in range(0, n, _BLOCK)]
    return np.concatenate(blocks)[:n]


def count_errors(logits: np.ndarray, labels: jax.Array) -> int:
    return int(np.count_nonzero(misclassified(jnp.asarray(logits), labels)))


@jax.jit
def misclassified(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Right only if the label's logit beats every other strictly, so a tie or a NaN is a mistake."""
    own = jnp.take_along_axis(logits, labels[:, None], axis=1)
    return jnp.sum(own > logits, axis=1) != logits.shape[1] - 1


@functools.partial(jax.jit, static_argnames="family")
def draw_weights(key: jax.Array, family: Family, posterior: Distribution) -> Weights:
    names = sorted(posterior.scale)
    return dict(posterior.loc) | {
        name: posterior.loc[name]
        + posterior.scale[name] * family.sample(name_key, posterior.loc[name].shape, jnp.float32)
        for name, name_key in zip(names, jax.random.split(key, len(names)), strict=True)
    }


def per_example_logits(key: jax.Array, network: Network, posterior: Distribution, x: jax.Array) -> jax.Array:
    """Logits distributed as if each example had its own draw of all the Gaussian weights."""
    keys = jax.random.split(key, len(network.layers))
    layers = [
        functools.partial(_sampled_layer, layer_key, layer, posterior)
        for layer, layer_key in zip(network.layers, keys, strict=True)
    ]
    return network.connect(layers, x)


def _sampled_layer(key: jax.Array, layer: Layer, posterior: Distribution, x: jax.Array) -> jax.Array:
    own = Distribution(*({name: part[name] for name in layer.names if name in part} for part in posterior))
    if not own.scale:
        return layer.apply(own.loc, x)
    if layer.is_dense and x.ndim == 2:
        # Each weight meets the example once, so the outputs are independent N(x mu + b, x^2 s^2 + s_b^2).
        mean = layer.apply(own.loc, x)
        variance = layer.apply({name: own.scale.get(name, 0 * own.loc[name]) ** 2 for name in own.loc}, x**2)
        sampled = mean + jnp.sqrt(variance) * jax.random.normal(key, mean.shape, jnp.float32)
        return jax.lax.optimization_barrier(sampled)  # Or XLA generates the noise anew for each reader.

    # A shared weight correlates the outputs, so the weights themselves are drawn.
    def one_example(key: jax.Array, example: jax.Array) -> jax.Array:
        return layer.apply(draw_weights(key, GAUSSIAN, own), example[None])[0]

    return jax.vmap(one_example)(jax.random.split(key, len(x)), x)


def uniform_indices(key: jax.Array, n: int, count: int) -> jax.Array:
    """Exactly uniform on range(n), by rejection. `jax.random.randint` is off by up to n / 2^32."""
    largest = np.uint32(2**32 - 2**32 % n - 1)

    def redraw(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        attempt, bits = state
        return attempt + 1, jnp.where(bits > largest, draw(attempt), bits)

    def draw(attempt: jax.Array | int) -> jax.Array:
        return jax.random.bits(jax.random.fold_in(key, attempt), (count,), jnp.uint32)

    _, bits = jax.lax.while_loop(lambda state: jnp.any(state[1] > largest), redraw, (jnp.int32(1), draw(0)))
    return (bits % np.uint32(n)).astype(jnp.int32)


@functools.partial(jax.jit, static_argnames="network")
def _example_terms(
    key: jax.Array, network: Network, posterior: Distribution, data: Examples, start: int
) -> jax.Array:
    """Whether each of the next examples, going round the data from `start`, is misclassified."""

    def logits(part: jax.Array, x: jax.Array) -> jax.Array:
        return per_example_logits(jax.random.fold_in(key, part), network, posterior, x)

    block = data.take((start + jnp.arange(_BLOCK)) % len(data.y))
    return misclassified(network.in_parts(logits, block.x), block.y)


@functools.partial(jax.jit, static_argnames=("network", "family"))
def _batch_terms(
    key: jax.Array, network: Network, family: Family, posterior: Distribution, data: Examples, leeway: float
) -> jax.Array:
    """The error counts of i.i.d. terms: each one draw, on a batch sampled with replacement."""

    def term(key: jax.Array) -> jax.Array:
        weights_key, batch_key = jax.random.split(key)
        weights = draw_weights(weights_key, family, posterior)
        batch = data.take(uniform_indices(batch_key, len(data.y), _BATCH_TERM_SIZE))
        logits = network.in_parts(lambda _, x: network.apply(weights, x), batch.x)
        return misclassified(logits + leeway * jax.nn.one_hot(batch.y, logits.shape[1]), batch.y).sum()

    return jax.lax.map(term, jax.random.split(key, _BATCH_TERMS_PER_CALL))


@functools.partial(jax.jit, static_argnames="network")
def _block_logits(network: Network, weights: Weights, data: Examples, start: int) -> jax.Array:
    return network.in_parts(lambda _, x: network.apply(weights, x), network.block(data, start, _BLOCK))
