"""A symmetric matrix that keeps one triangle, in square tiles, and views of some of its examples."""

from collections.abc import Iterator
from typing import Any

import numpy as np

# Large enough for BLAS to run at full speed, and small enough that no call lasts. OpenBLAS crashes at
# orders near 20,000, and SciPy holds the interpreter's lock throughout a call.
TILE = 1152


def blocks(size: int, step: int = 128) -> Iterator[slice]:
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def spans(size: int) -> list[slice]:
    """Returns the rows of each tile, which are also the columns of each."""
    return list(blocks(size, TILE))


def places(size: int) -> list[tuple[int, int, slice, slice]]:
    """Returns the two indices, the rows and the columns of each tile on or below the diagonal, row by row."""
    cuts = spans(size)
    return [(i, j, rows, cuts[j]) for i, rows in enumerate(cuts) for j in range(i + 1)]


def triangle_size(m: int) -> int:
    """Counts the numbers in the tiles on and below the diagonal."""
    return (m * m + m // TILE * TILE**2 + (m % TILE) ** 2) // 2


class Symmetric:
    """Is read like an array, by a pair of slices. What is read may be a view, so it must not be changed.

    `tiles[i][j]`, for j <= i, holds the rows `spans[i]` and the columns `spans[j]`, in Fortran's order.
    """

    def __init__(self, size: int) -> None:
        self.shape, self._step, self.spans = (size, size), TILE, spans(size)
        sides = [span.stop - span.start for span in self.spans]
        self.tiles = [
            [np.zeros((height, width), order="F") for width in sides[: i + 1]]
            for i, height in enumerate(sides)
        ]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:, :], dtype)

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        rows, columns = (list(self._cut(each)) for each in index)
        parts = [
            [
                self.tiles[i][j][down, across] if j <= i else self.tiles[j][i].T[down, across]
                for j, across in columns
            ]
            for i, down in rows
        ]
        return parts[0][0] if len(rows) == len(columns) == 1 else np.block(parts)

    def diagonal(self) -> np.ndarray:
        return np.concatenate([row[-1].diagonal() for row in self.tiles])

    def take(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Copies any rows and columns. In ascending order, those of one tile stand together."""
        orders = np.argsort(rows), np.argsort(columns)
        taken, of_columns = np.empty((len(rows), len(columns)), order="F"), self._by_tile(columns[orders[1]])
        for i, down, within_i in self._by_tile(rows[orders[0]]):
            for j, across, within_j in of_columns:
                tile = self.tiles[i][j] if j <= i else self.tiles[j][i].T
                taken[down, across] = tile[np.ix_(within_i, within_j)]
        for axis, order in enumerate(orders):
            if np.any(np.diff(order) < 0):
                taken = taken.T.take(np.argsort(order), axis=1 - axis).T
        return taken

    def set_rows(self, start: int, values: np.ndarray) -> None:
        """Stores the rows from `start` on, as far as the diagonal. Call `mirror` after the last of them."""
        stop = start + len(values)
        for i, down in self._cut(slice(start, stop)):
            first = self.spans[i].start + down.start - start
            rows = values[first : first + down.stop - down.start, :stop]
            for tile, span in zip(self.tiles[i], self.spans, strict=False):
                tile[down, : rows[:, span].shape[1]] = rows[:, span]

    def mirror(self) -> None:
        """Completes each tile on the diagonal from its lower triangle."""
        for *_, tile in self.tiles:
            np.copyto(tile.T, tile.copy(order="F"), where=np.tri(len(tile), k=-1, dtype=bool))

    def _by_tile(self, ascending: np.ndarray) -> list[tuple[int, slice, np.ndarray]]:
        """Returns each tile that some indices meet, which of them do, and where within that tile."""
        edges = np.searchsorted(ascending, [*(span.start for span in self.spans), len(self)])
        parts = enumerate(map(slice, edges, edges[1:]))
        return [(i, part, ascending[part] - i * self._step) for i, part in parts if part.start < part.stop]

    def _cut(self, part: slice) -> Iterator[tuple[int, slice]]:
        """Yields each tile that a range meets, and where it does so within that tile."""
        start, stop, _ = part.indices(len(self))
        for index in range(start // self._step, -(-stop // self._step)):
            first = index * self._step
            yield index, slice(max(start - first, 0), min(stop - first, self._step))


class Selection:
    """Some examples of a symmetric matrix, in any order. It is read as `Symmetric` is, and stores nothing."""

    def __init__(self, matrix: "Matrix", rows: np.ndarray) -> None:
        self._matrix: np.ndarray | Symmetric = matrix._matrix if isinstance(matrix, Selection) else matrix
        self._rows: np.ndarray = matrix._rows[rows] if isinstance(matrix, Selection) else rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        matrix, rows, columns = self._matrix, self._rows[index[0]], self._rows[index[1]]
        if isinstance(matrix, Symmetric):
            return matrix.take(rows, columns)
        # A user's matrix may be symmetric only up to rounding, so its lower triangle stands for both.
        return matrix[np.maximum.outer(rows, columns), np.minimum.outer(rows, columns)]

    def diagonal(self) -> np.ndarray:
        return self._matrix.diagonal()[self._rows]


Matrix = np.ndarray | Symmetric | Selection


def selected(matrix: Matrix, rows: np.ndarray) -> Matrix:
    return matrix if np.array_equal(rows, np.arange(len(matrix))) else Selection(matrix, rows)
