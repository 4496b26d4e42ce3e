"""Measures a stochastic network's loss. Every term has a weight draw of its own, so terms are independent."""

import math
import numbers
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.devices import map_in_pairs
from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax._base.tracing import Traced
from pacbayes_jax.bounds._inequalities import Certificate, RiskEstimate, certificate_of, check_levels
from pacbayes_jax.certificates._distributions import Distribution, as_sampled
from pacbayes_jax.certificates._losses import Loss, counted, of_one_example, zero_one
from pacbayes_jax.certificates._network import (
    BLOCK,
    Examples,
    Network,
    examples_of,
    in_parts,
    past_fixed_layers,
)

_BATCH_TERM_SIZE = 128
_BATCH_TERMS_PER_CALL = 16
BATCH_TERMS = 10_000
# A draw of many weights is dear, and its loss varies little from one draw to the next.
_MANY_WEIGHTS, _TERMS_OF_MANY = 100_000, 3_000


class GroupIndex(NamedTuple):
    """`rows` lists the examples group by group. Each group has a start in that list, and a size."""

    rows: jax.Array
    starts: jax.Array
    sizes: jax.Array

    @classmethod
    def of(cls, groups: Any, count: int) -> "GroupIndex":
        groups = np.asarray(groups)
        if groups.shape != (count,) or groups.dtype.kind not in "iuUS":
            raise InputError(f"groups must give a whole number or a name to each of the {count:,} examples.")
        sizes = np.unique(groups, return_counts=True)[1]
        arrays = np.argsort(groups, kind="stable"), np.cumsum(sizes) - sizes, sizes
        return cls(*(jax.device_put(array.astype(np.int32)) for array in arrays))

    def pick(self, key: jax.Array, groups: jax.Array) -> jax.Array:
        """Picks one row of each of these groups, uniformly and independently."""
        return self.rows[self.starts[groups] + uniform_indices(key, self.sizes[groups], len(groups))]


def certify(
    key: jax.Array,
    network: Network,
    posterior: Distribution,
    prior: Distribution,
    x: Any,
    y: Any,
    *,
    groups: Any = None,
    loss: Loss = zero_one,
    delta: float = 0.025,
    delta_mc: float = 0.01,
    num_priors: int = 1,
    num_candidates: int = 1,
    terms: int = 0,
    progress: bool = False,
) -> Certificate:
    """Proves a bound on the mean loss, on new examples, of a network that draws its weights afresh for each.

    The bound is true only if the examples are independent, and if neither the prior nor the network, the
    loss or the scaling of `x` has depended on them. This function cannot check that.

    Args:
        key: A JAX random key that played no part in training.
        network: The network whose weights the distributions describe.
        posterior: The distribution to certify. It may have been trained on these examples in any way.
        prior: The distribution that the KL divergence is measured from.
        x: The n bound examples, along the first axis. uint8 is divided by 255.
        y: Their targets, as an array or a tuple of arrays, each with n rows.
        groups: A whole number or a name for each example, if it is the groups that are independent. Then n
            counts the groups, and the bound is on the loss for a random row of a new group.
        loss: Any loss into [0, 1]. A NaN counts as 1, and any other value outside that range is refused.
        delta: The chance that the PAC-Bayes inequality fails.
        delta_mc: The chance that the Monte Carlo limit fails.
        num_priors: The number of priors, fixed in advance, that this one is chosen among.
        num_candidates: The number of posteriors that you may certify and choose among.
        terms: The least number of weight draws. 0 takes enough for a slack of about 0.003.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The certificate, whose `.bound` holds with probability 1 - delta - delta_mc.
    """
    levels: dict[str, Any] = {"delta": delta, "delta_mc": delta_mc}
    levels |= {"num_priors": num_priors, "num_candidates": num_candidates}
    check_levels(**levels)
    posterior, data = as_sampled(posterior), examples_of(x, y)
    kl = posterior.kl(as_sampled(prior))
    estimate = estimate_risk(
        key, network, posterior, *data, groups=groups, loss=loss, terms=terms, progress=progress
    )
    return certificate_of(estimate, kl, len(data.x if groups is None else np.unique(groups)), **levels)


