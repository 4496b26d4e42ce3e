"""What a sample's labels and scales say of a certificate's assumptions."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from pacbayes_jax.data._dataset import Dataset, Table
from pacbayes_jax.data._texts import listed


def classes_assumption(names: Sequence[str]) -> str:
    which = f"those {len(names):,} classes: {listed(names)}" if names else "the classes that occur there"
    return (
        f"The list of classes was read from the data, so the bound covers only examples of {which}. To cover "
        "others, declare the classes in advance."
    )


def subgroups_assumption(dataset: Dataset) -> list[str]:
    """Independent rows need none, since their limits hold whichever subgroups occur."""
    if dataset.groups is None or not dataset.subgroups:
        return []
    return [f"The {len(dataset.subgroups.names):,} subgroups that occur in the data are all that there are."]


def unseen_classes_warning(labels: np.ndarray, groups: np.ndarray | None = None) -> list[str]:
    """Warns of classes with one example. By Good and Turing, their share estimates that of unseen ones."""
    unit, total = ("example", len(labels)) if groups is None else ("group", groups.max() + 1)
    if groups is not None:
        labels = np.unique(labels * np.int64(total) + groups) // total
    singletons = int(np.count_nonzero(np.bincount(labels) == 1))
    if not singletons:
        return []
    return [
        f"Classes with a single {unit} ({singletons:,} here) suggest that there are unseen classes, in "
        f"about {min(singletons / total, 1):.2%} of new {unit}s. The bound does not cover those. Declare "
        "all the classes, as data.classes or fit's classes."
    ]


def standardised_notes(x: object) -> list[str]:
    """Warns of columns with a mean of exactly 0 and a deviation of exactly 1, which is never by chance."""
    numbers = x.numbers if isinstance(x, Table) else x
    if not isinstance(numbers, np.ndarray) or numbers.dtype.kind != "f" or numbers.ndim != 2:
        return []
    centred = numbers[:, np.abs(numbers.mean(axis=0, dtype=np.float64)) < 1e-6]
    variance = centred.var(axis=0, dtype=np.float64)
    is_unit = np.isclose(variance, 1, rtol=1e-5) | np.isclose(variance, 1 - 1 / len(numbers), rtol=1e-5)
    is_continuous = np.any(centred % 1, axis=0)  # A balanced column of -1 and 1 is no sign of scaling.
    if not (count := np.count_nonzero(is_unit & is_continuous)):
        return []
    return [
        f"{count:,} of the columns have a mean of exactly 0 and a deviation of exactly 1, so they seem to "
        "have been standardised on these examples. The prior has then seen them, and the bound may be false. "
        "Scale by constants, or by statistics of other examples."
    ]


def lookalikes(names: Sequence[str]) -> list[list[str]]:
    """Finds names that may mean one thing, such as "no" and "NO.". "A+" and "A-" are meant to differ."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        folded = " ".join(unicodedata.normalize("NFKC", name).split()).rstrip(".,; ")
        # Single letters are often codes, in which case matters.
        spellings.setdefault(folded.casefold() if len(folded) > 1 else folded, []).append(name)
    return [alike for alike in spellings.values() if len(alike) > 1]


def lookalike_warnings(names: Sequence[str]) -> list[str]:
    return [
        f"The labels {' and '.join(map(repr, alike))} look alike, but count as separate classes. "
        "If they are one class, spell it in one way."
        for alike in lookalikes(names)
    ]
