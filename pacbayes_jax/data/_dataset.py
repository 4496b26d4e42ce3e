"""What every reader returns."""

import enum
import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from pacbayes_jax._base.errors import InputError

if TYPE_CHECKING:
    from pacbayes_jax.data._packing import Packing
    from pacbayes_jax.data._tables.cells import Cells

FEWEST_ROWS = 50
UNNAMED = "groups"  # What data.group holds when the groups came from Python, one for each row.


class Targets(enum.Enum):
    """How the label is read: as a class, as one quantity, or as any array of numbers."""

    CLASSES = enum.auto()
    QUANTITIES = enum.auto()
    ARRAYS = enum.auto()


@dataclass(frozen=True)
class Table:
    """Raw rows, not yet scaled or encoded. Both arrays are rows x columns; a missing number is NaN."""

    numbers: np.ndarray
    categories: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Table":
        return Table(self.numbers[rows], self.categories[rows])


@dataclass(frozen=True)
class Pictures:
    """`sources` says how to decode each picture, and `digests` holds the 32 bytes of its hash in a row."""

    sources: np.ndarray
    digests: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Pictures":
        return Pictures(self.sources[rows], self.digests[rows])

    def __len__(self) -> int:
        return len(self.sources)


Content = TypeVar("Content", bound="np.ndarray | Table | Cells | Pictures")


class Labelled(NamedTuple, Generic[Content]):
    """Examples and their targets. `x` is a table, pictures, uint8 pixels, or an array ready for use."""

    x: Content
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.x[rows], self.y[rows])


class Grouping(NamedTuple):
    """Each row's group number, the column that gave them, and what to warn of."""

    numbers: np.ndarray | None = None
    column: str = ""
    notes: tuple[str, ...] = ()


class Subgroups(NamedTuple):
    """Each row's subgroup, as its place among the `names`."""

    column: str
    names: tuple[str, ...]
    numbers: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """Examples in their original order. `classes` counts the listed classes, and is 0 for other targets."""

    train: Labelled
    test: Labelled | None
    classes: int
    notes: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()  # Empty where a class is known by its number.
    roles: dict[str, str] = field(default_factory=dict)  # A file's columns: input, label, group or ignored.
    is_users: bool = False
    labels_are_text: bool = False  # Whether they came as an array of text, even if it spells numbers.
    names: list[str] | None = None  # The column names of a DataFrame.
    groups: np.ndarray | None = None  # Of each training row, numbered from 0 in the order of first rows.
    group_column: str = ""
    subgroups: Subgroups | None = None
    unread: dict[str, pa.Array] = field(default_factory=dict)  # Ignored columns may still show dependence.
    is_independent: bool = False  # A shipped set's own word that its repeats are honest.
    encoded_for_gaps: bool = False  # Whether nothing but its missing values made a DataFrame a table.
    packing: "Packing | None" = None  # The dictionary of arrays that `x` stands for, if any.
    target_packing: "Packing | None" = None

    @property
    def cells(self) -> "Cells | None":
        """The training examples, if they are a table whose columns have yet to be typed."""
        return None if isinstance(self.train.x, np.ndarray | Table | Pictures) else self.train.x

    @property
    def strata(self) -> np.ndarray:
        """Each training row's class or, for the checks that need one, the quartile of its target."""
        y = self.train.y
        if self.classes:
            return y
        return np.searchsorted(np.quantile(y, (0.25, 0.5, 0.75)), y) if y.ndim == 1 else np.zeros(len(y), int)

    def grouped(self, grouping: Grouping) -> "Dataset":
        notes = (*self.notes, *grouping.notes)
        return replace(self, groups=grouping.numbers, group_column=grouping.column, notes=notes)

    def binarised(self) -> "Dataset":
        """Labels the upper half of the classes 1 and the lower 0: for digits, 5 to 9 against 0 to 4."""
        middle = self.classes // 2

        def halved(part: Labelled) -> Labelled:
            return Labelled(part.x, (part.y >= middle).astype(np.int32))

        halves = (self.class_names[:middle], self.class_names[middle:])
        names, test = tuple(" or ".join(half) for half in halves if half), self.test and halved(self.test)
        return replace(self, train=halved(self.train), test=test, classes=2, class_names=names)

    def fingerprint(self) -> str:
        """Hashes the examples themselves, however their files were packed."""
        digest = hashlib.sha256(f"{self.classes} classes".encode())
        if self.is_users:
            digest.update(json.dumps(self.class_names).encode())
        for x, y in filter(None, (self.train, self.test)):
            arrays: tuple[np.ndarray, ...] = (x.numbers, x.categories) if isinstance(x, Table) else (x,)
            if isinstance(x, Pictures):
                arrays = (x.digests,)
            if self.cells:
                arrays = ()
                for column in x.columns:
                    digest.update(json.dumps(column.to_numpy(zero_copy_only=False).tolist()).encode())
            for array in (*arrays, y):
                digest.update(f"{array.dtype.str}{array.shape}".encode())
                digest.update(array.tobytes())
        if self.groups is not None:
            digest.update(b"groups" + self.groups.astype("<i4").tobytes())
        if self.subgroups:
            digest.update(b"subgroups" + self.subgroups.numbers.astype("<i4").tobytes())
        return f"sha256:{digest.hexdigest()}"


def refuse_few(path: object, count: int, unit: str = "rows") -> None:
    if count < FEWEST_ROWS:
        raise InputError(
            f"{path} has too few {unit}: {count}. Some are set aside for the prior and for testing, so it "
            f"needs {FEWEST_ROWS}, and a useful certificate takes hundreds."
        )
