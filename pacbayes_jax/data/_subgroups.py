"""The subgroups, such as hospitals or age bands, that get rates of their own."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._dataset import Dataset, Subgroups, Table
from pacbayes_jax.data._tables.frames import plain
from pacbayes_jax.data._tables.headings import position
from pacbayes_jax.data._texts import as_text, numbered

_MOST_SUBGROUPS = 100
_MISSING = "(missing)"


def subgroups_of(texts: pa.Array, column: str) -> Subgroups:
    values, codes = numbered(pc.if_else(numerals.is_missing(texts), _MISSING, texts))
    names, merged = np.unique(np.array(list(map(plain, values)), object), return_inverse=True)
    if len(names) > _MOST_SUBGROUPS:
        raise InputError(
            f"The subgroups in {column!r} are {len(names):,}, and at most {_MOST_SUBGROUPS} are certified. "
            "Cut a quantity into bands first. If these are patients or the like, name them as the group "
            "instead."
        )
    return Subgroups(column, tuple(names), merged.astype(np.int32)[codes])


def with_subgroups(dataset: Dataset, by: str) -> Dataset:
    """`by` names one of a table's inputs, or a column that is ignored."""
    x, columns = dataset.train.x, dict(dataset.unread)
    if cells := dataset.cells:
        columns |= zip(cells.names, cells.columns, strict=True)
    elif dataset.names:
        columns |= zip(dataset.names, (x.numbers if isinstance(x, Table) else x).T, strict=True)
    if not columns:
        raise InputError("data.by names a column, but the examples have none. Give a table or a DataFrame.")
    names = list(dataset.roles or columns)
    if (name := names[position(by, names, "data.by")]) not in columns:
        raise InputError(f"data.by names {name!r}, which is the label or the group. Name another column.")
    column = columns[name]
    texts = as_text(column) if isinstance(column, np.ndarray) else column
    return dataclasses.replace(dataset, subgroups=subgroups_of(texts, name))
