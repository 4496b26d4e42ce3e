"""Labels that are quantities: a regression's targets, and whole numbers that were taken for classes."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._dataset import Dataset, Table
from pacbayes_jax.data._dependence.identifiers import numbers_rows
from pacbayes_jax.data._input_format import TargetScaling
from pacbayes_jax.data._labels import DOZENS, NOT_CLASSES, refuse_missing
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._texts import texts_of

_SAMPLE_ROWS = 2000
_LARGEST = 1e30  # Of a target, raw or standardised. It leaves float32 room for a sum of errors.


def quantities_of(texts: pa.Array, what: str, place: Callable[[int], str], values: np.ndarray) -> np.ndarray:
    """Checks the `values` that were read from the `texts`, which are NaN where a text is no number."""
    refuse_missing(texts, place)
    if (is_bad := ~(np.abs(values) <= _LARGEST)).any():
        row = int(is_bad.argmax())
        problem = f"infinite, or beyond {_LARGEST:g}"
        if np.isnan(values[row]):
            problem = "no number, or lacks the decimal mark or the unit that the targets were read with"
        raise InputError(
            f"{place(row)}: the target {texts[row].as_py()[:80]!r} is {problem} ({is_bad.sum():,} in all). "
            "Write it as a plain number, such as 1234.5. To predict classes, set no task."
        )
    if not np.ptp(values):
        raise InputError(f"{what} is {values[0]:.15g} in every row, so there is nothing to predict.")
    return values


def standardised(parts: list[np.ndarray]) -> tuple[TargetScaling, list[np.ndarray]]:
    """Scales each part's targets by the first part's, which are the prior's. Medians resist wild targets."""
    centre = float(np.median(parts[0]))
    deviations = np.abs(parts[0] - centre)
    spread = float(1.5 * np.median(deviations) or deviations.mean() or 1)
    if (farthest := np.abs(np.concatenate(parts) - centre).max()) > _LARGEST * spread:
        raise InputError(
            f"A target is {farthest:g} from the median, where the usual distance is {spread:g}. Correct it, "
            "or predict the targets' logarithm."
        )
    return TargetScaling(centre, spread), [(y - centre) / spread for y in parts]


def question_ordered(dataset: Dataset) -> None:
    """Refuses dozens of whole numbers as classes, where they look like a count, an age or a price."""
    from scipy import stats  # Slow to import.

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
