"""A user's kernel function: how large its tiles may be, what is checked, and how the cache knows it."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.tracing import Traced
from pacbayes_jax.gp._kernels.analytic import AnalyticKernel, Pairwise

_TILE_BYTES = 2**28
_ROUNDING = 1e-5  # Allows for a function that works in float32.
_SPOT_COLUMNS = 16


def users_kernel(pairwise: Pairwise, key: Mapping[str, Any], shape: tuple[int, ...]) -> AnalyticKernel:
    """Wraps the function. If JAX can trace it, its operations key the cache and size its tiles."""
    tile = 16 if len(shape) > 1 else 256
    try:
        while True:
            with jax.enable_x64(True):
                trace = Traced(pairwise, *[jax.ShapeDtypeStruct((tile, *shape), np.float64)] * 2)
            needed = trace.peak_bytes()
            if needed <= _TILE_BYTES or tile == 2:  # A tile of 1 would hide a statistic of the batch.
                break
            tile //= 2
    except Exception:  # It may be written in NumPy. If not, it raises again when it is called.
        return _Opaque(pairwise, key, tile)
    if trace.calls_python:
        return _Opaque(pairwise, key, tile)
    return _UsersKernel(trace, {**key, "operations": trace.digest}, tile, needed)


class _UsersKernel(AnalyticKernel):
    def check(self, x: np.ndarray) -> list[str]:
        mixed = x[: self._tile]
        square = self._block(mixed, mixed)
        if not np.isfinite(square).all():
            return []  # The checks of the whole matrix name the rows.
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
        return []

    def _start_tile(self, rows: np.ndarray, columns: np.ndarray, device: Any) -> Any:
        try:
            tile = self._evaluate(rows, columns, device)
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

    def _evaluate(self, rows: np.ndarray, columns: np.ndarray, device: Any) -> Any:
        return super()._start_tile(rows, columns, device)


class _Opaque(_UsersKernel):
    """A function that JAX cannot trace. No key identifies it, so stored rows are spot-checked before use."""

    def __init__(self, pairwise: Pairwise, key: Mapping[str, Any], tile: int) -> None:
        super().__init__(pairwise, {**key, "operations": None}, tile)
        self._pairwise = pairwise

    def _evaluate(self, rows: np.ndarray, columns: np.ndarray, device: Any) -> Any:
        with jax.default_device(device):
            return self._pairwise(rows, columns)

    def _gives(self, rows: np.ndarray, columns: np.ndarray, stored: np.ndarray) -> bool:
        chosen = np.random.default_rng().permutation(len(columns))[:_SPOT_COLUMNS]
        return _are_same(self._unpadded(rows, columns[chosen]), stored[:, chosen])

    def _gives_variances(self, examples: np.ndarray, stored: np.ndarray) -> bool:
        groups = np.split(examples, range(_SPOT_COLUMNS, len(examples), _SPOT_COLUMNS))
        return _are_same(np.concatenate([np.diag(self._unpadded(each, each)) for each in groups]), stored)

    def _unpadded(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        try:
            with jax.enable_x64(True):
                parts = np.split(rows.astype(np.float64), range(self._tile, len(rows), self._tile))
                return np.concatenate([self._pairwise(part, columns.astype(np.float64)) for part in parts])
        except Exception:  # It may take square tiles only.
            return self._block(rows, columns)


def _are_same(fresh: np.ndarray, stored: np.ndarray) -> bool:
    return np.allclose(fresh, stored, rtol=1e-9, atol=0)
