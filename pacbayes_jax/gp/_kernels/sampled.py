"""A Monte Carlo kernel: sigma_w^2 mean(phi phi') / width + sigma_b^2, over draws of a network's features."""

import functools
import itertools
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.linalg import blas

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax._base.tracing import Traced, call_compiled
from pacbayes_jax.gp._kernels import cache
from pacbayes_jax.gp._kernels.gram import Gram, Workspace, mirror_lower, padded
from pacbayes_jax.models._initialisers import unseeded_arrays, unseeded_assumption

_log = logging.getLogger(__name__)

_BATCH = 50
_STRIP_ROWS = 2000
_COLUMNS_AT_ONCE = 512  # Fewer would leave the update of the matrix waiting for memory.
_PROBED = 100  # The examples on which the sampling error is measured.
_RANK_PER_EXAMPLE = 8
_FEWEST_AUTOMATIC = 16


class RandomNetwork(NamedTuple):
    """`draw` makes weights from a key alone. `features` maps them and a batch to examples x width."""

    draw: Callable[[jax.Array], Any]
    features: Callable[[Any, jax.Array], jax.Array]
    width: int
    init: Traced | None = None  # The operations of `draw`, for a Flax module.


class SampledKernel:
    def __init__(
        self,
        network: RandomNetwork,
        key: Mapping[str, Any],
        *,
        sigma_w: float,
        sigma_b: float,
        draws: int,
        seed: int,
        is_users: bool = False,
    ) -> None:
        """`key` identifies the network in the cache. If `draws` is 0, it is chosen from the sample's size."""
        self._network, self._key, self._is_users = network, key, is_users
        self._sigma_w, self._sigma_b, self._draws, self._seed = sigma_w, sigma_b, draws, seed
        self._precise: dict[np.dtype, Traced] = {}

    def draws(self, m: int) -> int:
        width = self._network.width
        least = max(2, math.ceil(m / width))  # A sampling error takes two.
        if 0 < self._draws < least:
            raise InputError(
                f"{self._draws:,} draws of {width:,} features are too few for a kernel of full rank on {m:,} "
                f"examples, with a sampling error. Use at least {least:,} draws, or 0 to have them chosen."
            )
        return self._draws or max(_FEWEST_AUTOMATIC, math.ceil(_RANK_PER_EXAMPLE * m / width))

    def check(self, x: np.ndarray) -> list[str]:
        self.draws(len(x))
        if self._is_users:
            weights = self._weights(0)
            alone, in_company = self._features(weights, x[:1])[0], self._features(weights, x[:_BATCH])[0]
            if np.abs(alone - in_company).max() > 1e-4 * np.abs(in_company).max():
                raise InputError(
                    "An example's features change with the other examples in the batch, so the prior would "
                    "depend on the data. Put BatchNorm in inference mode, and use no statistic of the batch."
                )
            constants = self._trace(weights[0], x).constants()
            return unseeded_assumption(unseeded_arrays(weights[0], self._weights(1)[0], constants))
        return []

    def working_bytes(self) -> int:
        return 0

    def _trace(self, weights: Any, x: np.ndarray) -> Traced:
        return Traced(self._network.features, weights, padded(x[:_BATCH], _BATCH))

    def cache_bytes(self, m: int, test_size: int) -> int:
        return 4 * (m + test_size) * self.draws(m) * self._network.width

    def gram(self, x: np.ndarray, x_test: np.ndarray, workspace: Workspace) -> Gram:
        m, draws, width = len(x), self.draws(len(x)), self._network.width
        key = {**self._key, "seed": self._seed}
        if self._is_users:
            init = self._network.init
            assert init is not None
            traces = (init, self._trace(init.output, x))
            key["operations"] = [trace.digest for trace in traces]
            if any(trace.calls_python for trace in traces):
                workspace = workspace._replace(cache=None)
        sides = [(examples, cache.example_digests(examples)) for examples in (x, x_test)]

        def features_of(draw: int) -> np.ndarray:
            """Returns one draw's features for the training examples, and below them for the test examples."""
            weights = functools.cache(lambda: self._weights(draw))

            def compute(examples: np.ndarray, start: int, stop: int) -> np.ndarray:
                return self._features(weights(), examples[start:stop])

            return np.concatenate(
                [
                    strip.values
                    for examples, digests in sides
                    for strip in cache.strips(
                        workspace.cache,
                        key | {"part": f"draw {draw}"},
                        digests,
                        _STRIP_ROWS,
                        functools.partial(compute, examples),
                    )
                ],
                dtype=np.float64,  # Squares of features may be too small for float32.
            )

        train, cross, variance = np.zeros((m, m)), np.zeros((m, len(x_test))), np.zeros(len(x_test))
        probed = min(m, _PROBED)
        squares, waiting = np.zeros((probed, probed)), []
        for draw in progress_bar(range(draws), label="kernel draws", shown=workspace.shows_progress):
            waiting.append(features_of(draw))
            if draw == 0:
                self._check_scale(float(np.mean(waiting[0][:m] ** 2)))
            squares += (waiting[-1][:probed] @ waiting[-1][:probed].T) ** 2
            if len(waiting) * width >= _COLUMNS_AT_ONCE or draw == draws - 1:
                own, test = np.split(np.hstack(waiting), [m])
                # Transposes are Fortran's order, in which BLAS adds in place.
                blas.dsyrk(1.0, own.T, beta=1.0, c=train.T, trans=1, overwrite_c=True)
                if len(test):
                    blas.dgemm(1.0, test.T, own.T, beta=1.0, c=cross.T, trans_a=1, overwrite_c=True)
                variance += np.einsum("ij,ij->i", test, test)
                waiting = []
        mirror_lower(train)
        error = _relative_standard_error(train[:probed, :probed], squares, draws)
        for moments in (train, cross, variance):
            moments *= self._sigma_w**2 / (draws * width)
            moments += self._sigma_b**2
        return Gram(train, cross, variance, draws, error)

    def _check_scale(self, power: float) -> None:
        if self._sigma_w**2 * power >= 1e-4 * self._sigma_b**2:
            return
        message = (
            f"The features are about {math.sqrt(power):.0e} in size, so a sigma_b of {self._sigma_b:g} "
            "drowns them. Set sigma_b to 0, or raise sigma_w."
        )
        if self._sigma_w**2 * power < 1e-10 * self._sigma_b**2:
            raise InputError(message)
        _log.warning("%s", message)

    def _weights(self, draw: int) -> list[Any]:
        """Returns one draw's weights, with a copy on each device."""
        key = jax.random.fold_in(jax.random.key(self._seed, impl="threefry2x32"), draw)
        weights = self._network.draw(key)
        return [jax.device_put(weights, device) for device in jax.local_devices()]

    def _features(self, weights: list[Any], x: np.ndarray) -> np.ndarray:
        batches = [
            self._compiled(copy, padded(x[start : start + _BATCH], _BATCH))
            for start, copy in zip(range(0, len(x), _BATCH), itertools.cycle(weights))
        ]
        return np.concatenate(jax.device_get(batches))[: len(x)]

    def _compiled(self, weights: Any, batch: np.ndarray) -> jax.Array:
        """Equal traces share their compiled code. Test examples may be of another type than the others."""
        with jax.default_matmul_precision("highest"):
            if batch.dtype not in self._precise:
                self._precise[batch.dtype] = self._trace(weights, batch)
            return call_compiled(self._precise[batch.dtype], weights, batch)


def _relative_standard_error(total: np.ndarray, squares: np.ndarray, draws: int) -> float:
    """Returns the relative standard error of the mean over draws, in the Frobenius norm."""
    mean = total / draws
    variance = np.maximum(squares - draws * mean**2, 0) / (draws - 1)
    return math.sqrt(variance.sum() / draws / np.sum(mean**2)) if mean.any() else 0.0
