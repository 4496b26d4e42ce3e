"""What every kind of kernel is asked for, and what it returns."""

from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np


class Workspace(NamedTuple):
    cache: Path | None = None
    shows_progress: bool = False


class Gram(NamedTuple):
    """A kernel's values on the examples, in float64. Only a sampled kernel has the last two fields."""

    train: np.ndarray  # m x m
    cross: np.ndarray  # m x test examples
    test_variance: np.ndarray
    draws: int | None = None
    sampling_error: float | None = None


class Kernel(Protocol):
    def check(self, x: np.ndarray) -> list[str]:
        """Refuses whatever can be refused without computing the matrix, and returns what must be assumed."""

    def working_bytes(self) -> int: ...

    def gram(self, x: np.ndarray, x_test: np.ndarray, workspace: Workspace) -> Gram: ...

    def cache_bytes(self, m: int, test_size: int) -> int: ...


def padded(x: np.ndarray, size: int) -> np.ndarray:
    """Pads to `size` by repeating the last example, since zeros may be outside a kernel's domain."""
    return x if len(x) == size else x[np.minimum(np.arange(size), len(x) - 1)]


def mirror_lower(matrix: np.ndarray, block: int = 256) -> None:
    """Copies the lower triangle to the upper, without a second matrix."""
    for start in range(0, len(matrix), block):
        rows = slice(start, start + block)
        matrix[:start, rows] = matrix[rows, :start].T
        matrix[rows, rows] = np.tril(matrix[rows, rows]) + np.tril(matrix[rows, rows], -1).T
