"""From a user's labels to class numbers. The list of classes is taken as known in advance."""

import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from pacbayes_jax._data import numerals
from pacbayes_jax._errors import InputError

_MOST_CLASSES = 1000
_MOST_NUMERIC_CLASSES = 200
_MOST_FRACTIONAL_CLASSES = 10


def classes_of(
    texts: np.ndarray, what: str, place: Callable[[int], str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's class, and the classes' names, sorted by value if all are numbers."""
    if (is_missing := numerals.is_missing(texts)).any():
        raise InputError(
            f"{place(int(is_missing.argmax()))}: the label is missing ({is_missing.sum():,} in all). Fill it "
            "in. Removing such rows is right only if new examples are chosen in the same way."
        )
    spellings, first_rows, classes = np.unique(texts, return_index=True, return_inverse=True)
    names, most = spellings.tolist(), min(_MOST_CLASSES, max(len(texts) // 3, 2))
    for mark in ".,":
        numbers, is_bad = numerals.values(spellings, mark)
        if not is_bad.any():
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
            "like an identifier. Certificates are for classification: choose another label, or bin it."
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


def lookalike_warnings(names: Sequence[str]) -> list[str]:
    """Of classes that may be one. Only closing marks are overlooked: "A+" and "A-" are meant to differ."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(unicodedata.normalize("NFKC", name).rstrip(".,; "), []).append(name)
    return [
        f"The labels {' and '.join(map(repr, alike))} look alike, but count as separate classes. "
        "If they are one class, spell it in one way."
        for alike in spellings.values()
        if len(alike) > 1
    ]
