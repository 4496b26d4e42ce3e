"""The one transform from a table's rows to a network's inputs. Being fitted, it sees the prior's rows only.

The same object encodes the bound examples and new rows, and a row's inputs depend on no other row.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._dataset import Table
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables import dates, frames
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.columns import Column, fitted_columns, numbers_in
from pacbayes_jax.data._texts import as_numpy, as_text, by_value, numbered

MOST_CATEGORIES = 100  # The commonest are kept, so that free text cannot make the inputs explode.


class EncodedRows(NamedTuple):
    """`unknown` counts, for each column, the rows whose value the inputs do not show.

    Such a value is a category that is not in the vocabulary, or a number that is missing or clipped.
    """

    x: np.ndarray
    texts: np.ndarray | None
    unknown: dict[str, int]
    notes: list[str]


@dataclass(frozen=True)
class Transform:
    """Numbers are standardised, and 0 where missing. Categories are one-hot, and all 0 where unknown."""

    columns: tuple[Column, ...]
    text: str  # The column that goes to an encoder instead, if any.
    mean: np.ndarray
    spread: np.ndarray
    vocabularies: tuple[np.ndarray, ...]
    limit: float | None  # Of a standardised number's size.
    is_literal: bool = False  # Whether a category must be spelt as in the vocabulary.

    @classmethod
    def fit(
        cls,
        rows: Table | Cells,
        text: str,
        limit: float | None,
        reading: Reading,
        names: list[str] | None = None,
    ) -> "Transform":
        """`names` are those of a DataFrame of numbers."""
        if isinstance(rows, Cells):
            columns = fitted_columns(replace(rows, categorical=rows.categorical | {text}), reading)
        else:
            columns = _by_position(rows.numbers.shape[1], rows.categories.shape[1], names)
        numbers, categories = _typed(rows, columns, text)
        masked = np.ma.masked_invalid(numbers)
        mean, spread = masked.mean(axis=0).filled(0), masked.std(axis=0).filled(0)
        # A constant column's computed spread is rounding error, not always 0.
        spread = np.where(spread <= 1e-12 * np.abs(mean), 1, spread)
        return cls(
            columns, text, mean, spread, tuple(map(_vocabulary, categories)), limit, reading.rules == 1
        )

    @classmethod
    def stored(cls, inputs: InputFormat, arrays: Mapping[str, np.ndarray]) -> "Transform":
        """Rebuilds a run's transform from its format, and what `arrays` returned."""
        count = sum(name.startswith("vocabulary/") for name in arrays)
        vocabularies = tuple(arrays[f"vocabulary/{index}"] for index in range(count))
        mean, spread = (arrays.get(name, np.empty(0)) for name in ("mean", "spread"))
        return cls(
            inputs.columns or _by_position(len(mean), count, inputs.names),
            (inputs.encoder.column or "") if inputs.encoder else "",
            mean,
            spread,
            vocabularies,
            float(arrays.get("limit", 0)) or None,
        )

    @property
    def numeric(self) -> list[Column]:
        return [column for column in self.columns if column.decimal]

    @property
    def categorical(self) -> list[Column]:
        return [column for column in self.columns if not column.decimal and column.name != self.text]

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns everything that was fitted, by name. A lone column of text has nothing."""
        vocabularies = {f"vocabulary/{index}": each for index, each in enumerate(self.vocabularies)}
        limit = {"limit": np.array(self.limit)} if self.limit else {}
        fitted = {"mean": self.mean, "spread": self.spread, **limit, **vocabularies}
        return fitted if self.numeric or self.categorical else {}

    def raw(self, rows: Table | Cells) -> tuple[np.ndarray, list[pa.Array]]:
        """Returns the numbers as they are, with NaN where one is missing, and the columns of categories."""
        return _typed(rows, self.columns, self.text)

    def encode(self, rows: Table | Cells) -> EncodedRows:
        """The columns of `rows` must be this transform's, in its order."""
        numbers, categories = self.raw(rows)
        widths = [len(self.mean), *map(len, self.vocabularies)]
        x, limit = np.zeros((len(numbers), sum(widths)), np.float32), self.limit or np.inf
        standardised = (numbers - self.mean) / self.spread
        x[:, : widths[0]] = np.nan_to_num(standardised).clip(-limit, limit)
        hidden = np.count_nonzero(~(np.abs(standardised) <= limit), axis=0).tolist()
        unknown, notes = {column.name: count for column, count in zip(self.numeric, hidden, strict=True)}, []
        for column, texts, vocabulary, start in zip(
            self.categorical, categories, self.vocabularies, np.cumsum(widths), strict=False
        ):
            places = self.places(texts, vocabulary.tolist())
            x[np.flatnonzero(places >= 0), start + places[places >= 0]] = 1
            unknown[column.name] = count = int(np.count_nonzero(places < 0))
            if count:
                notes.append(
                    f"In column {column.name!r}, {count:,} of {len(x):,} rows have a category that is read "
                    f"as unknown, such as {pc.min(texts.filter(places < 0)).as_py()[:40]!r}. Known are the "
                    f"prior's {len(vocabulary)} commonest."
                )
        if not (self.text and isinstance(rows, Cells)):
            return EncodedRows(x, None, unknown, notes)
        # A text gets the same features from a DataFrame as from a file, whatever its line ends.
        texts = _missing_as_empty(rows.columns[[each.name for each in self.columns].index(self.text)])
        found = by_value(lambda text: frames.plain(text).replace("\r\n", "\n"), texts)
        return EncodedRows(x, found, unknown, notes)

    def places(self, texts: pa.Array, vocabulary: list[str]) -> np.ndarray:
        """Finds each text in the vocabulary, or else the one entry that has the same value. -1 is neither."""
        places = as_numpy(pc.index_in(texts, pa.array(vocabulary, pa.string())).fill_null(-1)).copy()
        if (places < 0).any() and not self.is_literal:
            values = _values(pa.array(vocabulary, pa.string()))
            counts = Counter(values)
            by_meaning = {value: place for place, value in enumerate(values) if counts[value] == 1}
            others, codes = numbered(texts.filter(places < 0))
            found = [by_meaning.get(value, -1) for value in _values(pa.array(others, pa.string()))]
            places[places < 0] = np.array(found)[codes]
        return places


