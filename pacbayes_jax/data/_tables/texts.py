"""Finds a table's text column, and takes it out for an encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Cells, Table
from pacbayes_jax.data._labels import listed
from pacbayes_jax.data._tables import frames
from pacbayes_jax.data._tables.columns import Schema, is_free_text
from pacbayes_jax.data._tables.user_table import position


def are_texts(x: Any) -> bool:
    """Says whether this is a list, an array or a Series of strings, of which some may be missing."""
    is_listed = isinstance(x, list | tuple) or len(getattr(x, "shape", ())) == 1
    may_hold_text = getattr(getattr(x, "dtype", None), "kind", "O") in "OUT"
    return is_listed and may_hold_text and any(isinstance(each, str) for each in x)


def as_frame(texts: Any, name: str) -> Any:
    import pandas as pd  # Slow to import.

    return pd.DataFrame({name: pd.Series(list(texts), dtype=object)})


def declared_column(word: str, cells: Cells, all_names: Sequence[str]) -> str:
    """Returns the text column if it is known without reading a row. A position counts among `all_names`."""
    if not word:
        return cells.names[0] if len(cells.names) == 1 else ""
    names = all_names or cells.names
    if (name := names[position(word, names, "data.text")]) not in cells.names:
        raise InputError(
            f"data.text names {name!r}, which is the label, the group or ignored. Name an input."
        )
    return name


def found_column(cells: Cells) -> str:
    """Picks the text column, or none if all hold numbers. This is a fit, so give it the prior's rows only."""
    candidates = [name for name, mark in Schema.fit(cells).columns if not mark]
    free = [name for name in candidates if is_free_text(cells.texts[:, cells.names.index(name)])]
    if len(free or candidates) > 1:
        raise InputError(
            f"Any of the columns {listed(free or candidates)} of {cells.source} may be the text. Name it as "
            "data.text, or as fit's text=. To use several, join them into one."
        )
    return next(iter(free or candidates), "")


def without_text(table: Table, schema: Schema, name: str) -> tuple[list[str], Table]:
    """Returns the texts and the other columns. The schema has the text among its categories."""
    place = [column.name for column in schema.columns if not column.mark].index(name)
    # A text gets the same features from a DataFrame as from a file, whatever its line ends.
    texts = np.strings.replace(frames.plain(table.categories[:, place]), "\r\n", "\n")
    return texts.tolist(), Table(table.numbers, np.delete(table.categories, place, axis=1))


def schema_beside(schema: Schema, name: str) -> Schema:
    return Schema(tuple(each for each in schema.columns if each.name != name), schema.mixed, schema.serial)
