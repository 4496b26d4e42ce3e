"""Numbers and missing values as people write them."""

import re

import numpy as np

TEXT = np.dtypes.StringDType()

_MISSING = ("", "?", "na", "n/a", "nan", "null", "#n/a", "<na>")
_SPACED = " \u00a0\u202f'\u2019"  # Between groups of thousands, whatever the decimal mark.
_GROUP_MARKS = {".": "," + _SPACED, ",": "." + _SPACED}
_NUMERALS = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?|inf(?:inity)?)",
        re.IGNORECASE | re.ASCII,
    )
    for mark, groups in _GROUP_MARKS.items()
}
_DRESSED = re.compile(r"\(?[-+]?[$€£¥]?\s?[-+]?\d[\d.,\s]*\s?[%$€£¥]?\)?-?")


def is_missing(texts: np.ndarray) -> np.ndarray:
    missing = np.strings.str_len(texts) <= max(map(len, _MISSING))
    missing[missing] = [text.lower() in _MISSING for text in texts[missing].tolist()]
    return missing


def marks_that_fit(text: str) -> list[str]:
    """Returns the decimal marks with which the text is a number."""
    return [mark for mark, numeral in _NUMERALS.items() if numeral.fullmatch(text)]


def is_dressed_number(text: str) -> bool:
    """Says whether the text is a number with a currency, a percent sign or an accountant's minus."""
    return bool(_DRESSED.fullmatch(text))


def values(texts: np.ndarray, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers, with NaN for other texts, and marks the texts that are malformed, not missing."""
    numbers, is_present = np.full(len(texts), np.nan), ~is_missing(texts)
    numeral, plain = (
        _NUMERALS[mark],
        str.maketrans({"\u2212": "-", mark: "."} | dict.fromkeys(_GROUP_MARKS[mark])),
    )
    numbers[is_present] = [
        float(text.translate(plain)) if numeral.fullmatch(text) else np.nan
        for text in texts[is_present].tolist()
    ]
    return numbers, is_present & np.isnan(numbers)


def as_text(array: np.ndarray) -> np.ndarray:
    return np.strings.strip(array.astype(TEXT))