def _by_position(numbers: int, categories: int, names: list[str] | None) -> tuple[Column, ...]:
    marks = ["."] * numbers + [None] * categories
    return tuple(map(Column, names or map(str, range(len(marks))), marks))


def _typed(rows: Table | Cells, columns: tuple[Column, ...], text: str) -> tuple[np.ndarray, list[pa.Array]]:
    """Returns the numbers as rows x columns, and the columns of categories."""
    if isinstance(rows, Table):
        return rows.numbers, list(map(as_text, rows.categories.T))
    numbers = [numbers_in(rows, index, column) for index, column in enumerate(columns) if column.decimal]
    pairs = zip(columns, rows.columns, strict=True)
    categories = [
        _missing_as_empty(texts) for column, texts in pairs if not column.decimal and column.name != text
    ]
    return np.column_stack(numbers) if numbers else np.empty((len(rows), 0)), categories


def _missing_as_empty(texts: pa.Array) -> pa.Array:
    return pc.if_else(numerals.is_missing(texts), "", texts)


def _vocabulary(texts: pa.Array) -> np.ndarray:
    values, codes = numbered(texts)
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:MOST_CATEGORIES]
    return np.array(sorted(values[index] for index in commonest))


def _values(texts: pa.Array) -> list[object]:
    """Is equal where a library may respell a category as it types it: true and True, 07 and 7.0, or dates."""
    numbers = numerals.values_by_either_mark(texts)
    days, found = dates.days(texts, "auto"), list[object]()
    for text, number, day in zip(texts.to_pylist(), numbers.tolist(), days.tolist(), strict=True):
        word = text.lower() if re.fullmatch("(?i)true|false", text) else {"None": ""}.get(text, text)
        found.append(number if abs(number) < 2**53 else ("day", day) if not np.isnan(day) else word)
    return found
