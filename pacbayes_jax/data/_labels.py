"""From a user's labels to the numbers of classes, which are declared or read from the labels."""

import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._texts import listed, numbered, texts_of

NOT_CLASSES = (
    "To predict a quantity, set data.task=regression and data.max_error, or fit's task and max_error. If "
    "these really are classes, declare them, as data.classes or fit's classes."
)

DOZENS = 24  # So many whole numbers may be a quantity.
_MOST_CLASSES = 1000
_MOST_NUMERIC_CLASSES = 200
_MOST_FRACTIONAL_CLASSES = 10


def refuse_missing(texts: pa.Array, place: Callable[[int], str]) -> None:
    if (is_missing := numerals.is_missing(texts)).any():
        raise InputError(
            f"{place(int(is_missing.argmax()))}: the label is missing ({is_missing.sum():,} in all). Fill it "
            "in. Removing such rows is right only if new examples are chosen in the same way."
        )


def classes_of(
    texts: pa.Array, what: str, place: Callable[[int], str], declared: Sequence[str] = ()
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns each row's class number, and the classes' names.

    The names are in their declared order. Otherwise they are sorted, by value if all are numbers.
    """
    refuse_missing(texts, place)
    found, codes = numbered(texts)
    order = sorted(range(len(found)), key=found.__getitem__)
    spellings, classes = pa.array(found).take(order), np.argsort(order)[codes]
    first_rows = np.unique(classes, return_index=True)[1]
    if declared:
        return _among_declared(spellings, first_rows, declared, place)[classes], tuple(declared)
    names, most = spellings.to_pylist(), min(_MOST_CLASSES, max(len(texts) // 3, 2))
    for mark in ".,":
        numbers = numerals.values(spellings, mark)
        if not np.isnan(numbers).any():
            if not np.isfinite(numbers).all():
                raise InputError(
                    f"{place(first_rows[np.isinf(numbers)][0])}: the label is infinite. Correct it."
                )
            distinct, merged = np.unique(numbers, return_inverse=True)  # "1" and "1.0" are one class.
            is_whole = bool(np.all(distinct % 1 == 0))
            names, classes = [f"{value:.15g}" for value in distinct], merged[classes]
            if not np.array_equal(distinct, np.arange(len(distinct))):  # Those are class numbers.
                most = min(most, _MOST_NUMERIC_CLASSES if is_whole else _MOST_FRACTIONAL_CLASSES)
            break
    if len(names) > most:
        raise InputError(
            f"{what} has {len(names):,} different values in {len(texts):,} rows, so it looks continuous, or "
            f"like an identifier. {NOT_CLASSES}"
        )
    if len(names) < 2:
        raise InputError(f"{what} has only one class, {names[0]!r}. Classification needs two or more.")
    seen: dict[str, str] = {}
    for index, name in enumerate(names):
        # Single letters are often codes, in which case matters.
        if len(name) > 1 and (other := seen.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"{place(first_rows[index])}: the label {name!r} differs from {other!r} only in letter case. "
                "Spell each class in one way."
            )
    return classes.astype(np.int32), tuple(names)


def _among_declared(
    spellings: pa.Array, first_rows: np.ndarray, declared: Sequence[str], place: Callable[[int], str]
) -> np.ndarray:
    """Finds each spelling among the declared classes. If those are numbers, "1.0" is the class "1"."""
    keys: list[object] = [unicodedata.normalize("NFC", name).strip() for name in declared]
    found: list[object] = [unicodedata.normalize("NFC", name) for name in spellings.to_pylist()]
    if np.isfinite(numbers := numerals.values(texts_of(declared), ".")).all():
        keys, found = numbers.tolist(), numerals.values_by_either_mark(spellings).tolist()
    places = {key: index for index, key in enumerate(keys)}
    if len(places) < max(2, len(declared)):
        raise InputError(f"The declared classes are {listed(declared)}. List two or more, and each once.")
    for key, spelling, row in zip(found, spellings.to_pylist(), first_rows, strict=True):
        if key not in places:
            raise InputError(
                f"{place(row)}: the label {spelling!r} is not among the declared classes, which are "
                f"{listed(declared)}. Correct the label, or declare it too."
            )
    return np.array([places[key] for key in found], np.int32)
