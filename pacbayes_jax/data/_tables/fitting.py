"""Fits a table's encoding to the prior's rows, and encodes every part with it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Dataset, Table
from pacbayes_jax.data._dependence.sign import Sign
from pacbayes_jax.data._preprocessing import Transform
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.column_notes import column_notes, is_free_text
from pacbayes_jax.data._tables.columns import fitted_columns
from pacbayes_jax.data._tables.headings import position
from pacbayes_jax.data._tables.sheet import is_filled
from pacbayes_jax.data._texts import listed

_OUTLIER_LIMIT = 10.0  # Deviations. One wild number in a user's file would otherwise blow training up.
_GAPS_ELSEWHERE = (
    "The DataFrame was standardised because it has missing values, but none is in the prior's rows, so other "
    "rows decided that. The bound assumes that it was decided in advance: pass encode=True."
)


def encoded_table(
    dataset: Dataset, parts: Iterator[Table | Cells], text: str, reading: Reading, signs: Sequence[Sign]
) -> tuple[list[np.ndarray], dict[str, Any], list[str]]:
    """`parts` yields the prior's rows, the bound's and the test's.

    Returns each part's inputs, the fields of `Splits` that only a table has, and any notes.
    """
    rows = next(parts)
    if isinstance(rows, Cells) and reading.has_text:
        text = text or _found_column(rows, reading)
    transform = Transform.fit(
        rows, text, _OUTLIER_LIMIT if dataset.is_users else None, reading, dataset.names
    )
    notes = [_GAPS_ELSEWHERE] if dataset.encoded_for_gaps and not _has_gaps(rows) else []
    if isinstance(rows, Cells):
        # To ignore a repeated identifier is no cure, so it gets no such advice.
        notes += column_notes(rows, transform.columns, {text, *(sign.column for sign in signs)})
    encoded = [transform.encode(rows)]
    del rows  # One part's raw rows are in memory at a time.
    encoded += map(transform.encode, parts)
    pa.default_memory_pool().release_unused()  # Training cannot reuse what Arrow keeps.
    bound = encoded[1]
    fields = {
        "transform": transform,
        "unknown": {name: count / len(bound.x) for name, count in bound.unknown.items()},
        "unencoded": tuple(each.texts for each in encoded) if text else None,
    }
    return [each.x for each in encoded], fields, notes + bound.notes if dataset.cells else notes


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


def _found_column(cells: Cells, reading: Reading) -> str:
    """Picks the text column, or none if all hold numbers. This is a fit, so give it the prior's rows only."""
    pairs = zip(fitted_columns(cells, reading), cells.columns, strict=True)
    candidates = {column.name: texts for column, texts in pairs if not column.decimal}
    chosen = [name for name, texts in candidates.items() if is_free_text(texts)] or list(candidates)
    if len(chosen) > 1:
        raise InputError(
            f"Any of the columns {listed(chosen)} of {cells.source} may be the text. Name it as "
            "data.text, or as fit's text=. To use several, join them into one."
        )
    return next(iter(chosen), "")


def _has_gaps(x: Table | Cells) -> bool:
    if isinstance(x, Table):
        return bool(np.isnan(x.numbers).any())
    return not all(is_filled(column).all() for column in x.columns)
