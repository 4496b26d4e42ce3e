"""A table as columns of text, before any has a type. Files, DataFrames and arrays all become this."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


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
        if isinstance(rows, slice):
            return replace(self, columns=tuple(each[rows] for each in self.columns), lines=self.lines[rows])
        places = pa.array(rows)
        return replace(
            self,
            columns=on_all_cores(lambda each: pc.take(each, places), self.columns),
            lines=self.lines[rows],
        )

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, row: int) -> list[str]:
        return [column[row].as_py() for column in self.columns]

    def with_columns(self, places: Iterable[int], **changes: Any) -> "Cells":
        kept = list(places)
        names, columns = (tuple(each[index] for index in kept) for each in (self.names, self.columns))
        return replace(replace(self, names=names, columns=columns), **changes)

    def without(self, column: int) -> "Cells":
        return self.with_columns(index for index in range(len(self.names)) if index != column)

    def place(self, row: int | np.integer, column: int) -> str:
        return f"{self.unit} {self.lines[row]} of {self.source}, column {self.names[column]!r}"


def on_all_cores(function: Callable[[Any], Any], columns: Sequence[pa.Array]) -> tuple[Any, ...]:
    """Arrow lets other threads run while it works on a column."""
    if not columns or len(columns[0]) < 10**5:
        return tuple(map(function, columns))
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        return tuple(threads.map(function, columns))
