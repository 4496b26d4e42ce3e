"""Arithmetic on single tiles in float64: by BLAS on the host, or by JAX on a device.

An operation may overwrite its first argument, so only its result may be used afterwards. A triangle is a
square tile with zeros above its diagonal.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.linalg import blas, lapack

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax.gp import _tiles

Tile = Any  # NumPy's array in Fortran's order on the host, and JAX's on a device.

_SPARE_DEVICE_BYTES = 2**30  # For test columns, and the libraries' own work.


class Host:
    """All products go to SciPy's BLAS, since its threads and those of NumPy's would wait for each other."""

    def scaled(self, values: np.ndarray, left: np.ndarray, right: np.ndarray) -> Tile:
        """Returns a new tile of left[i] values[i, j] right[j], and leaves `values` alone."""
        tile = np.multiply(values, left[:, None], order="F")
        tile *= right
        return tile

    def triangle(self, tile: Tile, diagonal: np.ndarray) -> Tile:
        """Returns what lies below the tile's diagonal, with another diagonal."""
        np.copyto(tile.T, 0, where=np.tri(len(tile), dtype=bool))
        np.fill_diagonal(tile, diagonal)
        return tile

    def cholesky(self, triangle: Tile) -> tuple[Tile, int]:
        """Returns the factor, and the order of the first leading block that has none, or else 0."""
        return lapack.dpotrf(triangle, lower=True, overwrite_a=True, clean=False)

    def inverse(self, triangle: Tile) -> Tile:
        return lapack.dtrtri(triangle, lower=True, overwrite_c=True)[0]

    def negative_square(self, triangle: Tile) -> Tile:
        """Returns the lower triangle of -T' T."""
        square = lapack.dlauum(triangle, lower=True, overwrite_c=True)[0]
        return np.negative(square, out=square)

    def minus_square(self, triangle: Tile, a: Tile, flip: bool) -> Tile:
        """Subtracts the lower triangle of A A', or of A' A if `flip`."""
        return blas.dsyrk(-1.0, a, 1.0, triangle, trans=flip, lower=True, overwrite_c=True)

    def minus_product(self, tile: Tile, a: Tile, b: Tile, flip_a: bool, flip_b: bool) -> Tile:
        """Subtracts A B, where each is transposed if it is flipped."""
        return blas.dgemm(-1.0, a, b, 1.0, tile, trans_a=flip_a, trans_b=flip_b, overwrite_c=True)

    def negative_product(self, tile: Tile, triangle: Tile, on_right: bool, flip: bool) -> Tile:
        """Multiplies by -T, or by -T' if `flip`."""
        return blas.dtrmm(-1.0, triangle, tile, side=on_right, lower=True, trans_a=flip, overwrite_b=True)

    def solve_tile(self, tile: Tile, triangle: Tile, on_right: bool) -> Tile:
        """Multiplies by the inverse of T on the left, or by that of T' on the right."""
        return blas.dtrsm(1.0, triangle, tile, side=on_right, lower=True, trans_a=on_right, overwrite_b=True)

    def times(self, vector: np.ndarray, tile: Tile, flip: bool) -> np.ndarray:
        """Returns A v, or A' v if `flip`."""
        return blas.dgemv(1.0, tile, vector, trans=flip)

    def solve(self, vector: np.ndarray, triangle: Tile, flip: bool) -> np.ndarray:
        """Returns the inverse of T, or of T' if `flip`, times the vector."""
        return blas.dtrsv(triangle, vector, lower=True, trans=flip)

    def squares(self, tile: Tile, axis: int, is_triangle: bool) -> np.ndarray:
        """Sums the squares along an axis, without a triangle's diagonal. It leaves the tile alone."""
        if is_triangle:
            tile = tile.copy(order="F")  # Several times faster than `np.tril`, which works in C's order.
            np.fill_diagonal(tile, 0)
        return np.einsum("ij,ij->i" if axis else "ij,ij->j", tile, tile)

    def diagonal(self, triangle: Tile) -> np.ndarray:
        return triangle.diagonal()


def _flipped(tile: jax.Array, flip: bool) -> jax.Array:
    return tile.T if flip else tile


def _solved(triangle: jax.Array, tile: jax.Array, on_left: bool, flip: bool) -> jax.Array:
    return lax.linalg.triangular_solve(triangle, tile, left_side=on_left, lower=True, transpose_a=flip)


# The methods of `Host` in JAX. Arrays come first, and the other arguments are static.
FORMULAS: dict[str, Callable[..., jax.Array]] = {
    "scaled": lambda values, left, right: values * left[:, None] * right[None],
    "triangle": lambda tile, diagonal: jnp.tril(tile, -1) + jnp.diag(diagonal),
    "cholesky": lambda triangle: lax.linalg.cholesky(triangle, symmetrize_input=False),
    "inverse": lambda triangle: jnp.tril(_solved(triangle, jnp.eye(len(triangle)), True, False)),
    "negative_square": lambda triangle: -jnp.tril(triangle.T @ triangle),
    "minus_square": lambda triangle, a, flip: triangle - jnp.tril(a.T @ a if flip else a @ a.T),
    "minus_product": lambda tile, a, b, flip_a, flip_b: tile - _flipped(a, flip_a) @ _flipped(b, flip_b),
    "negative_product": lambda tile, triangle, on_right, flip: (
        -(tile @ _flipped(triangle, flip) if on_right else _flipped(triangle, flip) @ tile)
    ),
    "solve_tile": lambda tile, triangle, on_right: _solved(triangle, tile, not on_right, on_right),
    "times": lambda vector, tile, flip: _flipped(tile, flip) @ vector,
    "solve": lambda vector, triangle, flip: _solved(triangle, vector[:, None], True, flip)[:, 0],
    "squares": lambda tile, axis, is_triangle: ((jnp.tril(tile, -1) if is_triangle else tile) ** 2).sum(axis),
    "diagonal": jnp.diagonal,
}


@compiled(static=2)
def _formula(name: str, options: tuple[int, ...], *arrays: jax.Array) -> jax.Array:
    return FORMULAS[name](*arrays, *options)


class Device:
    """Has the methods of `Host`. Tiles stay on the device, and vectors come back to the host."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in FORMULAS:
            raise AttributeError(name)
        return functools.partial(self._run, name)

    def cholesky(self, triangle: Tile) -> tuple[Tile, int]:
        factor = self._run("cholesky", triangle)
        if np.isfinite(self._run("diagonal", factor)).all():
            return factor, 0
        return Host().cholesky(np.array(triangle, order="F"))  # JAX does not say where it failed.

    def _run(self, name: str, *arguments: Any) -> Any:
        options = tuple(each for each in arguments if isinstance(each, int))
        with jax.enable_x64(True), jax.default_device(self._device), jax.default_matmul_precision("highest"):
            result = _formula(name, options, *arguments[: len(arguments) - len(options)])
        return np.asarray(result) if result.ndim == 1 else result


Operations = Host | Device


def operations_for(m: int, columns: int = 0) -> Operations:
    """Chooses a GPU if it has room for the triangle and some columns, and the work repays compiling."""
    if m <= 2 * _tiles.TILE or (device := jax.local_devices()[0]).platform != "gpu":
        return Host()
    memory = device.memory_stats() or {}
    free = memory.get("bytes_limit", 0) - memory.get("bytes_in_use", 0)
    # The allocator rounds sizes up, and leaves gaps.
    needed = 10 * (_tiles.triangle_size(m) + m * columns) + _SPARE_DEVICE_BYTES
    return Device(device) if needed <= free else Host()
