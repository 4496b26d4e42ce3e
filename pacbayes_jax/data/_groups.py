"""From the identifiers of groups, such as patients, to each row's group number."""

import decimal
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._dataset import UNNAMED, Grouping
from pacbayes_jax.data._texts import numbered, texts_of

FEWEST_GROUPS = 20

_NUMBER = re.compile(r"[-+]?\d+(?:[.,]0*|\.\d+)?(?:e[-+]\d{1,3})?", re.ASCII)
_THOUSANDS = re.compile(r"\d{1,3}(?:[, '\u00a0\u202f]\d{3})+")
_PIECE = re.compile(r"^-|[^\W\d_]+|\d+(?:\.\d+)?")
# A spreadsheet shortens long numbers in this way, and a float is written so once it has lost digits.
_ROUNDED = re.compile(r"\d(?:[.,]\d{1,5})?E\+\d\d|\d(?:\.\d+)?e\+(?:1[6-9]|[2-9]\d)")


def grouping_of(texts: pa.Array, column: str, what: str, place: Callable[[int], str]) -> Grouping:
    """Numbers the groups in the order of their first rows, so that their names do not matter.

    Spellings that may mean one identifier are one group: cutting a group in two would make the bound false.
    """
    if (is_missing := numerals.is_missing(texts)).any():
        raise InputError(
            f"{place(int(is_missing.argmax()))}: the group is missing ({is_missing.sum():,} in all). Fill it "
            "in. Give a row a group of its own only if it is independent of every other row."
        )
    distinct, codes = numbered(texts)
    spellings: dict[object, list[str]] = {}
    for text in distinct:
        spellings.setdefault(_identity(text), []).append(text)
    if len(spellings) < FEWEST_GROUPS:
        raise InputError(
            f"{what} has too few groups: {len(spellings)}. Groups are split whole and the bound counts them, "
            f"not rows, so it needs {FEWEST_GROUPS}, and a useful certificate takes hundreds. Check that "
            "data.group, or fit's groups, gives each row's independent unit, such as its patient."
        )
    numbers = {text: number for number, alike in enumerate(spellings.values()) for text in alike}
    of_rows = np.array([numbers[text] for text in distinct], np.int32)[codes]
    notes = (*_merged(spellings.values()), *_kept_apart(spellings.values()), *_rounded(numbers))
    return Grouping(of_rows, column, notes)


def grouping_from(values: Any, rows: int, column: str, source: str) -> Grouping:
    """Takes one value of any type for each of the rows, by position."""
    what = f"The groups of {source}" if column == UNNAMED else f"The groups in {column!r} of {source}"
    if getattr(values, "shape", ())[1:] == (1,):
        values = np.asarray(values)[:, 0]
    shape = getattr(values, "shape", None)
    if shape is None and isinstance(values, Iterable) and not isinstance(values, str | Mapping | Set):
        values = values.to_pylist() if hasattr(values, "to_pylist") else list(values)
        shape = (len(values),)
    if shape is None or tuple(shape) != (rows,):
        found = f"are a {type(values).__name__}" if shape is None else f"have shape {tuple(shape)}"
        raise InputError(
            f"{what} {found}, but there are {rows:,} examples. Give one group for each example, in their "
            "order, or the name of a DataFrame's column."
        )
    # An array made of a list would round large whole numbers, so each value is written as it is.
    texts = texts_of(map(_text, values.tolist() if hasattr(values, "tolist") else values))
    what = (
        source[:1].upper() + source[1:] if column == UNNAMED else f"The group column {column!r} of {source}"
    )
    return grouping_of(texts, column, what, lambda row: f"Row {row} of {source}")


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        parts = list(map(_text, value))
        is_missing = any(part.lower() in numerals.MISSING for part in parts)
        return "" if is_missing else repr([str(_identity(part)) for part in parts])
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = "" if value is None else str(value)
    return "" if text == "NaT" and not isinstance(value, str) else text


def _identity(text: str) -> object:
    """Is equal for "P1" and "p1", and for "7", "7.0" and "007". It is exact however long a number is."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if not _NUMBER.fullmatch(folded):
        return folded
    return decimal.Decimal(folded.replace(",", ".")).normalize(decimal.Context(prec=len(folded)))


def _merged(spellings: Iterable[list[str]]) -> list[str]:
    # Whole numbers often gain ".0" on their way through a program, which is not worth a word.
    plain = (list(dict.fromkeys(text.removesuffix(".0") for text in alike)) for alike in spellings)
    if not (merged := [alike for alike in plain if len(alike) > 1]):
        return []
    first, second = (text[:40] for text in merged[0][:2])
    return [
        f"Groups such as {first!r} and {second!r} differ only in letter case, spaces or zeros, so each such "
        f"set counts as one group ({len(merged):,} in all). If they are separate groups, rename them."
    ]


def _kept_apart(spellings: Iterable[list[str]]) -> list[str]:
    """Warns of "P-01" beside "P1", and of "1,234" beside "1234". They are too unlike to be merged unasked."""
    seen: dict[tuple[str, ...], str] = {}
    for text, *_ in spellings:
        bare = re.sub(r"\D", "", text) if _THOUSANDS.fullmatch(text) else text.casefold()
        pieces = tuple(piece.lstrip("0") for piece in _PIECE.findall(bare))
        if (other := seen.setdefault(pieces, text)) != text:
            return [
                f"The groups {other[:40]!r} and {text[:40]!r} look alike, but count as two. If they are one "
                "group, the bound may be false: spell each group in one way."
            ]
    return []


def _rounded(texts: Iterable[str]) -> list[str]:
    if not (rounded := next(filter(_ROUNDED.fullmatch, texts), None)):
        return []
    return [
        f"The group {rounded!r} looks like a long identifier that was rounded. Separate groups may then "
        "count as one, and the bound may be false if other rows spell it in full. Store the groups as text."
    ]
