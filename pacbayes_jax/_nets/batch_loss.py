"""A minibatch's mean loss at given weights, and its gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from pacbayes_jax._nets import gibbs
from pacbayes_jax._nets.network import Examples, Weights
from pacbayes_jax._nets.recipe import Recipe, Run
from pacbayes_jax._nets.training_mode import has_training_mode, training_logits


class BatchLoss(NamedTuple):
    loss: jax.Array
    by_weight: Weights
    by_variance: Weights
    statistics: Weights  # BatchNorm's new ones. A posterior has none.


def batch_loss(
    recipe: Recipe, run: Run, weights: Weights, variances: Weights, batch: Examples, key: jax.Array
) -> BatchLoss:
    """`variances` are of the arrays whose noise is integrated out, where the others' is in `weights`."""
    if recipe.objective.is_stochastic or not has_training_mode(recipe.network, recipe.dropout):
        loss, gradients = _in_micro_batches(recipe, run, (weights, variances), batch)
        return BatchLoss(loss, gradients[0], gradients[1], {})

    def loss_of(weights: Weights) -> tuple[jax.Array, Weights]:
        logits, statistics = training_logits(
            recipe.network, recipe.dropout, run.centre | weights, batch.x, key
        )
        return recipe.objective.loss(_log_probability(logits, batch.y), run.hyper).mean(), statistics

    (loss, statistics), gradient = jax.value_and_grad(loss_of, has_aux=True)(weights)
    return BatchLoss(loss, gradient, {}, statistics)


def _log_probability(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return -optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def _in_micro_batches(recipe: Recipe, run: Run, arrays: tuple[Weights, Weights], batch: Examples) -> Any:
    """Accumulates the loss and its gradient, where the network asks for micro-batches."""
    size, network = len(batch.y), recipe.network

    @jax.value_and_grad
    def share_of_loss(arrays: tuple[Weights, Weights], part: Examples, counts: jax.Array) -> jax.Array:
        weights, variances = run.centre | arrays[0], arrays[1]
        if variances:
            log_p = gibbs.log_chance_right(network, weights, variances, part.x, part.y)
        else:
            log_p = _log_probability(network.apply(weights, part.x), part.y)
        return jnp.sum(recipe.objective.loss(log_p, run.hyper), where=counts) / size

    micro_batch = network.micro_batch
    if micro_batch is None or size <= micro_batch:
        return share_of_loss(arrays, batch, jnp.ones(size, bool))

    def add_part(total: Any, rows: jax.Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, share_of_loss(arrays, batch.take(rows % size), rows < size)), None

    rows = jnp.arange(size + -size % micro_batch).reshape(-1, micro_batch)
    return jax.lax.scan(add_part, (jnp.float32(0), jax.tree.map(jnp.zeros_like, arrays)), rows)[0]
