"""The matrix of a kernel function: one triangle, in padded tiles, in float64, on all local devices."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from pacbayes_jax._errors import InputError
from pacbayes_jax._progress import progress_bar
from pacbayes_jax.gp._kernels import cache
from pacbayes_jax.gp._kernels.gram import Gram, Workspace, mirror_lower, padded

Pairwise = Callable[[Any, Any], Any]  # From two batches of examples to the matrix between them.

_STRIP_ROWS = 256
_PROBED = 32  # The examples on which a user's function is told from another.
_ROUNDING = 1e-5  # Allows for a user's function that works in float32.


def float64_devices() -> list[Any]:
    devices = jax.local_devices()
    return devices if devices[0].platform in ("cpu", "gpu") else jax.local_devices(backend="cpu")


class AnalyticKernel:
    """`key` identifies the function in the cache. A user's function is also identified by its values."""

    def __init__(self, pairwise: Pairwise, key: Mapping[str, Any], tile: int, is_users: bool = False) -> None:
        self._pairwise, self._key, self._tile, self._is_users = pairwise, key, tile, is_users
        self._compiled: Pairwise | None = jax.jit(pairwise)

    def check(self, x: np.ndarray) -> None:
        if not self._is_users:
            return
        mixed = x[: self._tile]
        square = self._block(mixed, mixed)
        if not np.isfinite(square).all():
            return  # The checks of the whole matrix name the rows.
        scale = _ROUNDING * np.sqrt(np.abs(np.outer(np.diag(square), np.diag(square))))
        pair = self._block(x[:1], x[1:2])[0, 0]
        if abs(pair - square[0, 1]) > scale[0, 1]:
            raise InputError(
                "The kernel's value for two examples changes with the other examples in the batch, so the "
                "prior would depend on the data. Replace any statistic of the batch by a constant."
            )
        if (wrong := np.argwhere(np.abs(square - square.T) > scale)).size:
            raise InputError(
                f"The kernel is asymmetric: k(a, b) is not k(b, a) for rows {wrong[0, 0]} and {wrong[0, 1]}. "
                "Correct the kernel function."
            )

    def cache_bytes(self, m: int, test_size: int) -> int:
        return 8 * m * ((m + _STRIP_ROWS) // 2 + test_size)

    def gram(self, x: np.ndarray, x_test: np.ndarray, workspace: Workspace) -> Gram:
        m, examples, test_examples = len(x), cache.example_digests(x), cache.example_digests(x_test)
        key = dict(self._key)
        if self._is_users:
            key["probe"] = cache.short_hash(self._block(x[:_PROBED], x[:_PROBED]).tobytes())

        def strips(
            part: str, digests: np.ndarray, compute: Callable[[int, int], np.ndarray]
        ) -> Iterator[cache.Strip]:
            return cache.strips(workspace.cache, key | {"part": part}, digests, _STRIP_ROWS, compute)

        def lower(start: int, stop: int) -> np.ndarray:
            return self._block(x[start:stop], x[:stop], diagonal_at=start)

        def against_test(start: int, stop: int) -> np.ndarray:
            return self._block(x[start:stop], x_test)

        def variances(start: int, stop: int) -> np.ndarray:
            tiles = np.split(x_test[start:stop], range(self._tile, stop - start, self._tile))
            return np.concatenate([np.diag(self._block(tile, tile)) for tile in tiles])

        gram = Gram(np.empty((m, m)), np.empty((m, len(x_test))), np.empty(len(x_test)))
        pairs = m * (m + 1) // 2 + gram.cross.size
        with progress_bar(
            label="kernel", shown=workspace.shows_progress, total=pairs, unit_scale=True
        ) as bar:
            for start, stop, values in strips("lower", examples, lower):
                gram.train[start:stop, :stop] = values[:, :stop]
                bar.update((stop - start) * (start + stop + 1) // 2)
            if len(x_test):
                part = f"against {cache.short_hash(test_examples.tobytes())}"
                for start, stop, values in strips(part, examples, against_test):
                    gram.cross[start:stop] = values
                    bar.update(values.size)
                for start, stop, values in strips("variances", test_examples, variances):
                    gram.test_variance[start:stop] = values
        mirror_lower(gram.train)
        return gram

    def _block(self, rows: np.ndarray, columns: np.ndarray, diagonal_at: int | None = None) -> np.ndarray:
        """With `diagonal_at`, the column of the first row's own example, tiles above the diagonal stay 0."""
        size, devices = self._tile, float64_devices()
        block = np.zeros((len(rows), len(columns)))
        corners = [
            (top, left)
            for top in range(0, len(rows), size)
            for left in range(0, len(columns), size)
            if diagonal_at is None or left < diagonal_at + top + size
        ]
        in_flight: collections.deque[tuple[np.ndarray, Any]] = collections.deque()

        def side(x: np.ndarray, start: int) -> np.ndarray:
            return padded(x[start : start + size], size).astype(np.float64)

        def collect() -> None:
            target, tile = in_flight.popleft()
            target[:] = np.asarray(tile)[: target.shape[0], : target.shape[1]]

        with jax.enable_x64(True):
            for (top, left), device in zip(corners, itertools.cycle(devices)):
                tile = self._start_tile(side(rows, top), side(columns, left), device)
                in_flight.append((block[top : top + size, left : left + size], tile))
                if len(in_flight) > 2 * len(devices):
                    collect()
            while in_flight:
                collect()
        return block

    def _start_tile(self, rows: np.ndarray, columns: np.ndarray, device: Any) -> Any:
        if self._compiled:
            try:
                tile = self._compiled(*jax.device_put((rows, columns), device))
            except Exception:
                if not self._is_users:
                    raise
                self._compiled = None  # It may be written in NumPy. If not, it raises again below.
        if not self._compiled:
            try:
                with jax.default_device(device):
                    tile = self._pairwise(rows, columns)
            except Exception as error:  # It is the user's code, and may raise anything.
                raise InputError(
                    f"The kernel function failed on two batches of shape {rows.shape}: "
                    f"{type(error).__name__}: {error}\nIt must return the matrix between them."
                ) from error
        if np.shape(tile) != (len(rows), len(columns)):
            raise InputError(
                f"For two batches of {len(rows)} examples the kernel function returned shape {np.shape(tile)}"
                ". It must return one number for each pair: flatten the inputs, or end a stax network in "
                "Flatten and Dense."
            )
        return tile


def nngp_of(kernel_fn: Callable[..., Any]) -> Pairwise:
    """A neural-tangents `kernel_fn`, as a function of two batches."""
    return functools.partial(kernel_fn, get="nngp")
