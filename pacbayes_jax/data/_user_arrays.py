"""A user's arrays, DataFrame or pictures in memory, as a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._arrays import as_array, checked_numbers, column_names, network_inputs, widened
from pacbayes_jax.data._dataset import Dataset, Labelled, Pictures, Table, Targets, refuse_few
from pacbayes_jax.data._labels import classes_of, quantities_of
from pacbayes_jax.data._tables.cells import Cells, as_text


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
    return replace(from_examples(x, np.asarray(y), names, source, encode, classes, targets), **extras)


def from_examples(
    x: np.ndarray | Cells | Pictures,
    y: np.ndarray,
    names: list[str] | None,
    source: str,
    encode: bool,
    classes: Sequence[str],
    targets: Targets,
) -> Dataset:
    """With `encode`, rows of numbers are a table, as cells are. All else goes to the network as it is."""
    shape = (len(x),) if isinstance(x, Cells) else (x.sources if isinstance(x, Pictures) else x).shape
    check_lengths(shape, y, source, targets)
    labels, class_names = _targets(widened(y) if y.dtype.kind == "V" else y, source, classes, targets)
    examples: Any
    if isinstance(x, Cells | Pictures):
        examples = x
    elif encode and x.ndim <= 2:  # In a table, NaN is a missing value.
        numbers = checked_numbers(x, source, allows_nan=True)
        examples = Table(numbers.astype(np.float64), np.empty((len(x), 0), str))
    else:
        examples = network_inputs(x, source)
    return Dataset(
        Labelled(examples, labels),
        None,
        len(class_names),
        class_names=class_names,
        is_users=True,
        names=names,
        labels_are_text=isinstance(y.flat[0], str),
    )


def check_lengths(shape: tuple[int, ...], y: np.ndarray, source: str, targets: Targets) -> None:
    is_one_each = y.shape[1:] in ((), (1,)) or targets is Targets.ARRAYS
    if not (is_one_each and shape[:1] == y.shape[:1] != ()):
        raise InputError(
            f"The examples of {source} have shape {shape} and the labels {y.shape}. x must be one array, "
            "with one label for each example, not a one-hot row."
        )
    refuse_few(source, len(y))


def _targets(
    y: np.ndarray, source: str, classes: Sequence[str], targets: Targets
) -> tuple[np.ndarray, tuple[str, ...]]:
    if targets is Targets.ARRAYS:
        numbers = network_inputs(
            y.astype(np.int32) if y.dtype in (bool, np.uint8) else y, f"the targets of {source}"
        )
        return numbers.reshape(y.shape), ()

    def place(row: int) -> str:
        return f"Row {row} of {source}"

    if targets is Targets.QUANTITIES:
        return quantities_of(as_text(y.ravel()), place), ()
    return classes_of(as_text(y.ravel()), f"The label of {source}", place, classes)


def _packed(arrays: Mapping[str, Any], source: str) -> tuple[np.ndarray, Any]:
    from pacbayes_jax.data._packing import packed, packing_of

    return packed(arrays, packing := packing_of(arrays, source), source), packing
