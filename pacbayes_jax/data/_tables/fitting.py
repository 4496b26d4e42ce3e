"""Fits a table's encoding to the prior's rows, and encodes every part with it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pacbayes_jax.data._dataset import Dataset, Labelled, Table
from pacbayes_jax.data._dependence.sign import Sign
from pacbayes_jax.data._preprocessing import Transform
from pacbayes_jax.data._tables import texts
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.column_notes import column_notes
from pacbayes_jax.data._tables.columns import Typing
from pacbayes_jax.data._tables.sheet import is_filled

_OUTLIER_LIMIT = 10.0  # Deviations. One wild number in a user's file would otherwise blow training up.
_GAPS_ELSEWHERE = (
    "The DataFrame was standardised because it has missing values, but none is in the prior's rows, so other "
    "rows decided that. The bound assumes that it was decided in advance: pass encode=True."
)


class EncodedTable(NamedTuple):
    """`texts` has each part's column of text, if one goes to an encoder."""

    parts: list[Labelled]
    transform: Transform
    unknown: dict[str, float]
    texts: tuple[np.ndarray | None, ...] | None
    notes: list[str]


def encoded_table(
    dataset: Dataset, part: Callable[[int], Labelled], text: str | None, typing: Typing, signs: Sequence[Sign]
) -> EncodedTable:
    """`part` gives the prior's rows, the bound's or the test's. `text` is None without an encoder."""
    rows = part(0).x
    if isinstance(rows, Cells) and text == "":
        text = texts.found_column(rows, typing)
    limit = _OUTLIER_LIMIT if dataset.is_users else None
    transform = Transform.fit(rows, text or "", limit, typing, dataset.names)
    notes = [_GAPS_ELSEWHERE] if dataset.encoded_for_gaps and not _has_gaps(rows) else []
    if isinstance(rows, Cells):
        # To ignore a repeated identifier is no cure, so it gets no such advice.
        notes += column_notes(rows, transform.columns, {transform.text, *(sign.column for sign in signs)})
    del rows
    encoded, labels = zip(*((transform.encode(x), y) for x, y in map(part, range(3))), strict=True)
    pa.default_memory_pool().release_unused()  # Training cannot reuse what Arrow keeps.
    return EncodedTable(
        [Labelled(each.x, y) for each, y in zip(encoded, labels, strict=True)],
        transform,
        {name: count / len(labels[1]) for name, count in encoded[1].unknown.items()},
        tuple(each.texts for each in encoded) if transform.text else None,
        notes + encoded[1].notes if isinstance(dataset.train.x, Cells) else notes,
    )


def _has_gaps(x: Table | Cells) -> bool:
    if isinstance(x, Table):
        return bool(np.isnan(x.numbers).any())
    return not all(is_filled(column).all() for column in x.columns)
