"""Numbers and missing values as people write them."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax.data._tables.cells import as_numpy

MISSING = ("", "?", "na", "n/a", "nan", "null", "#n/a", "<na>")

_ID_NAME = re.compile(r"(?i)(.*[\s_.-])?(id|uuid|index|key|number|no\.?)|(?-i:.*[a-z]I[dD])|unnamed: 0")
_IS_MISSING = pc.SetLookupOptions(pa.array(MISSING))
_SPACED = " \u00a0\u202f'\u2019"  # Between groups of thousands, whatever the decimal mark.
_GROUP_MARKS = {".": "," + _SPACED, ",": "." + _SPACED}
_NUMERALS = {
    mark: "(?i)^[-+\u2212]?"
    rf"(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:e[-+]?\d+)?|inf(?:inity)?)$"
    for mark, groups in _GROUP_MARKS.items()
}
_CURRENCY = r"(?:[A-Z]{1,2}?\$|[$£¥₠-₿]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|Rs\.?|kr\.?))"
_UNIT = r"[%‰°][CF]?|[^\W\d_]{1,10}[²³]?(?:/\w{1,6})?\.?"
_WITH_UNIT = re.compile(
    rf"[-+\u2212(]?({_CURRENCY})?\s?[-+\u2212]?\d[\d.,'\s]*?\s?({_CURRENCY}|{_UNIT})?[-)]?"
)


def is_missing(texts: pa.Array) -> np.ndarray:
    return as_numpy(pc.is_in(pc.ascii_lower(texts), options=_IS_MISSING))


def present(texts: pa.Array) -> pa.Array:
    return texts.filter(~gaps) if (gaps := is_missing(texts)).any() else texts


def fit_mark(texts: pa.Array, mark: str) -> np.ndarray:
    """Says of each text whether it is a number with this decimal mark."""
    return as_numpy(pc.match_substring_regex(texts, _NUMERALS[mark]))


def are_numbers(texts: pa.Array) -> np.ndarray:
    return fit_mark(texts, ".") | fit_mark(texts, ",")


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


def values(texts: pa.Array, mark: str) -> np.ndarray:
    """Returns the numbers, with NaN for any other text."""
    if mark == ".":  # Most columns need no more than this, and the others fail at their first odd cell.
        with contextlib.suppress(pa.ArrowInvalid):
            return as_numpy(texts.cast(pa.float64()))
        with contextlib.suppress(pa.ArrowInvalid):
            return as_numpy(pc.if_else(is_missing(texts), None, texts).cast(pa.float64()))
    plain = pc.replace_substring_regex(texts, f"[{_GROUP_MARKS[mark]}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, mark, "."), "\u2212", "-")
    return as_numpy(pc.if_else(fit_mark(texts, mark), plain, None).cast(pa.float64()))


def values_by_either_mark(texts: pa.Array) -> np.ndarray:
    return np.where(fit_mark(texts, "."), values(texts, "."), values(texts, ","))


def numbers_rows(name: str, column: pa.Array, lines: np.ndarray) -> bool:
    """Says whether a column is named as an identifier is, counts the lines, or starts each with a code."""
    if _ID_NAME.fullmatch(name):
        return True
    if not str(column[0]).removesuffix(".0").isdecimal():
        return False
    numbers = values(column.cast(pa.string()), ".")[np.argsort(lines)]
    if not np.all((numbers >= 0) & (numbers == np.floor(numbers))):
        return False
    is_counting = np.all(np.diff(numbers) > 0) and np.ptp(numbers) <= 2 * np.ptp(lines)
    return bool(is_counting or (name == "0" and np.median(numbers) >= 10**4))
