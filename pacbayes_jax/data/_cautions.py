"""What a sample's labels and scales say of a certificate's assumptions."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Dataset, Table
from pacbayes_jax.data._labels import NOT_CLASSES
from pacbayes_jax.data._tables import numerals
from pacbayes_jax.data._tables.cells import Cells, listed, texts_of
from pacbayes_jax.data._tables.numerals import numbers_rows

_DOZENS = 24
_SAMPLE_ROWS = 2000


def classes_assumption(names: Sequence[str]) -> str:
    which = f"those {len(names):,} classes: {listed(names)}" if names else "the classes that occur there"
    return (
        f"The list of classes was read from the data, so the bound covers only examples of {which}. To cover "
        "others, declare the classes in advance."
    )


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


def question_ordered(dataset: Dataset) -> None:
    """Refuses dozens of whole numbers as classes, where they look like a count, an age or a price."""
    names, (x, y) = dataset.class_names, dataset.train
    values = numerals.values(texts_of(names), ".")
    if len(names) < _DOZENS or dataset.labels_are_text or np.isnan(values).any():
        return
    counts, span = np.bincount(y), np.ptp(values) + 1
    are_class_numbers = values[0] in (0, 1) and span == len(names)
    are_codes = span > 3 * len(names) and counts.min() > counts.max() / 5
    rows = np.arange(0, len(y), len(y) // _SAMPLE_ROWS + 1)
    if isinstance(x, Cells):
        pairs = zip(x.names, x[rows].columns, strict=True)
        inputs = [
            numerals.values_by_either_mark(each) for name, each in pairs if not numbers_rows(name, each, rows)
        ]
    else:
        x = x.numbers if isinstance(x, Table) else x
        inputs = list(x[rows].T) if getattr(x, "ndim", 0) == 2 else []
    # Classes in no order would follow some input this closely only by a rare chance.
    close = max(0.3, 4.5 / np.sqrt(len(names)))
    if not (are_class_numbers or are_codes) or any(
        len(np.unique(each)) > _DOZENS
        and abs(stats.spearmanr(each, y[rows], nan_policy="omit").statistic) > close
        for each in inputs
    ):
        raise InputError(
            f"The label has {len(names):,} whole values, from {names[0]} to {names[-1]}, so it looks like a "
            f"quantity, not like classes. {NOT_CLASSES}"
        )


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
