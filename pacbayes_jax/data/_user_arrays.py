"""A user's arrays, DataFrame or pictures in memory, as a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._arrays import as_array, checked_numbers, column_names, network_inputs, widened
from pacbayes_jax.data._dataset import Dataset, Labelled, Pictures, Table, Targets, refuse_few
from pacbayes_jax.data._labels import classes_of
from pacbayes_jax.data._texts import as_text


def from_arrays(
    x: Any, y: Any, source: str, encode: bool, classes: Sequence[str] = (), targets: Targets = Targets.CLASSES
) -> Dataset:
    """`x` may also be a DataFrame, pictures or a dictionary of arrays. A task's `y` may be a dictionary."""
    extras: dict[str, Any] = {}
    names = column_names(x)
    if isinstance(y, Mapping) and targets is Targets.ARRAYS:
        y, extras["target_packing"] = _packed(y, "y")
    if isinstance(x, Mapping):
        (x, extras["packing"]), encode = _packed(x, "x"), False
    elif names is not None:
        from pacbayes_jax.data._tables import frames  # Arrays need no code for tables.

        numbers, extras["unread"] = frames.numbers_of(x, source), frames.index_columns(x)
        if numbers is None and not encode:
            raise InputError(
                f"The columns of {source} hold text, categories or missing values, which a network cannot "
                "take as they are. Leave encode=False out, or give numbers."
            )
        x = frames.cells_of(x, source) if numbers is None else numbers
    elif not isinstance(x, Pictures):
        x = as_array(x, source)
    return replace(from_examples(x, np.asarray(y), source, encode, classes, targets), names=names, **extras)


def from_examples(
    x: Any, y: np.ndarray, source: str, encode: bool, classes: Sequence[str], targets: Targets
) -> Dataset:
    """With `encode`, rows of numbers are a table, as cells are. All else goes to the network as it is."""
    shape = x.shape if isinstance(x, np.ndarray) else (len(x),)
    is_one_each = y.shape[1:] in ((), (1,)) or targets is Targets.ARRAYS
    if not (is_one_each and shape[:1] == y.shape[:1] != ()):
        raise InputError(
            f"The examples of {source} have shape {shape} and the labels {y.shape}. x must be one array, "
            "with one label for each example, not a one-hot row."
        )
    refuse_few(source, len(y))
    labels, names = targets_of(widened(y) if y.dtype.kind == "V" else y, source, classes, targets)
    if isinstance(x, np.ndarray) and encode and x.ndim <= 2:  # In a table, NaN is a missing value.
        x = Table(checked_numbers(x, source, allows_nan=True).astype(np.float64), np.empty((len(x), 0), str))
    elif isinstance(x, np.ndarray):
        x = network_inputs(x, source)
    are_text = isinstance(y.flat[0], str)
    return Dataset(Labelled(x, labels), None, len(names), (), names, is_users=True, labels_are_text=are_text)


def targets_of(
    y: np.ndarray, source: str, classes: Sequence[str], targets: Targets
) -> tuple[np.ndarray, tuple[str, ...]]:
    if targets is Targets.ARRAYS:
        numbers = y.astype(np.int32) if y.dtype in (bool, np.uint8) else y
        return network_inputs(numbers, f"the targets of {source}").reshape(y.shape), ()
    texts, what = as_text(y.ravel()), f"The label of {source}"

    def place(row: int) -> str:
        return f"Row {row} of {source}"

    if targets is Targets.CLASSES:
        return classes_of(texts, what, place, classes)
    from pacbayes_jax.data._quantities import quantities_of

    return quantities_of(texts, what, place, numerals.values(texts, ".")), ()


def _packed(arrays: Mapping[str, Any], source: str) -> tuple[np.ndarray, Any]:
    from pacbayes_jax.data._packing import packed, packing_of

    return packed(arrays, packing := packing_of(arrays, source), source), packing
