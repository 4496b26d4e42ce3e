"""Decides which of a file's columns are numbers. That is a fit, so it sees the prior's rows only."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Cells, Table
from pacbayes_jax.data._labels import lookalikes
from pacbayes_jax.data._tables import numerals

_SAMPLE_ROWS = 5000
_ID_NAME = re.compile(r"(?i)(.*[\s_.-])?(id|uuid|index|key|number|no\.?)|(?-i:.*[a-z]I[dD])|unnamed: 0")
_CAPPED = re.compile(
    r"(?i)(?:[<>\u2264\u2265]=?|over|under|more than|less than) ?\d+|\d+ ?(?:\+|(?:or )?more|or less)"
)
_CODE = re.compile(r"(?=.*\d)(?:[A-Za-z]\S*|[^a-z]*[A-Z/-][^a-z]*)")
_WORD = re.compile(r"(?:^|\s)[^\W\d_]+\b")
_MOST_LEVELS = 12  # A column with no more whole numbers than this holds grades or counts, not measurements.


class Column(NamedTuple):
    """A column's name and type. `mark` is the decimal mark of its numbers, or None if it is a category."""

    name: str
    mark: str | None


@dataclass(frozen=True)
class Schema:
    """The type of each column, and what to warn of.

    `mixed` gives an example of the text in each column that is a category though mostly numbers. `serial`
    names the columns of numbers that seem to number the rows. Both only feed the warnings.
    """

    columns: tuple[Column, ...]
    mixed: dict[str, str] = field(default_factory=dict, compare=False)
    serial: frozenset[str] = field(default=frozenset(), compare=False)

    @classmethod
    def fit(cls, cells: Cells) -> "Schema":
        sample = cells[:_SAMPLE_ROWS]
        fits = {
            index: marks
            for index, name in enumerate(cells.names)
            if name not in cells.categorical and (marks := _marks_if_numeric(sample, index)) is not None
        }
        mixed = {index: text for index in fits if (text := _code_among_numbers(sample.texts[:, index]))}
        fits = {index: marks for index, marks in fits.items() if index not in mixed}
        # "1,234" is read as the file's other numbers show, if they agree.
        shown = {marks[0] for marks in fits.values() if len(marks) == 1}
        columns = []
        for index, name in enumerate(cells.names):
            mark = None
            if index in fits:
                mark = cells.decimal or (
                    fits[index][0] if len(fits[index]) == 1 else _either(sample, index, shown)
                )
            columns.append(Column(name, mark))
        serial = frozenset(cells.names[index] for index in fits if _numbers_the_rows(sample, index))
        return cls(tuple(columns), {cells.names[index]: text for index, text in mixed.items()}, serial)

    def with_marks_of(self, cells: Cells) -> "Schema":
        """Adapts the schema to another file, whose numbers may show that it has the other decimal mark."""
        sample, numeric = (
            cells[:_SAMPLE_ROWS],
            [index for index, (_, mark) in enumerate(self.columns) if mark],
        )
        fits = {index: _marks_if_numeric(sample, index) or [] for index in numeric}
        shown = {cells.decimal} if cells.decimal else {marks[0] for marks in fits.values() if len(marks) == 1}
        columns = list(self.columns)
        for index in numeric:
            if len(fits[index]) == 1 or len(shown) == 1:
                columns[index] = columns[index]._replace(
                    mark=min(fits[index] if len(fits[index]) == 1 else shown)
                )
        return Schema(tuple(columns))

    def typed(self, cells: Cells) -> Table:
        """Converts the cells to numbers and categories. Their columns must be this schema's, in its order."""
        numbers = [_numbers(cells, index, mark) for index, (_, mark) in enumerate(self.columns) if mark]
        categories = cells.texts[:, [index for index, column in enumerate(self.columns) if not column.mark]]
        for column in categories.T:
            column[numerals.is_missing(column)] = ""  # A category of its own.
        return Table(np.column_stack(numbers) if numbers else np.empty((len(categories), 0)), categories)

    def warnings(self, table: Table, repeated: Collection[str] = (), is_frame: bool = False) -> list[str]:
        """Lists the columns that look suspicious in `table`, which holds the rows that this was fitted on.

        The `repeated` identifiers have a warning of their own, since to leave those out is no cure.
        """
        cure = "drop it from x" if is_frame else "list it in data.ignore"
        found, numbers, categories = [], iter(table.numbers.T), iter(table.categories.T)
        for name, mark in self.columns:
            column = next(numbers if mark else categories)[:_SAMPLE_ROWS]
            distinct = set(column.tolist())
            is_varied = name not in repeated and len(distinct) > 0.9 * len(column)
            if name in self.mixed:
                found.append(
                    f"Column {name!r} mixes numbers with text such as {self.mixed[name][:40]!r}, so it was "
                    "read as a category. If it holds measurements, write each as a plain number."
                )
            if not mark and is_free_text(column):
                how = "pass encoder= and text= to fit" if is_frame else "use --config=text with data.text"
                found.append(
                    f"Column {name!r} looks like free text, but was read as a category, which says next to "
                    f"nothing. For an encoder to read it, {how}. Otherwise {cure}."
                )
            elif is_varied and (not mark or _ID_NAME.fullmatch(name) or name in self.serial):
                found.append(
                    f"Column {name!r} looks like an identifier: nearly every row has its own value. If it is "
                    f"one, {cure}. New rows' identifiers rarely follow the same distribution."
                )
            elif distinct == {""}:
                found.append(f"Column {name!r} has no value in the prior's rows, so it says nothing.")
            elif not mark and len({" ".join(text.split()).casefold() for text in distinct}) < len(distinct):
                found.append(
                    f"Column {name!r} has categories that differ only in letter case or spaces. They count "
                    "apart."
                )
            elif not mark and (alike := lookalikes(sorted(distinct))):
                first, second = (text[:40] for text in alike[0][:2])
                found.append(
                    f"Column {name!r} has categories that look alike, such as {first!r} and {second!r}. They "
                    "count apart."
                )
        return found

    def unknown_categories(self, categories: np.ndarray, vocabularies: Sequence[np.ndarray]) -> list[str]:
        found, names = [], [name for name, mark in self.columns if not mark]
        for name, column, vocabulary in zip(names, categories.T, vocabularies, strict=True):
            known = set(vocabulary.tolist())
            if unknown := [text for text in column.tolist() if text not in known]:
                found.append(
                    f"In column {name!r}, {len(unknown):,} of {len(column):,} rows have a category that is "
                    f"read as unknown, such as {min(unknown)[:40]!r}. Known are the prior's {len(known)} "
                    "commonest."
                )
        return found

    def as_json(self) -> list[dict[str, Any]]:
        return [{"name": name, "decimal": mark} for name, mark in self.columns]

    @classmethod
    def from_json(cls, columns: list[dict[str, Any]]) -> "Schema":
        return cls(tuple(Column(column["name"], column["decimal"]) for column in columns))


