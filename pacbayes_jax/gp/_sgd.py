"""Trains a kernel's finite network to zero training error. The theorem does not cover it.

It goes by epochs and stops at a perfect fit, where `training` takes a fixed number of sampled batches.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.data._dataset import Labelled
from pacbayes_jax.gp._kernels.architectures import Architecture
from pacbayes_jax.gp._kernels.gram import padded
from pacbayes_jax.gp._kernels.keras_zoo import ZOO, KerasNetwork
from pacbayes_jax.gp._kernels.networks import FiniteNetwork
from pacbayes_jax.gp._tiles import blocks

_SGD_STREAM = 2
_NEARLY_FITTED = 0.03  # Above this error during an epoch, a pass to count the errors is not worth its time.


class Classifier(NamedTuple):
    """`init` makes weights and statistics. `apply` takes them, a batch, and whether it is training."""

    init: Callable[[jax.Array], tuple[Any, Any]]
    apply: Callable[[Any, Any, jax.Array, bool], tuple[jax.Array, Any]]


class SgdRun(NamedTuple):
    train_error: float
    test_error: float | None
    epochs: int


def classifier_for(network: Architecture, shape: tuple[int, ...], width: int) -> Classifier:
    if network.name in ZOO:
        return _with_read_out(KerasNetwork(network.name, shape))
    build = functools.partial(FiniteNetwork, network, shape, width, False)
    structure = nnx.graphdef(nnx.eval_shape(lambda: build(nnx.Rngs(0))))
    return Classifier(
        jax.jit(lambda key: (nnx.state(build(nnx.Rngs(key))), ())),
        lambda weights, statistics, x, is_training: (nnx.merge(structure, weights)(x)[:, 0], statistics),
    )


def _with_read_out(body: KerasNetwork) -> Classifier:
    def init(key: jax.Array) -> tuple[Any, Any]:
        body_key, read_out_key = jax.random.split(key)
        weights, statistics = body.draw(body_key)
        read_out = jax.nn.initializers.glorot_uniform()(read_out_key, (body.width, 1))[:, 0]
        return (weights, read_out, jnp.zeros(())), statistics

    def apply(weights: Any, statistics: Any, x: jax.Array, is_training: bool) -> tuple[jax.Array, Any]:
        features, statistics = body.apply((weights[0], statistics), x, is_training)
        return features @ weights[1] + weights[2], statistics

    return Classifier(init, apply)


class Fitter:
    """Trains a classifier from several initialisations, with one compiled step. Labels are -1/+1."""

    def __init__(
        self, classifier: Classifier, learning_rate: float, momentum: float, batch_size: int, max_epochs: int
    ) -> None:
        self._classifier, self._batch_size, self._max_epochs = classifier, batch_size, max_epochs
        self._optimiser = optax.sgd(learning_rate, momentum)
        self._step = jax.jit(self._one_step, donate_argnums=0)
        self._logits = jax.jit(lambda state, x: classifier.apply(state[0], state[1], x, False)[0])

    def train(self, train: Labelled, test: Labelled, seed: int, run: int, shows_progress: bool) -> SgdRun:
        (x, labels), rng = train, np.random.default_rng([seed, _SGD_STREAM, run])
        weights, statistics = self._classifier.init(jax.random.key(rng.integers(2**31)))
        state = (weights, statistics, self._optimiser.init(weights))
        batches = -(-len(x) // self._batch_size)
        with progress_bar(label=f"SGD run {run + 1}, epochs", shown=shows_progress) as bar:
            for epoch in range(1, self._max_epochs + 1):
                # The last batch is filled from the first, so that one shape serves.
                order, margins = np.resize(rng.permutation(len(x)), (batches, self._batch_size)), []
                for rows in order:
                    state, margin = self._step(state, x[rows].astype("f4"), labels[rows].astype("f4"))
                    margins.append(margin)
                seen = np.concatenate(jax.device_get(margins))
                bar.set_postfix_str(f"error {np.mean(seen <= 0):.4f}", refresh=False)
                bar.update()
                if not np.isfinite(seen).all():
                    break
                if np.mean(seen <= 0) <= _NEARLY_FITTED and self._error(state, *train) == 0:
                    return SgdRun(0.0, self._error(state, *test) if len(test[1]) else None, epoch)
        return SgdRun(self._error(state, *train), self._error(state, *test) if len(test[1]) else None, epoch)

    def _one_step(self, state: Any, x: jax.Array, labels: jax.Array) -> tuple[Any, jax.Array]:
        def loss(weights: Any) -> tuple[jax.Array, Any]:
            logits, statistics = self._classifier.apply(weights, state[1], x, True)
            return jax.nn.softplus(-labels * logits).mean(), (statistics, labels * logits)

        gradient, (statistics, margins) = jax.grad(loss, has_aux=True)(state[0])
        updates, momentum = self._optimiser.update(gradient, state[2])
        return (optax.apply_updates(state[0], updates), statistics, momentum), margins

    def _error(self, state: Any, x: np.ndarray, labels: np.ndarray) -> float:
        size = self._batch_size
        batches = (padded(x[rows], size).astype("f4") for rows in blocks(len(x), size))
        logits = [self._logits(state[:2], batch) for batch in batches]
        return float(np.mean(~(labels * np.concatenate(jax.device_get(logits))[: len(x)] > 0)))  # NaN errs.
