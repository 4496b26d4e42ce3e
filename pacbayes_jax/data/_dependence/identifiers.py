"""Finds columns that seem to say which rows belong together, such as a repeated patient_id."""

import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa

from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._dependence.sign import Sign
from pacbayes_jax.data._texts import as_numpy, as_text, numbered, texts_of

_UNITS = (
    "patient|subject|subj|participant|user|session|customer|client|person|individual|respondent|student|"
    "household|account|speaker|author|writer|donor|employee|encounter"
)
_ID = "id|ids|uid|uuid|guid|identifier"
# Names are matched as `words_of` writes them.
_NAMES_A_UNIT = re.compile(
    rf"(?:id )?(?:{_UNITS}) ?(?:{_ID}|no|nr|nbr|num|number|code|key|name|ref|hash)?|mrn|ssn|usubjid|pid"
)
_NAMES_AN_ID = re.compile(rf"(?:.* )?(?:{_ID})|id .*")
_NAMES_A_KIND = re.compile(r"\b(?:category|type|class|status|source|disposition|country|state|region)\b")
_NAMES_A_MEASURE = re.compile(
    r"\b(?:age|year|month|week|day|date|time|hour|minute|step|count|score|price|amount|income|salary)s?\b"
)
_NAMES_A_ROW = re.compile(r"(?i)(.*[\s_.-])?(id|uuid|index|key|number|no\.?)|(?-i:.*[a-z]I[dD])|unnamed: 0")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_WHOLE = re.compile(r"-?\d+(?:\.0)?")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_QUANTITY = re.compile(r"[-+<>$\d\s.,:/%TZ]*")  # Fractions, dates, times and ranges.

# Distinct values, by how much the name tells. With fewer, a column is an ordinary category.
_FEWEST_UNITS, _FEWEST_IDS, _FEWEST_UNNAMED, _FEWEST_BY_LABELS = 10, 20, 30, 50
_MOST_ORDINARY = 120  # Ages, percentages and lists of countries or trades seldom have more values.
_PEEK_ROWS = 5
_ALIKE = 0.2  # The share of chance disagreement that rows of one unit lack, as in Cohen's kappa.


def identifier_signs(
    columns: Mapping[str, pa.Array], inputs: Collection[str], y: np.ndarray, groups: np.ndarray | None
) -> Iterator[Sign]:
    """A column that is named as a unit stops the run. Any other does if its rows share their labels."""
    for name, column in columns.items():
        if any(_FRACTION.fullmatch(str(cell)) for cell in column[:_PEEK_ROWS].to_pylist()):
            continue  # Most columns of measurements are ruled out here, to save time.
        texts = column if column.type == pa.string() else as_text(as_numpy(column))
        rows = np.flatnonzero(~numerals.is_missing(texts))
        values, codes = numbered(texts.take(rows))
        if not (
            _is_repeated_identifier(name, values, codes)
            or _labels_follow_values(name, values, codes, y[rows])
        ):
            continue
        if groups is not None:  # Only a unit that spans several groups is a danger.
            firsts = np.unique(codes * np.int64(len(groups)) + groups[rows], return_index=True)[1]
            rows, codes = rows[firsts], codes[firsts]
        if len(codes) > len(values):
            is_unit = _NAMES_A_UNIT.fullmatch(words_of(name)) or _share_labels(codes, y[rows])
            text = f"Column {name!r} looks like a repeated identifier: {len(values):,} values in "
            text += (
                f"{len(codes):,} rows." if groups is None else f"{len(codes):,} places, in several groups."
            )
            text += " If rows that share one come from one patient or the like, name it as data.group, or as"
            stops = bool(is_unit) and len(codes) - len(values) > np.sqrt(len(y)) / 2
            yield Sign(f"{text} fit's groups=. To ignore the column is no cure.", stops, name)
        elif name in inputs:
            yield Sign(
                f"Column {name!r} is an input, but each of its values occurs in one group only, so it says "
                "nothing of a new group. The bound holds, but may be tighter without that column.",
                False,
                name,
            )


def numbers_rows(name: str, column: pa.Array, lines: np.ndarray) -> bool:
    """Says whether a column is named as an identifier is, counts the lines, or starts each with a code."""
    if _NAMES_A_ROW.fullmatch(name):
        return True
    if not str(column[0]).removesuffix(".0").isdecimal():
        return False
    numbers = numerals.values(column.cast(pa.string()), ".")[np.argsort(lines)]
    if not np.all((numbers >= 0) & (numbers == np.floor(numbers))):
        return False
    is_counting = np.all(np.diff(numbers) > 0) and np.ptp(numbers) <= 2 * np.ptp(lines)
    return bool(is_counting or (name == "0" and np.median(numbers) >= 10**4))


def words_of(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def _share_labels(codes: np.ndarray, y: np.ndarray) -> bool:
    order = np.lexsort((np.random.default_rng(0).random(len(codes)), codes))
    differs = np.diff(y[order])[np.diff(codes[order]) == 0] != 0
    by_chance = 1 - np.sum((np.bincount(y) / len(y)) ** 2)
    return bool(differs.mean() < by_chance - max(_ALIKE * by_chance, 3 * np.sqrt(by_chance / len(differs))))


def _labels_follow_values(heading: str, values: list[str], codes: np.ndarray, y: np.ndarray) -> bool:
    """Says whether equal numbers share labels where neighbouring ones do not, which no measurement does."""
    is_told = _NAMES_A_KIND.search(words_of(heading)) or _NAMES_A_MEASURE.search(words_of(heading))
    if (
        is_told
        or not _FEWEST_BY_LABELS <= len(values) <= len(codes) / 2
        or not all(map(_WHOLE.fullmatch, values))
    ):
        return False
    numbers = np.array(values, float)[codes]
    order = np.lexsort((np.random.default_rng(0).random(len(codes)), numbers))
    differs, is_same = np.diff(y[order]) != 0, np.diff(numbers[order]) == 0
    within, between = differs[is_same].mean(), differs[~is_same].mean()
    return bool(within < between / 2 and between - within > 3 * np.sqrt(between / len(values)))


def _is_repeated_identifier(heading: str, values: list[str], codes: np.ndarray) -> bool:
    name, count, rows = words_of(heading), len(values), len(codes)
    is_units_id = _NAMES_A_UNIT.fullmatch(name) and _NAMES_AN_ID.fullmatch(name)
    if count < (3 if is_units_id else _FEWEST_UNITS) or rows - count < max(2, rows / 100):
        return False
    is_whole = all(map(_WHOLE.fullmatch, values))
    if not is_whole and 2 * numerals.are_numbers(texts_of(values)).sum() > count:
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
