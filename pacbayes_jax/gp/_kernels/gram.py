"""What every kind of kernel is asked for, and what it returns."""

from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from pacbayes_jax.gp._tiles import Symmetric


class Workspace(NamedTuple):
    cache: Path | None = None
    shows_progress: bool = False


class Gram(NamedTuple):
    """A kernel's values on the examples, in float64. Only a sampled kernel has the last two fields."""

    train: Symmetric | np.ndarray  # m x m. Only a user's own matrix is whole.
    cross: np.ndarray  # m x test examples
    test_variance: np.ndarray
    draws: int | None = None
    sampling_error: float | None = None


class Kernel(Protocol):
    def check(self, x: np.ndarray) -> list[str]:
        """Refuses whatever can be refused without computing the matrix, and returns what must be assumed."""

    def working_bytes(self, examples: int) -> int:
        """Estimates what `gram` needs beside its result, for so many training and test examples."""

    def gram(self, x: np.ndarray, x_test: np.ndarray, workspace: Workspace) -> Gram: ...

    def across(self, x: np.ndarray, new: np.ndarray, workspace: Workspace) -> tuple[np.ndarray, np.ndarray]:
        """Returns the matrix between `x` and `new`, and the variances of `new`, which is never cached."""

    def cache_bytes(self, m: int, test_size: int) -> int: ...


def padded(x: np.ndarray, size: int) -> np.ndarray:
    """Pads to `size` by repeating the last example, since zeros may be outside a kernel's domain."""
    return x if len(x) == size else x[np.minimum(np.arange(size), len(x) - 1)]
