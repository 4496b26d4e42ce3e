"""What every reader returns."""

import hashlib
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np


@dataclass(frozen=True)
class Table:
    """Raw rows, not yet scaled or encoded. Both arrays are rows x columns; a missing number is NaN."""

    numbers: np.ndarray
    categories: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Table":
        return Table(self.numbers[rows], self.categories[rows])


Inputs = TypeVar("Inputs", bound=np.ndarray | Table)


class Labelled(NamedTuple, Generic[Inputs]):
    """A table, or images (examples x height x width x channels) as uint8 or as float32 ready for use."""

    x: Inputs
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.x[rows], self.y[rows])


@dataclass(frozen=True)
class Dataset:
    """Examples in their original order. `classes` is known in advance, never counted from the labels."""

    train: Labelled
    test: Labelled | None
    classes: int
    notes: tuple[str, ...] = ()

    def fingerprint(self) -> str:
        """A hash of the examples themselves, however their files were packed."""
        digest = hashlib.sha256(f"{self.classes} classes".encode())
        for x, y in filter(None, (self.train, self.test)):
            for array in (x.numbers, x.categories, y) if isinstance(x, Table) else (x, y):
                digest.update(f"{array.dtype.str}{array.shape}".encode())
                digest.update(array.tobytes())
        return f"sha256:{digest.hexdigest()}"
