"""Numbers and missing values as people write them."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax.data._texts import as_numpy

MISSING = ("", "?", "na", "n/a", "nan", "null", "#n/a", "<na>")

_IS_MISSING = pc.SetLookupOptions(pa.array(MISSING))
_SPACED = " \u00a0\u202f'\u2019"  # Between groups of thousands, whatever the decimal mark.
_GROUP_MARKS = {".": "," + _SPACED, ",": "." + _SPACED}
_NUMERALS = {
    mark: "(?i)^[-+\u2212]?"
    rf"(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:e[-+]?\d+)?|inf(?:inity)?)$"
    for mark, groups in _GROUP_MARKS.items()
}


def is_missing(texts: pa.Array) -> np.ndarray:
    return as_numpy(pc.is_in(pc.ascii_lower(texts), options=_IS_MISSING))


def present(texts: pa.Array) -> pa.Array:
    return texts.filter(~gaps) if (gaps := is_missing(texts)).any() else texts


def fit_mark(texts: pa.Array, mark: str) -> np.ndarray:
    """Says of each text whether it is a number with this decimal mark."""
    return as_numpy(pc.match_substring_regex(texts, _NUMERALS[mark]))


def are_numbers(texts: pa.Array) -> np.ndarray:
    return fit_mark(texts, ".") | fit_mark(texts, ",")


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
