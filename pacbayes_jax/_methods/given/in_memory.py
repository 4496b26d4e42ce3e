"""A Python caller's examples for a given predictor. Any input will do, if the predictor takes it."""

import dataclasses
from typing import Any

import numpy as np
import scipy

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.given.calling import length_of
from pacbayes_jax._methods.settings import Data
from pacbayes_jax.data import _arrays as arrays
from pacbayes_jax.data._dataset import UNNAMED, Dataset, Labelled
from pacbayes_jax.data._groups import grouping_from
from pacbayes_jax.data._subgroups import subgroups_of
from pacbayes_jax.data._tables import frames
from pacbayes_jax.data._tables.headings import cut_column, position
from pacbayes_jax.data._texts import as_text
from pacbayes_jax.data._user_arrays import targets_of


def examples_in_memory(x: Any, y: Any, groups: Any, by: Any, data: Data) -> Dataset:
    """`by` has each example's subgroup, or names a column of `x`."""
    labels, size, names = np.asarray(y), length_of(x), arrays.column_names(x)
    if labels.shape not in ((size,), (size, 1)) or not size:
        raise InputError(
            f"There are {size:,} examples, but the labels have shape {labels.shape}, so their length is "
            "wrong. Give one label for each example, and not a one-hot row."
        )
    targets, classes = targets_of(labels, "the data", data.classes, data.targets)
    examples = Dataset(
        Labelled(_checkable(x), targets),
        None,
        len(classes),
        class_names=classes,
        is_users=True,
        labels_are_text=isinstance(labels.flat[0], str),
        names=names,
        unread=frames.index_columns(x) if names else {},
    )
    if groups is not None:
        examples = examples.grouped(grouping_from(groups, size, data.group or UNNAMED, "the data"))
    if by is None:
        return examples
    if isinstance(by, str):
        if not names:
            raise InputError(f"by is {by!r}, but x is no DataFrame. Give one subgroup for each example.")
        by = cut_column(x, position(by, names, "by"))[1]
    if np.shape(by) != (size,):
        raise InputError(
            f"by has shape {np.shape(by)}, but must give a subgroup for each of {size:,} examples."
        )
    is_column = hasattr(by, "iloc")
    texts = frames.column_texts(by) if is_column else as_text(np.asarray(by))
    return dataclasses.replace(examples, subgroups=subgroups_of(texts, data.by))


def _checkable(x: Any) -> Any:
    """Returns the inputs as cells or as an array, or None if they are no table, texts or numbers."""
    x = frames.as_frame(x, "text") if arrays.are_texts(x) else x
    if arrays.column_names(x) is not None:
        numbers = frames.numbers_of(x, "x")
        return frames.cells_of(x, "x") if numbers is None else numbers
    try:
        array = arrays.as_array(x, "x") if not scipy.sparse.issparse(x) else _sketch(x)
    except (InputError, TypeError, RuntimeError):
        return None
    if array.dtype.kind not in "biuf":
        return None
    return array[:, None] if array.ndim == 1 else array


def _sketch(x: Any) -> np.ndarray:
    """Two random projections of each sparse row are equal only for copies."""
    return x @ np.random.default_rng(0).normal(size=(x.shape[1], 2))
