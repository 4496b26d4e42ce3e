"""The matrix of a kernel function: one triangle, in padded tiles, in float64, on all local devices."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.host import host_device
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.gp._kernels import cache
from pacbayes_jax.gp._kernels.gram import Gram, Workspace, padded
from pacbayes_jax.gp._tiles import Symmetric, blocks

Pairwise = Callable[[Any, Any], Any]  # From two batches of examples to the matrix between them.

_STRIP_ROWS = 256


def float64_devices() -> list[Any]:
    """Returns the local devices, or the host if they lack float64."""
    devices = jax.local_devices()
    return devices if devices[0].platform in ("cpu", "gpu") else [host_device()]


class AnalyticKernel:
    """A kernel that a function gives. Equal functions share their compiled code.

    `key` identifies the function in the cache, and `tile_bytes` is the memory that one tile takes. With
    several `threads`, each computes a tile at a time. A user's function may not be safe to call that way.
    """

    def __init__(
        self, pairwise: Pairwise, key: Mapping[str, Any], tile: int, tile_bytes: int = 0, threads: int = 1
    ) -> None:
        self._key, self._tile, self._tile_bytes, self._threads = key, tile, tile_bytes, threads
        self._compiled: Pairwise = functools.partial(_matrix_between, pairwise)
        self._has_run = False

    def check(self, x: np.ndarray) -> list[str]:
        return []

    def working_bytes(self, examples: int) -> int:
        return self._tile_bytes * max(self._threads, len(float64_devices()))

    def cache_bytes(self, m: int, test_size: int) -> int:
        return 8 * m * ((m + _STRIP_ROWS) // 2 + test_size)

    def gram(self, x: np.ndarray, x_test: np.ndarray, workspace: Workspace) -> Gram:
        m, examples, test_examples = len(x), cache.example_digests(x), cache.example_digests(x_test)

        def strips(part: str, digests: np.ndarray, compute: Any, is_current: Any) -> Iterator[cache.Strip]:
            key = {**self._key, "part": part}
            return cache.strips(workspace.cache, key, digests, _STRIP_ROWS, compute, is_current)

        def lower(rows: slice) -> np.ndarray:
            return self._block(x[rows], x[: rows.stop], diagonal_at=rows.start)

        def is_lower(rows: slice, stored: np.ndarray) -> bool:
            has_diagonal = self._gives_variances(x[rows], stored[:, rows.start :].diagonal())
            return has_diagonal and self._gives(x[rows], x[: rows.start + 1], stored)

        def cross(rows: slice) -> np.ndarray:
            return self._block(x[rows], x_test)

        def is_cross(rows: slice, stored: np.ndarray) -> bool:
            return self._gives(x[rows], x_test, stored)

        def variances(rows: slice) -> np.ndarray:
            return self._variances(x_test[rows])

        def are_variances(rows: slice, stored: np.ndarray) -> bool:
            return self._gives_variances(x_test[rows], stored)

        train = Symmetric(m)
        gram = Gram(train, np.empty((m, len(x_test))), np.empty(len(x_test)))
        pairs, shown = m * (m + 1) // 2 + gram.cross.size, workspace.shows_progress
        with progress_bar(label="kernel", shown=shown, total=pairs, unit_scale=True) as bar:
            for rows, values in strips("lower", examples, lower, is_lower):
                train.set_rows(rows.start, values)
                bar.update(len(values) * (rows.start + rows.stop + 1) // 2)
            if len(x_test):
                against = f"against {cache.short_hash(test_examples.tobytes())}"
                for rows, values in strips(against, examples, cross, is_cross):
                    gram.cross[rows] = values
                    bar.update(values.size)
                for rows, values in strips("variances", test_examples, variances, are_variances):
                    gram.test_variance[rows] = values
        train.mirror()
        return gram

    def across(self, x: np.ndarray, new: np.ndarray, workspace: Workspace) -> tuple[np.ndarray, np.ndarray]:
        return self._block(x, new), self._variances(new)

    def _variances(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([np.diag(self._block(x[part], x[part])) for part in blocks(len(x), self._tile)])

    def _gives(self, rows: np.ndarray, columns: np.ndarray, stored: np.ndarray) -> bool:
        """Says whether stored values are this kernel's. They are, unless a subclass cannot trust its key."""
        return True

    def _gives_variances(self, examples: np.ndarray, stored: np.ndarray) -> bool:
        return True

    def _block(self, rows: np.ndarray, columns: np.ndarray, diagonal_at: int | None = None) -> np.ndarray:
        """Computes the matrix between two sets of examples, in tiles.

        If the first row's example is the column `diagonal_at`, the tiles above that diagonal are left at 0.
        """
        size, devices = self._tile, float64_devices()
        block = np.zeros((len(rows), len(columns)))
        corners = [
            (top, left)
            for top in range(0, len(rows), size)
            for left in range(0, len(columns), size)
            if diagonal_at is None or left < diagonal_at + top + size
        ]

        def side(x: np.ndarray, start: int) -> np.ndarray:
            return padded(x[start : start + size], size).astype(np.float64)

        def start(corner: tuple[int, int], device: Any) -> tuple[np.ndarray, Any]:
            top, left = corner
            with jax.enable_x64(True):  # It holds in one thread only.
                tile = self._start_tile(side(rows, top), side(columns, left), device)
            return block[top : top + size, left : left + size], tile

        def collect(target: np.ndarray, tile: Any) -> None:
            target[:] = np.asarray(tile)[: target.shape[0], : target.shape[1]]

        jobs = zip(corners, itertools.cycle(devices))
        if self._threads > 1:
            if not self._has_run:  # Threads that started together might each compile the tile.
                for job in itertools.islice(jobs, len(devices)):
                    collect(*start(*job))
                self._has_run = True
            with ThreadPoolExecutor(self._threads) as threads:
                list(threads.map(lambda job: collect(*start(*job)), jobs))
            return block
        in_flight: collections.deque[tuple[np.ndarray, Any]] = collections.deque()
        for job in jobs:
            in_flight.append(start(*job))
            if len(in_flight) > 2 * len(devices):
                collect(*in_flight.popleft())
        while in_flight:
            collect(*in_flight.popleft())
        return block

    def _start_tile(self, rows: np.ndarray, columns: np.ndarray, device: Any) -> Any:
        return self._compiled(*jax.device_put((rows, columns), device))


@compiled(static=1, wide_vectors=True)
def _matrix_between(pairwise: Pairwise, rows: jax.Array, columns: jax.Array) -> jax.Array:
    return pairwise(rows, columns)


def pairwise_of(kernel_fn: Callable[..., Any], kind: str) -> Pairwise:
    """Turns a neural-tangents `kernel_fn` into a function of two batches."""
    return functools.partial(kernel_fn, get=kind)
