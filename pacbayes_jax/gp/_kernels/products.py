"""Sums the products of a sampled kernel's features in float64, on a GPU if one has room for the sums."""

import itertools

import numpy as np

from pacbayes_jax.gp._marginal.operations import Tile, operations_for
from pacbayes_jax.gp._tiles import Symmetric, blocks, places, spans

_FEATURES_AT_ONCE = 512


class Products:
    """Between the examples and the test examples and, if it `is_whole`, among the examples themselves.

    The operations on tiles subtract, so the tiles hold the sums' negatives until the end.
    """

    def __init__(self, m: int, test_size: int, is_whole: bool) -> None:
        self._ops, self._shape = operations_for(m, test_size + _FEATURES_AT_ONCE), (m, test_size)
        self._train = Symmetric(m if is_whole else 0)
        self._cross: dict[tuple[int, int], Tile] = {
            (i, j): np.zeros((rows.stop - rows.start, columns.stop - columns.start), order="F")
            for (i, rows), (j, columns) in itertools.product(*map(enumerate, map(spans, self._shape)))
        }

    def add(self, own: np.ndarray, test: np.ndarray) -> None:
        ops, tiles = self._ops, self._train.tiles
        for part in blocks(own.shape[1], _FEATURES_AT_ONCE):
            of_own, of_test = self._in_tiles(own[:, part]), self._in_tiles(test[:, part])
            for i, j, *_ in places(len(self._train)):
                if i == j:
                    tiles[i][j] = ops.minus_square(tiles[i][j], of_own[i], False)
                else:
                    tiles[i][j] = ops.minus_product(tiles[i][j], of_own[i], of_own[j], False, True)
            for (i, j), tile in self._cross.items():
                self._cross[i, j] = ops.minus_product(tile, of_own[i], of_test[j], False, True)

    def sums(self) -> tuple[Symmetric, np.ndarray]:
        """Brings the sums to the host. Nothing can be added afterwards."""
        train, cross, (rows, columns) = self._train, np.empty(self._shape), map(spans, self._shape)
        for i, j, *_ in places(len(train)):
            train.tiles[i][j] = np.negative(np.asarray(train.tiles[i][j]), order="F")
        train.mirror()
        for i, j in list(self._cross):
            cross[rows[i], columns[j]] = -np.asarray(self._cross.pop((i, j)))
        return train, cross

    def _in_tiles(self, features: np.ndarray) -> list[Tile]:
        parts = [features[rows] for rows in spans(len(features))]
        return [self._ops.scaled(part, np.ones(len(part)), np.ones(part.shape[1])) for part in parts]
