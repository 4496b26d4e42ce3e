"""A Monte Carlo kernel: sigma_w^2 mean(phi phi') / width + sigma_b^2, over draws of a network's features."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax._base.tracing import Traced, call_compiled
from pacbayes_jax.gp._kernels import cache
from pacbayes_jax.gp._kernels.gram import Gram, Workspace, padded
from pacbayes_jax.gp._kernels.products import Products
from pacbayes_jax.models._unseeded import unseeded_arrays, unseeded_assumption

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


@dataclasses.dataclass(eq=False)
class SampledKernel:
    """`_key` identifies the network in the cache. If `_draws` is 0, it is chosen from the sample's size."""

    _network: RandomNetwork
    _key: Mapping[str, Any]
    _sigma_w: float
    _sigma_b: float
    _draws: int
    _seed: int
    _is_users: bool
    _precise: dict[np.dtype, Traced] = dataclasses.field(default_factory=dict)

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

    def working_bytes(self, examples: int) -> int:
        """Counts the features that wait in float64, and a few copies of one strip in float32."""
        width = self._network.width
        return width * (8 * examples * math.ceil(_COLUMNS_AT_ONCE / width) + 12 * min(examples, _STRIP_ROWS))

    def _trace(self, weights: Any, x: np.ndarray) -> Traced:
        return Traced(self._network.features, weights, padded(x[:_BATCH], _BATCH))

    def cache_bytes(self, m: int, test_size: int) -> int:
        return 4 * (m + test_size) * self.draws(m) * self._network.width

    def gram(self, x: np.ndarray, x_test: np.ndarray, workspace: Workspace) -> Gram:
        return self._moments(x, x_test, workspace, is_whole=True)

    def across(self, x: np.ndarray, new: np.ndarray, workspace: Workspace) -> tuple[np.ndarray, np.ndarray]:
        return self._moments(x, new, workspace._replace(shows_progress=False), is_whole=False)[1:3]

    def _moments(self, x: np.ndarray, x_test: np.ndarray, workspace: Workspace, is_whole: bool) -> Gram:
        """Unless it `is_whole`, it leaves the examples' own matrix empty, and caches nothing of `x_test`."""
        m, draws, width = len(x), self.draws(len(x)), self._network.width
        key = {**self._key, "seed": self._seed}
        if self._is_users:
            init = self._network.init
            assert init is not None
            traces = (init, self._trace(init.output, x))
            key["operations"] = [trace.digest for trace in traces]
            if any(trace.calls_python for trace in traces):
                workspace = workspace._replace(cache=None)
        sides = [
            (0, x, cache.example_digests(x), workspace.cache),
            (m, x_test, cache.example_digests(x_test), workspace.cache if is_whole else None),
        ]

        def write_features(draw: int, target: np.ndarray) -> None:
            """Writes one draw's features for the training examples, and below them for the test examples."""
            weights = functools.cache(lambda: self._weights(draw))

            def compute(examples: np.ndarray, rows: slice) -> np.ndarray:
                return self._features(weights(), examples[rows])

            part = key | {"part": f"draw {draw}"}
            for first, examples, digests, root in sides:
                of_side = functools.partial(compute, examples)
                for rows, values in cache.strips(root, part, digests, _STRIP_ROWS, of_side):
                    target[first:][rows] = values

        products, variance = Products(m, len(x_test), is_whole), np.zeros(len(x_test))
        probed, at_once = min(m, _PROBED), math.ceil(_COLUMNS_AT_ONCE / width)
        squares = np.zeros((probed, probed))
        waiting = np.empty((m + len(x_test), at_once * width))  # Squares may be too small for float32.
        for draw in progress_bar(range(draws), label="kernel draws", shown=workspace.shows_progress):
            filled = (draw % at_once + 1) * width
            features = waiting[:, filled - width : filled]
            write_features(draw, features)
            if draw == 0:
                self._check_scale(float(np.einsum("ij,ij->", features[:m], features[:m])) / (m * width))
            squares += (features[:probed] @ features[:probed].T) ** 2
            if filled == waiting.shape[1] or draw == draws - 1:
                own, test = np.split(waiting[:, :filled], [m])
                products.add(own, test)
                variance += np.einsum("ij,ij->i", test, test)
        train, cross = products.sums()
        error = _relative_standard_error(train[:probed, :probed], squares, draws) if is_whole else None
        for moments in (*itertools.chain(*train.tiles), cross, variance):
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