def is_free_text(texts: np.ndarray) -> bool:
    """Says whether most cells differ and hold several words, or a sentence in a script without spaces."""
    present = [text for text in texts[:_SAMPLE_ROWS].tolist() if text]
    sentences = sum(
        len(_WORD.findall(text)) >= 3 or (len(text) >= 8 and not any(map(str.isascii, text[:8])))
        for text in present
    )
    return 2 * sentences > len(present) and 2 * len(set(present)) > len(present)


def _marks_if_numeric(cells: Cells, index: int) -> list[str] | None:
    """Returns the decimal marks that fit the most cells, or None if the column is not one of numbers.

    A few cells that are no numbers are reported later, when the column is converted.
    """
    texts = cells.texts[:, index]
    present = texts[~numerals.is_missing(texts)].tolist()
    fitting = list(map(numerals.marks_that_fit, present))
    if 2 * sum(map(numerals.is_dressed_number, present)) <= len(present) and 2 * sum(
        map(bool, fitting)
    ) <= len(present):
        return None
    counts = Counter(mark for marks in fitting for mark in marks)
    return [mark for mark in ".," if counts[mark] == max(counts.values(), default=0)]


def _code_among_numbers(texts: np.ndarray) -> str | None:
    """Finds a cell which shows that the numbers are codes or capped counts. One stray word does not."""
    present = Counter(texts[~numerals.is_missing(texts)].tolist())
    numbers = {text for text in present if numerals.marks_that_fit(text)}
    odd = [text for text in present if text not in numbers and not numerals.is_dressed_number(text)]
    codes = [text for text in odd if _CODE.fullmatch(text)]
    if len(codes) > 1:
        return codes[0]
    if not odd or not all(text.removesuffix(".0").lstrip("-").isdecimal() for text in numbers):
        return None
    if len(numbers) <= _MOST_LEVELS and sum(present[text] for text in odd) > 1:
        return odd[0]
    return next(
        (text for text in odd if _CAPPED.fullmatch(text) or (text in codes and text[0].isupper())), None
    )


def _numbers_the_rows(cells: Cells, index: int) -> bool:
    """Says whether a column counts the lines, or is an unnamed first column of long whole numbers."""
    texts = cells.texts[np.argsort(cells.lines), index].tolist()
    if not all(map(str.isdecimal, texts)):
        return False
    if cells.names[index] == "0" and np.median(list(map(len, texts))) >= 5:
        return True
    steps, line_steps = np.diff(list(map(float, texts))), np.diff(np.sort(cells.lines))
    return bool(np.all(steps > 0) and steps.sum() <= 2 * line_steps.sum())


def _either(cells: Cells, index: int, shown: set[str]) -> str:
    if len(shown) == 1:
        return next(iter(shown))
    texts = cells.texts[:, index]
    by_point, by_comma = (numerals.values(texts, mark)[0] for mark in ".,")
    for row in np.flatnonzero((by_point != by_comma) & ~np.isnan(by_point + by_comma)):
        if "," in texts[row] or shown or cells.favours_commas:
            raise InputError(
                f"{cells.place(row, index)}: {texts[row]!r} may be {by_point[row]:g} or {by_comma[row]:g}. "
                "Set data.decimal to point or comma."
            )
    return "."


def _numbers(cells: Cells, index: int, mark: str) -> np.ndarray:
    numbers, is_bad = numerals.values(cells.texts[:, index], mark)
    for rows, problem in (
        (
            is_bad,
            f"is no number with a decimal {'point' if mark == '.' else 'comma'}, in a column of numbers",
        ),
        (np.abs(numbers) > 1e150, "is infinite, or too large to square"),
    ):
        if rows.any():
            row = np.flatnonzero(rows)[cells.lines[rows].argmin()]
            cure = (
                'give the column the type "category", or drop it'
                if cells.is_frame
                else "list the column in data.categorical or data.ignore"
            )
            raise InputError(
                f"{cells.place(row, index)}: {cells.texts[row, index]!r} {problem}. Write a plain number, or "
                f"nothing if it is missing; or {cure}. A column's type comes from the prior's rows alone."
            )
    return numbers
