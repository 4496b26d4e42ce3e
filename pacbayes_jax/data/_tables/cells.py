"""A table as columns of text, before any has a type. Files, DataFrames and arrays all become this."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax._base.errors import InputError

SPACES = " \t\r\n\u00a0\u202f\u200b\ufeff"
POSITION = re.compile(r"-?\d+")


@dataclass(frozen=True)
class Cells:
    """`lines` numbers the rows for messages. The fields after `unit` are hints for typing the columns."""

    names: tuple[str, ...]
    columns: tuple[pa.Array, ...]
    lines: np.ndarray
    source: str
    unit: str = "Line"
    categorical: frozenset[str] = frozenset()
    stored: frozenset[str] = frozenset()  # Columns that the source holds as numbers, not as text.
    decimal: str = ""
    separator: str = ""
    is_frame: bool = False  # Whether they came from Python, where a message must name other cures.

    def __getitem__(self, rows: np.ndarray | slice) -> "Cells":
        columns = (each[rows] if isinstance(rows, slice) else each.take(rows) for each in self.columns)
        return replace(self, columns=tuple(columns), lines=self.lines[rows])

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, row: int) -> list[str]:
        return [column[row].as_py() for column in self.columns]

    def with_columns(self, places: Iterable[int], **changes: Any) -> "Cells":
        kept = list(places)
        names, columns = (tuple(each[index] for index in kept) for each in (self.names, self.columns))
        return replace(replace(self, names=names, columns=columns), **changes)

    def place(self, row: int | np.integer, column: int) -> str:
        return f"{self.unit} {self.lines[row]} of {self.source}, column {self.names[column]!r}"


def distinct_names(names: Iterable[str], source: object) -> tuple[str, ...]:
    counts = Counter(names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"There are two columns named {repeated[0]!r} in {source}. Rename one.")
    return tuple(counts)


def texts_of(values: Iterable[str]) -> pa.Array:
    return pc.utf8_trim(pa.array(list(values), pa.string()), SPACES)


def as_text(array: np.ndarray) -> pa.Array:
    return texts_of(np.strings.strip(array.astype(np.dtypes.StringDType())).tolist())


def as_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def numbered(column: pa.Array) -> tuple[list[Any], np.ndarray]:
    """Returns the distinct values, in the order of their first rows, and each row's place among them."""
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.dictionary.to_pylist(), as_numpy(encoded.indices)


def by_value(function: Callable[[Any], Any], column: pa.Array, kind: Any = object) -> np.ndarray:
    """Applies the function to each cell, but calls it only once for each distinct value."""
    values, codes = numbered(column)
    return np.array(list(map(function, values)), kind)[codes]


def matches(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """Returns the positions of each wanted name: its exact matches, or else those up to case and spaces."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", " ".join(name.split())).casefold()

    exact: dict[str, list[int]] = {}
    alike: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        exact.setdefault(name, []).append(index)
        alike.setdefault(folded(name), []).append(index)
    return [exact.get(word) or alike.get(folded(word), []) for word in wanted]


def positions(wanted: Sequence[str], names: Sequence[str], field: str) -> list[int]:
    """Finds the columns that a setting gives by their names or positions."""

    def chosen(word: str, found: list[int]) -> int:
        if len(found) == 1:
            return found[0]
        if not found and POSITION.fullmatch(word) and -len(names) <= int(word) < len(names):
            return int(word) % len(names)
        raise InputError(
            f"{field} names {word!r}, which is {'several columns' if found else 'no column'}. Give one's "
            f"name, or its position (0 is the first, -1 the last). The columns are: {listed(names, 40)}."
        )

    return list(map(chosen, wanted, matches(wanted, names)))


def position(word: str, names: Sequence[str], field: str) -> int:
    return positions([word], names, field)[0]


def required_columns(wanted: Sequence[str], names: Sequence[str], source: object) -> list[int]:
    """Finds a run's input columns among those of other examples."""
    found = matches(wanted, names)
    uses = Counter(index for places in found for index in places)
    pairs = zip(wanted, found, strict=True)
    if lacking := [name for name, places in pairs if len(places) != 1 or uses[places[0]] > 1]:
        raise InputError(
            f"{source} lacks the column {listed(lacking, 10)}. It must name, once, every column that the "
            "run took as an input."
        )
    return [places[0] for places in found]


def listed(names: Sequence[str], most: int = 12) -> str:
    """Quotes the first few names, and counts the others."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
