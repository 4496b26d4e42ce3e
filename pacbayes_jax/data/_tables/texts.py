"""Finds a table's text column, which goes to an encoder."""

from collections.abc import Sequence
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._tables.cells import Cells, listed
from pacbayes_jax.data._tables.column_notes import is_free_text
from pacbayes_jax.data._tables.columns import Typing, fitted_columns
from pacbayes_jax.data._tables.headings import position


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


def found_column(cells: Cells, typing: Typing) -> str:
    """Picks the text column, or none if all hold numbers. This is a fit, so give it the prior's rows only."""
    pairs = zip(fitted_columns(cells, typing), cells.columns, strict=True)
    candidates = {column.name: texts for column, texts in pairs if not column.decimal}
    chosen = [name for name, texts in candidates.items() if is_free_text(texts)] or list(candidates)
    if len(chosen) > 1:
        raise InputError(
            f"Any of the columns {listed(chosen)} of {cells.source} may be the text. Name it as "
            "data.text, or as fit's text=. To use several, join them into one."
        )
    return next(iter(chosen), "")
