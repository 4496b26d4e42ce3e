"""Decides what each column holds. That is a fit, so it sees the prior's rows only."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables import dates
from pacbayes_jax.data._tables.cells import Cells

SAMPLE_ROWS = 5000

_CAPPED = re.compile(
    r"(?i)(?:[<>\u2264\u2265]=?|over|under|more than|less than) ?\d+|\d+ ?(?:\+|(?:or )?more|or less)"
)
_CODE = re.compile(r"(?=.*\d)(?:[A-Za-z]\S*|[^a-z]*[A-Z/-][^a-z]*)")
# A number, perhaps with a currency, a percent sign or an accountant's minus.
_AMOUNT = re.compile(r"\(?[-+]?[$€£¥]?\s?[-+]?\d[\d.,\s]*\s?[%$€£¥]?\)?-?")
_CURRENCY = r"(?:[A-Z]{1,2}?\$|[$£¥₠-₿]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|Rs\.?|kr\.?))"
_UNIT = r"[%‰°][CF]?|[^\W\d_]{1,10}[²³]?(?:/\w{1,6})?\.?"
_WITH_UNIT = re.compile(
    rf"[-+\u2212(]?({_CURRENCY})?\s?[-+\u2212]?\d[\d.,'\s]*?\s?({_CURRENCY}|{_UNIT})?[-)]?"
)
_MOST_LEVELS = 12  # A column with no more whole numbers than this holds grades or counts, not measurements.


class Column(NamedTuple):
    """`decimal` is the mark of a column of numbers, or None for a category. Dates count as numbers."""

    name: str
    decimal: str | None = None
    unit: str = ""
    date_order: str = ""

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value != "" or key == "name"}


def fitted_columns(cells: Cells, reading: Reading) -> tuple[Column, ...]:
    sample = cells[:SAMPLE_ROWS]
    columns, marks = [Column(name) for name in cells.names], {}
    for index, name in enumerate(cells.names):
        texts = numerals.present(sample.columns[index])
        if name in cells.categorical:
            continue
        if reading.rules > 1 and (order := _date_order(cells, index, texts, reading.date_order)):
            columns[index] = Column(name, ".", date_order=order)
            continue
        is_plain = len(texts) and numerals.fit_mark(texts, ".").all()
        unit = _shared_unit(texts) if reading.rules > 1 and not is_plain else ""
        bare = without_unit(texts, unit)
        if is_plain or (mostly_numbers(bare) and not code_among_numbers(bare)):
            columns[index], marks[index] = Column(name, unit=unit), best_marks(bare)
    # "1,234" is read as the file's other numbers show, if they agree.
    shown = {found for found in marks.values() if len(found) == 1}
    for index, found in marks.items():
        mark = cells.decimal or (found if len(found) == 1 else _either(sample, index, columns[index], shown))
        columns[index] = columns[index]._replace(decimal=mark)
    return tuple(columns)


def spelling_of(cells: Cells, index: int, declared_mark: str) -> tuple[str, str]:
    """Returns the unit and the decimal mark of a column of targets, which must hold numbers."""
    name, sample = cells.names[index], cells[:SAMPLE_ROWS]
    if name in cells.stored:
        return "", "."
    unit = _shared_unit(numerals.present(sample.columns[index]))
    marks = declared_mark or cells.decimal or best_marks(without_unit(cells.columns[index], unit))
    if len(marks) == 1:
        return unit, marks
    numeric = (texts for texts in map(numerals.present, sample.columns) if numerals.are_numbers(texts).all())
    return unit, _either(cells, index, Column(name, unit=unit), set(map(best_marks, numeric)) - {".,"})


def numbers_in(cells: Cells, index: int, column: Column, cure: str = "") -> np.ndarray:
    """Reads a column of numbers or dates, with NaN where a cell is missing. Any other cell is refused."""
    texts = cells.columns[index]
    if column.date_order:
        numbers, kind = dates.days(texts, column.date_order), "no date or time that can be read in one way"
    else:
        numbers = numerals.values(without_unit(texts, column.unit), column.decimal or ".")
        kind = f"no number with a decimal {'comma' if column.decimal == ',' else 'point'}"
        kind += f" and the unit {column.unit!r}" * bool(column.unit)
    if not (np.abs(numbers) <= 1e150).all():
        # A DataFrame may hold as Booleans what a file holds as 0 and 1.
        truth = pc.index_in(pc.ascii_lower(texts), pa.array(["false", "true"])).to_numpy(False)
        numbers = np.where(np.isnan(truth), numbers, truth)
        if (is_bad := ~(np.abs(numbers) <= 1e150) & ~numerals.is_missing(texts)).any():
            row = np.flatnonzero(is_bad)[cells.lines[is_bad].argmin()]
            problem = kind if np.isnan(numbers[row]) else "infinite, or too large"
            retyping = (
                'give the column the type "category", or drop it'
                if cells.is_frame
                else "list the column in data.categorical or data.ignore"
            )
            cure = cure or (
                f"Correct it, or leave it empty if it is missing; or {retyping}. A column's type comes from "
                "the prior's rows alone."
            )
            raise InputError(f"{cells.place(row, index)}: {texts[row].as_py()[:80]!r} is {problem}. {cure}")
    return numbers


def best_marks(texts: pa.Array) -> str:
    """Returns the decimal marks that fit the most texts."""
    point, comma = (np.count_nonzero(numerals.fit_mark(texts, mark)) for mark in ".,")
    return "." * bool(point >= comma) + "," * bool(comma >= point)


def mostly_numbers(texts: pa.Array) -> bool:
    """A few cells that are no numbers are reported later, when the column is converted."""
    if 2 * np.count_nonzero(numerals.are_numbers(texts)) > len(texts):
        return True
    return 2 * sum(bool(_AMOUNT.fullmatch(text)) for text in texts.to_pylist()) > len(texts)


def code_among_numbers(texts: pa.Array) -> str | None:
    """Finds a cell which shows that the numbers are codes or capped counts. One stray word does not."""
    is_number = numerals.are_numbers(texts)
    odd = Counter(text for text in texts.filter(~is_number).to_pylist() if not _AMOUNT.fullmatch(text))
    codes = [text for text in odd if _CODE.fullmatch(text)]
    if len(codes) > 1:
        return codes[0]
    numbers = pc.unique(texts.filter(is_number)).to_pylist() if odd else []
    if not odd or not all(text.removesuffix(".0").lstrip("-").isdecimal() for text in numbers):
        return None
    if len(numbers) <= _MOST_LEVELS and odd.total() > 1:
        return next(iter(odd))
    return next(
        (text for text in odd if _CAPPED.fullmatch(text) or (text in codes and text[0].isupper())), None
    )


def _shared_unit(texts: pa.Array) -> str:
    """A word is a unit only if every cell has it, since "1 year" and "10+ years" may be categories."""
    if 2 * np.count_nonzero(numerals.are_numbers(texts)) >= len(texts):
        return ""
    [(unit, count)] = Counter(map(unit_of, texts.to_pylist())).most_common(1)
    is_shared = unit and (count == len(texts) or (2 * count > len(texts) and _AMOUNT.fullmatch(f"0{unit}")))
    return unit if unit and is_shared else ""


def _date_order(cells: Cells, index: int, sample: pa.Array, declared: str) -> str:
    """Returns "" unless the column holds dates or times."""
    if not dates.fitting_orders(sample[:5]):
        return ""
    texts = pc.unique(numerals.present(cells.columns[index]))  # A late row may settle the order.
    orders = dates.fitting_orders(texts)
    if len(orders) > 1 and declared == "auto":
        example = texts.filter(np.isnan(dates.days(texts, "auto")))[0].as_py()
        raise InputError(
            f"Column {cells.names[index]!r} of {cells.source} has dates such as {example!r}, which may start "
            "with the day or with the month. Set data.date_order, or fit's date_order, to day_first or "
            "month_first."
        )
    # What the column itself shows counts before the setting, which is for all columns.
    return declared if len(orders) > 1 or orders == ["auto"] else "".join(orders)


def _either(cells: Cells, index: int, column: Column, shown: set[str]) -> str:
    if len(shown) == 1:
        return next(iter(shown))
    texts = without_unit(cells.columns[index], column.unit)
    by_point, by_comma = (numerals.values(texts, mark) for mark in ".,")
    for row in np.flatnonzero((by_point != by_comma) & ~np.isnan(by_point + by_comma)):
        text = cells.columns[index][row].as_py()
        if column.unit == "$" and not shown and cells.separator != ";":
            break  # Dollars have cents, so a comma before three digits marks thousands.
        if "," in text or shown or cells.separator == ";":
            raise InputError(
                f"{cells.place(row, index)}: {text!r} may be {by_point[row]:g} or {by_comma[row]:g}. "
                "Set data.decimal to point or comma."
            )
    return "."


def unit_of(text: str) -> str | None:
    """Returns a number's currency or unit, which may be empty, and None for any other text."""
    found = _WITH_UNIT.fullmatch(text)
    return found and (found[1] or found[2] or "")


def without_unit(texts: pa.Array, unit: str) -> pa.Array:
    """Also turns an accountant's (5) or 5- into -5."""
    if not unit:
        return texts
    if unit == "%":  # A spreadsheet stores 5% as 0.05, so a bare number is ambiguous. It is made no number.
        texts = pc.replace_substring_regex(texts, r"^([^%]*[1-9][^%]*)$", r"\1?")
    bare = pc.replace_substring_regex(texts, f"[ \u00a0\u202f]*\\Q{unit}\\E[ \u00a0\u202f]*", "")
    return pc.replace_substring_regex(bare, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
