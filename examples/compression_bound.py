"""A compression bound as a `Method`: quantise a classifier, count its bits, and apply Occam's bound.

A classifier with a short description generalises, even though it was trained on every example. This class is
all that sweeps, `verify`, `predict` and the reports need:

    pacbayes sweep --config=examples/compression_config.py --workdir=runs/compression
    pacbayes verify --workdir=runs/compression --config=examples/compression_config.py
    pacbayes report --workdir=runs/compression
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import gammaln

import pacbayes_jax
from pacbayes_jax import bounds


def features(x: Any) -> Any:
    """Flattens each example, and adds a 1 for the bias."""
    flat = x.reshape(len(x), -1) / (255 if x.dtype == np.uint8 else 1)
    return jnp.pad(flat, ((0, 0), (0, 1)), constant_values=1)


def description_bits(weights: np.ndarray, largest: int) -> float:
    """The code says how often each value occurs, and then which arrangement of those values this is."""
    counts = np.unique(weights, return_counts=True)[1]
    histograms = math.comb(weights.size + 2 * largest, 2 * largest)
    arrangements = (gammaln(weights.size + 1) - gammaln(counts + 1).sum()) / math.log(2)
    return math.ceil(math.log2(histograms) + arrangements) + 1  # The last bit covers any rounding.


@dataclasses.dataclass(frozen=True)
class Compression(pacbayes_jax.Method):
    """A linear classifier whose weights are whole numbers from -largest to largest."""

    largest: int = 3
    sparsity: float = 1.0  # The nats that training charges for each unit of a weight's size.
    steps: int = 4000

    def run(self, problem: pacbayes_jax.Problem) -> pacbayes_jax.Outcome:
        arrays = {"weights": np.asarray(jnp.round(self.train(problem)), np.int32)}
        return pacbayes_jax.Outcome(self.recheck(problem, arrays), arrays)

    def recheck(self, problem: pacbayes_jax.Problem, arrays: Any) -> Any:
        weights, values = arrays["weights"], np.arange(-self.largest, self.largest + 1)
        if weights.shape[1:] != (problem.outputs,) or not np.isin(weights, values).all():
            raise ValueError("the code cannot describe these weights")
        errors = problem.errors(self.predict(arrays, problem.bound_set.x))
        bits = description_bits(weights, self.largest)
        return problem.evidence(
            "compression bound",
            lambda delta: bounds.occam_bound(errors, problem.n, bits, delta=delta),
            test_outputs=self.predict(arrays, problem.test_set.x) if len(problem.test_set.y) else None,
            training_error=errors / problem.n,
            bits=bits,
        )

    def predict(self, arrays: Any, x: np.ndarray) -> np.ndarray:
        return np.asarray(features(x), np.float64) @ arrays["weights"]

    def train(self, problem: pacbayes_jax.Problem) -> jax.Array:
        x, y = features(problem.bound_set.x), jnp.asarray(problem.bound_set.y)
        optimizer = optax.adam(optax.cosine_decay_schedule(0.05, self.steps))

        def objective(weights: jax.Array, batch_x: jax.Array, batch_y: jax.Array) -> jax.Array:
            rounded = weights + jax.lax.stop_gradient(jnp.round(weights) - weights)
            loss = optax.softmax_cross_entropy_with_integer_labels(batch_x @ rounded, batch_y).mean()
            return loss + self.sparsity * jnp.abs(weights).sum() / len(y)

        @jax.jit
        def step(weights: jax.Array, state: Any, x: jax.Array, y: jax.Array, number: int) -> Any:
            rows = jax.random.randint(jax.random.fold_in(problem.key, number), (256,), 0, len(y))
            loss, gradient = jax.value_and_grad(objective)(weights, x[rows], y[rows])
            updates, state = optimizer.update(gradient, state)
            return (weights + updates).clip(-self.largest, self.largest), state, loss

        weights = jnp.zeros((x.shape[1], problem.outputs))
        state = optimizer.init(weights)
        for number in range(1, self.steps + 1):
            weights, state, loss = step(weights, state, x, y, number)
            if number % 100 == 0:
                problem.log(number, loss=loss)
        return weights
