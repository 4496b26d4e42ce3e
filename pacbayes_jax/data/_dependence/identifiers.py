"""Finds columns that seem to say which rows belong together. They are warned of, and change no number."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from pacbayes_jax.data._dataset import Dataset
from pacbayes_jax.data._tables import numerals

_UNITS = (
    "patient|subject|subj|participant|user|session|customer|client|person|individual|respondent|student|"
    "household|account|speaker|author|writer|donor|employee|encounter"
)
_ID = "id|ids|uid|uuid|guid|identifier"
# Names are matched as `_words` writes them.
_NAMES_A_UNIT = re.compile(
    rf"(?:id )?(?:{_UNITS}) ?(?:{_ID}|no|nr|nbr|num|number|code|key|name|ref|hash)?|mrn|ssn|usubjid|pid"
)
_NAMES_AN_ID = re.compile(rf"(?:.* )?(?:{_ID})|id .*")
_NAMES_A_KIND = re.compile(r"\b(?:category|type|class|status|source|disposition|country|state|region)\b")
_NAMES_A_MEASURE = re.compile(
    r"\b(?:age|year|month|week|day|date|time|hour|minute|step|count|score|price|amount|income|salary)s?\b"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_WHOLE = re.compile(r"-?\d+(?:\.0)?")
_QUANTITY = re.compile(r"[-+<>$\d\s.,:/%TZ]*")  # Fractions, dates, times and ranges.

# Distinct values, by how much the name tells. With fewer, a column is an ordinary category.
_FEWEST_UNITS, _FEWEST_IDS, _FEWEST_UNNAMED = 10, 20, 30
_MOST_ORDINARY = 120  # Ages, percentages and lists of countries or trades seldom have more values.
_PEEK_ROWS = 5


def with_identifier_notes(
    dataset: Dataset, columns: Iterable[tuple[str, np.ndarray]], roles: Mapping[str, str]
) -> Dataset:
    """Adds a note for each of the columns, of text or numbers, that looks like a repeated identifier."""
    notes = dict(_notes(columns, roles, dataset.groups))
    return replace(dataset, notes=(*dataset.notes, *notes.values()), repeated=frozenset(notes))


def _notes(
    columns: Iterable[tuple[str, np.ndarray]], roles: Mapping[str, str], groups: np.ndarray | None
) -> Iterator[tuple[str, str]]:
    for name, column in columns:
        role = roles.get(name, "input")
        if role not in ("input", "ignored") or _is_fractional(column[:_PEEK_ROWS]):
            continue
        is_present = ~(np.isnan(column) if column.dtype.kind in "biuf" else numerals.is_missing(column))
        values, codes = _numbered(column[is_present])
        if not _is_repeated_identifier(name, values, codes):
            continue
        found = f"Column {name!r} looks like a repeated identifier: "
        found += f"{len(values):,} values in {len(codes):,} rows."
        if groups is None:
            yield (
                name,
                f"{found} If rows that share one come from one patient, user or the like, they are not "
                "independent, and the bound may be false, whether or not the column is an input. Name it as "
                "data.group, or as fit's groups=.",
            )
        elif len(np.unique(codes * np.int64(len(groups)) + groups[is_present])) > len(values):
            yield (
                name,
                f"{found} Some of them occur in several groups. If that makes those groups depend on each "
                "other, the bound may be false. Name the largest unit as data.group, or as fit's groups=.",
            )
        elif role == "input":
            yield (
                name,
                f"Column {name!r} is an input, but each of its values occurs in one group only, so it says "
                "nothing of a new group. The bound holds, but may be tighter without that column.",
            )


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def _is_fractional(column: np.ndarray) -> bool:
    """Rules out most columns of measurements by their first rows, to save time."""
    if column.dtype.kind in "biuf":
        return column.dtype.kind == "f" and bool(np.any(np.modf(column)[0] > 0))
    return all(numerals.marks_that_fit(text) and not _WHOLE.fullmatch(text) for text in column.tolist())


def _numbered(column: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Returns the distinct values as text, and each row's place among them."""
    if column.dtype.kind in "biuf":
        distinct, codes = np.unique(column, return_inverse=True)
        return list(map(str, distinct.tolist())), codes
    rows = column.tolist()
    places = {text: index for index, text in enumerate(dict.fromkeys(rows))}
    return list(places), np.fromiter(map(places.__getitem__, rows), np.int64, len(rows))


def _is_repeated_identifier(heading: str, values: list[str], codes: np.ndarray) -> bool:
    name, count, rows = _words(heading), len(values), len(codes)
    if count < _FEWEST_UNITS or rows - count < max(2, rows / 100):
        return False
    is_whole = all(map(_WHOLE.fullmatch, values))
    if not is_whole and 2 * sum(bool(numerals.marks_that_fit(text)) for text in values) > count:
        return False
    if _NAMES_A_UNIT.fullmatch(name):
        return True
    if _NAMES_A_KIND.search(name):
        return False
    if _NAMES_AN_ID.fullmatch(name):
        return count >= _FEWEST_IDS
    if heading == "0" and is_whole and count > 0.8 * rows and min(map(float, values)) >= 10**4:
        return True  # A table with no header often starts with a record's code.
    # Without a telling name, most values must repeat, and none may be as common as a category's favourite.
    sizes = np.bincount(codes)
    if count < _FEWEST_UNNAMED or _NAMES_A_MEASURE.search(name):
        return False
    if 2 * np.count_nonzero(sizes == 1) > count or sizes.max() > rows / 10:
        return False
    is_adjacent = int(np.count_nonzero(np.diff(codes))) < 1.1 * count
    # Chance alone makes the sizes vary more than this, so it takes a design, such as five visits each.
    is_even = bool(sizes.var() < sizes.mean() / 3) and count >= sizes.mean()
    if is_whole:
        return is_even or _numbers_units(np.array(list(map(float, values))), codes, is_adjacent)
    if 2 * sum(bool(_QUANTITY.fullmatch(text)) for text in values) > count:
        return False
    has_digits = all(any(map(str.isdecimal, text)) for text in values)
    is_many = count > _MOST_ORDINARY and count >= sizes.mean()
    return bool(is_even or is_many or (has_digits and (is_adjacent or count >= sizes.mean())))


def _numbers_units(numbers: np.ndarray, codes: np.ndarray, is_adjacent: bool) -> bool:
    """Says whether whole numbers are laid out as no measurement is."""
    low, span = numbers.min(), np.ptp(numbers) + 1
    if low >= 10**4 and span > 10 * len(numbers) and np.mean(numbers % 10 == 0) < 0.5:
        return True  # Long numbers that are far apart and not round would hardly repeat by chance.
    if not is_adjacent:
        return False
    steps = np.diff(numbers[codes])
    is_sorted = (steps >= 0).all() or (steps <= 0).all()  # A table may be sorted by a measurement, too.
    return not is_sorted or bool(span <= 1.1 * len(numbers) and (low <= 1 or len(numbers) > _MOST_ORDINARY))