def estimate_risk(
    key: jax.Array,
    network: Network,
    posterior: Distribution,
    x: Any,
    y: Any,
    *,
    groups: Any = None,
    loss: Loss = zero_one,
    terms: int = 0,
    progress: bool = False,
) -> RiskEstimate:
    """Estimates a stochastic network's mean loss on the given examples, by independent draws of its weights.

    With Gaussian noise, on a shipped network or on a large one of dense layers, each draw meets one example,
    in whole passes over them. Otherwise each draw meets 128 examples that are sampled with replacement.

    Args:
        key: A JAX random key that played no part in training.
        network: The network whose weights the distribution describes.
        posterior: The distribution to draw the weights from.
        x: The examples, along the first axis. uint8 is divided by 255.
        y: Their targets, as an array or a tuple of arrays, each with a row for every example.
        groups: A whole number or a name for each example. Every group then counts the same: wherever an
            example would be taken, a group is, and then a random row of it.
        loss: Any loss into [0, 1]. A NaN counts as 1, and any other value outside that range is refused.
        terms: The least number of weight draws. 0 takes enough for a slack of about 0.003.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The estimate. Its `.upper(delta)` is a limit that any PAC-Bayes inequality can take as the
        empirical risk.
    """
    if not (isinstance(terms, numbers.Integral) and (terms == 0 or terms >= 2)):
        raise InputError(f"terms is {terms!r}, but must be 0 or a whole number from 2 up.")
    posterior, data = jax.device_put(as_sampled(posterior)), examples_of(x, y)
    example_loss = frozen_loss(network, loss, posterior.loc, data)
    network, data = past_fixed_layers(network, posterior.loc, posterior.scale, data)
    groups = None if groups is None else GroupIndex.of(groups, len(data.x))
    n = _units(data, groups)
    size, terms = term_size(network, posterior), terms_drawn(network, posterior, terms, n)
    draw, per_call = term_drawer(network, posterior)

    def sums_from(start: int) -> np.ndarray:
        losses = draw(network, example_loss, key, start // per_call, posterior, data, start % n, groups)
        return counted(losses)[: terms - start].reshape(-1, size).sum(axis=1)

    total, total_of_squares, logs = Fraction(0), Fraction(0), []
    starts = progress_bar(range(0, terms, per_call), label="weight draws", shown=progress)
    for sums in map_in_pairs(sums_from, starts):
        total += Fraction(sums.sum())
        total_of_squares += Fraction((sums**2).sum())
        logs.append(special.log1p(-sums / size).sum())
    return RiskEstimate(terms, size, total, total_of_squares, math.fsum(logs))


def term_size(network: Network, posterior: Distribution) -> int:
    """Returns the examples per draw. A draw for each example takes Gaussian noise and known layers."""
    return 1 if posterior.is_gaussian and (network.layers or network.kernels) else _BATCH_TERM_SIZE


def term_drawer(network: Network, posterior: Distribution) -> tuple[Callable[..., jax.Array], int]:
    """Returns the compiled function that draws terms, and how many one call draws."""
    if term_size(network, posterior) == 1:
        return _example_terms, BLOCK
    return _batch_terms, _BATCH_TERMS_PER_CALL


def terms_drawn(network: Network, posterior: Distribution, asked: int, n: int) -> int:
    """Single examples are taken in whole passes, so that all of them weigh the same."""
    if term_size(network, posterior) == 1:
        return math.ceil((asked or 150_000) / n) * n
    is_large = sum(posterior.loc[name].size for name in posterior.scale) > _MANY_WEIGHTS
    return int(asked) or (_TERMS_OF_MANY if is_large else BATCH_TERMS)


def uniform_indices(key: jax.Array, n: int | jax.Array, count: int) -> jax.Array:
    """Exactly uniform on range(n), by rejection. `jax.random.randint` is off by up to n / 2^32."""
    n = jnp.asarray(n, jnp.uint32)
    largest = ~(-n % n)  # In 32 bits, that is 2^32 - 1 - 2^32 mod n.

    def redraw(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        attempt, bits = state
        return attempt + 1, jnp.where(bits > largest, draw(attempt), bits)

    def draw(attempt: jax.Array | int) -> jax.Array:
        return jax.random.bits(jax.random.fold_in(key, attempt), (count,), jnp.uint32)

    _, bits = jax.lax.while_loop(lambda state: jnp.any(state[1] > largest), redraw, (jnp.int32(1), draw(0)))
    return (bits % n).astype(jnp.int32)


def _units(data: Examples, groups: GroupIndex | None) -> int:
    return len(groups.sizes if groups else data.x)


def frozen_loss(network: Network, loss: Loss, weights: Any, data: Examples) -> Traced:
    def first(weights: Any, data: Examples) -> Any:
        x, y = data.take(jnp.arange(1))
        return jax.tree.map(lambda array: array[0], (network.apply(weights, x), y))

    cure = "Give it its own weights, and examples like those it was made for."
    with blaming_user("Cannot run the network", cure):
        output, target = jax.eval_shape(first, weights, data)
    return of_one_example(loss, output, target)


@compiled(static=2, wide_vectors=True)
def _example_terms(
    network: Network,
    loss: Traced,
    key: jax.Array,
    call: int,
    posterior: Distribution,
    data: Examples,
    start: int,
    groups: GroupIndex | None = None,
) -> jax.Array:
    """Returns the loss of each of the next examples or groups, going round them from `start`."""
    from pacbayes_jax.certificates._per_example import per_example_outputs

    rows = (start + jnp.arange(BLOCK)) % _units(data, groups)
    if groups:
        rows_key, key = jax.random.split(key)
        rows = groups.pick(jax.random.fold_in(rows_key, call), rows)

    def outputs(part: jax.Array, x: jax.Array) -> jax.Array:
        part_key = jax.random.fold_in(jax.random.fold_in(key, call), part)
        return per_example_outputs(part_key, network, posterior, x)

    block = data.take(rows)
    return jax.vmap(loss)(in_parts(network, outputs, block.x), block.y)


@compiled(static=2, wide_vectors=True)
def _batch_terms(
    network: Network,
    loss: Traced,
    key: jax.Array,
    call: int,
    posterior: Distribution,
    data: Examples,
    _: int,
    groups: GroupIndex | None = None,
) -> jax.Array:
    """Returns the losses of i.i.d. terms. Each is one draw, on a batch that is sampled with replacement."""

    def term(key: jax.Array) -> jax.Array:
        weights_key, batch_key = jax.random.split(key)
        weights = posterior.sample(weights_key)
        batch_key, rows_key = jax.random.split(batch_key) if groups else (batch_key, batch_key)
        picked = uniform_indices(batch_key, _units(data, groups), _BATCH_TERM_SIZE)
        batch = data.take(groups.pick(rows_key, picked) if groups else picked)
        return jax.vmap(loss)(in_parts(network, lambda _, x: network.apply(weights, x), batch.x), batch.y)

    return jax.lax.map(term, jax.random.split(jax.random.fold_in(key, call), _BATCH_TERMS_PER_CALL))
