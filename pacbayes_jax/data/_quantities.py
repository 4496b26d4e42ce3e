"""Tells a label of many whole numbers, such as an age, from a list of classes."""

import numpy as np
from scipy import stats

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Dataset, Table
from pacbayes_jax.data._labels import DOZENS, NOT_CLASSES
from pacbayes_jax.data._tables import numerals
from pacbayes_jax.data._tables.cells import Cells, texts_of
from pacbayes_jax.data._tables.numerals import numbers_rows

_SAMPLE_ROWS = 2000


def question_ordered(dataset: Dataset) -> None:
    """Refuses dozens of whole numbers as classes, where they look like a count, an age or a price."""
    names, (x, y) = dataset.class_names, dataset.train
    values = numerals.values(texts_of(names), ".")
    if dataset.labels_are_text or np.isnan(values).any():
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
        len(np.unique(each)) > DOZENS
        and abs(stats.spearmanr(each, y[rows], nan_policy="omit").statistic) > close
        for each in inputs
    ):
        raise InputError(
            f"The label has {len(names):,} whole values, from {names[0]} to {names[-1]}, so it looks like a "
            f"quantity, not like classes. {NOT_CLASSES}"
        )
