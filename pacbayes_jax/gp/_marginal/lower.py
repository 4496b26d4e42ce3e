"""Cholesky's factorisation and what follows from it, in place and one tile at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pacbayes_jax.gp import _tiles
from pacbayes_jax.gp._marginal.operations import Operations, Tile


class Lower:
    """A lower triangular matrix L, or the lower triangle of a symmetric one.

    `tiles[i][j]`, for j <= i, holds the rows `spans[i]` and the columns `spans[j]`.
    """

    def __init__(self, size: int, operations: Operations) -> None:
        self.spans, self._places, self._ops = _tiles.spans(size), _tiles.places(size), operations
        self.tiles: list[list[Tile]] = [[None] * (i + 1) for i in range(len(self.spans))]

    def fill(self, matrix: Any, scale: np.ndarray, diagonal: np.ndarray) -> None:
        """Becomes scale[i] matrix[i, j] scale[j] below the diagonal, and `diagonal` on it."""
        for i, j, rows, columns in self._places:
            self.tiles[i][j] = self._ops.scaled(matrix[rows, columns], scale[rows], scale[columns])
        self._set_diagonal(diagonal)

    def factorise(self) -> int:
        """Becomes its Cholesky factor. Returns the order of the first leading block that has none, or 0."""
        ops, tiles = self._ops, self.tiles
        for i, row in enumerate(tiles):
            for j in range(i):
                for k in range(j):
                    row[j] = ops.minus_product(row[j], row[k], tiles[j][k], False, True)
                row[j] = ops.solve_tile(row[j], tiles[j][j], True)
                row[i] = ops.minus_square(row[i], row[j], False)
            row[i], failed_at = ops.cholesky(row[i])
            if failed_at:
                return self.spans[i].start + failed_at
        return 0

    def invert(self) -> None:
        """Becomes X, the inverse of L: L[i, i] X[i, j] = -sum(L[i, k] X[k, j] for j <= k < i)."""
        ops, tiles = self._ops, self.tiles
        for i, row in enumerate(tiles):
            for j in range(i):
                row[j] = ops.negative_product(row[j], tiles[j][j], True, False)
                for k in range(j + 1, i):
                    row[j] = ops.minus_product(row[j], row[k], tiles[k][j], False, False)
                # Multiplying by the inverse would be faster than solving, but is not stable.
                row[j] = ops.solve_tile(row[j], row[i], False)
            row[i] = ops.inverse(row[i])

    def negate_square(self, diagonal: np.ndarray) -> None:
        """Becomes -L' L below the diagonal, and `diagonal` on it."""
        ops, tiles = self._ops, self.tiles
        for i, row in enumerate(tiles):
            for j in range(i):
                row[j] = ops.negative_product(row[j], row[i], False, True)
                for later in tiles[i + 1 :]:
                    row[j] = ops.minus_product(row[j], later[i], later[j], True, False)
            row[i] = ops.negative_square(row[i])
            for later in tiles[i + 1 :]:
                row[i] = ops.minus_square(row[i], later[i], True)
        self._set_diagonal(diagonal)

    def diagonal(self) -> np.ndarray:
        return np.concatenate([self._ops.diagonal(row[-1]) for row in self.tiles])

    def off_diagonal_squares(self, axis: int) -> np.ndarray:
        sums = np.zeros(self.spans[-1].stop)
        for i, j, rows, columns in self._places:
            sums[rows if axis else columns] += self._ops.squares(self.tiles[i][j], axis, i == j)
        return sums

    def times(self, vector: np.ndarray, flip: bool = False) -> np.ndarray:
        """Returns L v, or L' v if `flip`."""
        result = np.zeros(len(vector))
        for i, j, rows, columns in self._places:
            source, target = (rows, columns) if flip else (columns, rows)
            result[target] += self._ops.times(vector[source], self.tiles[i][j], flip)
        return result

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Returns the inverse of L L', times the vector."""
        result = vector.copy()
        for flip in (False, True):
            for i, j, rows, columns in reversed(self._places) if flip else self._places:
                source, target = (rows, columns) if flip else (columns, rows)
                if i == j:
                    result[target] = self._ops.solve(result[source], self.tiles[i][j], flip)
                else:
                    result[target] -= self._ops.times(result[source], self.tiles[i][j], flip)
        return result

    def solve_columns(self, columns: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Returns the inverse of L times (scale * column) on the host, for each of a few columns."""
        ops, ones, solved = self._ops, np.ones(columns.shape[1]), list[Tile]()
        for rows, (*row, triangle) in zip(self.spans, self.tiles, strict=True):
            part = ops.scaled(columns[rows], scale[rows], ones)
            for tile, earlier in zip(row, solved, strict=True):
                part = ops.minus_product(part, tile, earlier, False, False)
            solved.append(ops.solve_tile(part, triangle, False))
        return np.concatenate(solved)

    def squared_lengths(self, columns: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Returns the squared length of L (scale * column), for each of a few columns."""
        parts = self._negative_products(columns, scale)
        return sum((self._ops.squares(part, 0, False) for part in parts), np.zeros(columns.shape[1]))

    def times_columns(self, columns: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Returns L (scale * column) on the host, for each of a few columns."""
        return np.asfortranarray(-np.concatenate(list(self._negative_products(columns, scale))[::-1]))

    def _negative_products(self, columns: np.ndarray, scale: np.ndarray) -> Iterator[Tile]:
        """Yields the tiles of -L (scale * columns), from the last to the first."""
        ops, ones = self._ops, np.ones(columns.shape[1])
        parts = [ops.scaled(columns[rows], scale[rows], ones) for rows in self.spans]
        for *row, triangle in reversed(self.tiles):
            result = ops.negative_product(parts.pop(), triangle, False, False)
            for tile, part in zip(row, parts, strict=True):
                result = ops.minus_product(result, tile, part, False, False)
            yield result

    def strips(self, height: int) -> Iterator[tuple[slice, list[tuple[slice, np.ndarray]], np.ndarray]]:
        """Yields a few rows at a time, on the host.

        Each item holds their range, the pieces to their left with each piece's columns, and their own square.
        """
        for span, row in zip(self.spans, self.tiles, strict=True):
            *tiles, triangle = map(np.asarray, row)
            for own in _tiles.blocks(len(triangle), height):
                rows = slice(span.start + own.start, span.start + own.stop)
                pieces = [(columns, tile[own]) for columns, tile in zip(self.spans, tiles, strict=False)]
                pieces.append((slice(span.start, rows.start), triangle[own, : own.start]))
                yield rows, pieces, np.ascontiguousarray(triangle[own, own])

    def _set_diagonal(self, diagonal: np.ndarray) -> None:
        for span, row in zip(self.spans, self.tiles, strict=True):
            row[-1] = self._ops.triangle(row[-1], diagonal[span])
