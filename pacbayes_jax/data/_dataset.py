"""What every reader returns."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from pacbayes_jax.data._pictures.decoding import Pictures


@dataclass(frozen=True)
class Table:
    """Raw rows, not yet scaled or encoded. Both arrays are rows x columns; a missing number is NaN."""

    numbers: np.ndarray
    categories: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Table":
        return Table(self.numbers[rows], self.categories[rows])


@dataclass(frozen=True)
class Cells:
    """A file's rows as text, before any column has a type. The fields after `source` are hints for that."""

    texts: np.ndarray
    names: tuple[str, ...]
    lines: np.ndarray
    source: str
    unit: str = "Line"
    categorical: frozenset[str] = frozenset()
    decimal: str = ""
    favours_commas: bool = False
    is_frame: bool = False  # Whether they came from Python, where a message must name other cures.

    def __getitem__(self, rows: np.ndarray | slice) -> "Cells":
        return replace(self, texts=self.texts[rows], lines=self.lines[rows])

    def with_columns(self, columns: Iterable[int], **hints: Any) -> "Cells":
        kept = list(columns)
        texts = self.texts if kept == list(range(len(self.names))) else self.texts[:, kept]
        return replace(self, texts=texts, names=tuple(self.names[index] for index in kept), **hints)

    def place(self, row: int | np.integer, column: int) -> str:
        return f"{self.unit} {self.lines[row]} of {self.source}, column {self.names[column]!r}"


Content = TypeVar("Content", bound=np.ndarray | Table | Cells | Pictures)


class Labelled(NamedTuple, Generic[Content]):
    """Examples and their class numbers. `x` is a table, pictures, uint8 pixels, or an array ready for use."""

    x: Content
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.x[rows], self.y[rows])


class Grouping(NamedTuple):
    """Each row's group number, the column that gave them, and what to warn of."""

    numbers: np.ndarray | None = None
    column: str = ""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    """Examples in their original order. `classes` counts the listed classes, which need not all occur."""

    train: Labelled
    test: Labelled | None
    classes: int
    notes: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()  # Empty where a class is known by its number.
    roles: dict[str, str] = field(
        default_factory=dict
    )  # Of a file's columns: input, label, group or ignored.
    is_users: bool = False
    labels_are_text: bool = False  # Whether they came as an array of text, even if it spells numbers.
    names: list[str] | None = None  # The column names of a DataFrame.
    groups: np.ndarray | None = None  # Of each training row, numbered from 0 in the order of first rows.
    group_column: str = ""
    repeated: frozenset[str] = frozenset()  # The columns that the notes call repeated identifiers.
    encoded_for_gaps: bool = False  # Whether nothing but its missing values made a DataFrame a table.

    def grouped(self, grouping: Grouping) -> "Dataset":
        notes = (*self.notes, *grouping.notes)
        return replace(self, groups=grouping.numbers, group_column=grouping.column, notes=notes)

    def fingerprint(self) -> str:
        """Hashes the examples themselves, however their files were packed."""
        digest = hashlib.sha256(f"{self.classes} classes".encode())
        if self.is_users:
            digest.update(json.dumps(self.class_names).encode())
        for x, y in filter(None, (self.train, self.test)):
            arrays: tuple[np.ndarray, ...] = (x.numbers, x.categories) if isinstance(x, Table) else (x,)
            if isinstance(x, Pictures):
                arrays = (x.digests,)
            if isinstance(x, Cells):
                arrays = ()
                for column in x.texts.T:
                    digest.update(json.dumps(column.tolist()).encode())
            for array in (*arrays, y):
                digest.update(f"{array.dtype.str}{array.shape}".encode())
                digest.update(array.tobytes())
        if self.groups is not None:
            digest.update(b"groups" + self.groups.astype("<i4").tobytes())
        return f"sha256:{digest.hexdigest()}"
