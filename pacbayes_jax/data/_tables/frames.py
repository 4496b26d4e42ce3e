"""A DataFrame as cells of text, so that it is typed and encoded exactly as a file is."""

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._arrays import as_array, column_names
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.headings import distinct_names
from pacbayes_jax.data._texts import SPACES, as_text, by_value, texts_of

# How these end depends on other rows: one missing value turns 1 into 1.0, and one late hour adds 00:00:00.
_WHOLE = re.compile(r"(-?\d+)\.0")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d|-?\d+ days)( [\d:]{8})(?:(\.\d*[1-9])0*|\.0+)?([-+]\d\d:\d\d)?")
_NUMERIC = ("floating", "integer", "mixed-integer-float", "decimal")


def numbers_of(x: Any, source: str) -> np.ndarray | None:
    """Returns a DataFrame as an array, or None if an array of numbers cannot stand for it."""
    if categorical_columns(x):
        return None
    try:
        array = as_array(x, source)
    except (InputError, TypeError):
        return None
    is_plain = all(kind.kind in "iuf" for kind in in_pandas(x).dtypes)
    return array if array.dtype.kind in "biuf" and (is_plain or not np.isnan(array).any()) else None


def has_only_numbers(x: Any) -> bool:
    """Says whether every column of a DataFrame has a numeric or Boolean type, whatever it lacks."""
    return all(kind.kind in "biuf" for kind in in_pandas(x).dtypes)


def categorical_columns(x: Any) -> list[str]:
    pairs = zip(column_names(x) or [], in_pandas(x).dtypes, strict=True)
    return [name for name, kind in pairs if kind.name.startswith(("category", "dictionary<"))]


def cells_of(x: Any, source: str) -> Cells:
    """Only the rows' values are read. A type's list of categories tells of every row, so it is not."""
    from pandas.api.types import infer_dtype  # Slow to import.

    names = distinct_names(column_names(x) or (), source)
    columns = dict(zip(names, (column for _, column in in_pandas(x).items()), strict=True))
    return Cells(
        names,
        tuple(map(column_texts, columns.values())),
        np.arange(len(x)),
        source,
        "Row",
        categorical=frozenset(categorical_columns(x)),
        stored=frozenset(
            name for name, column in columns.items() if infer_dtype(column.dropna()) in _NUMERIC
        ),
        decimal=".",
        is_frame=True,
    )


def column_texts(column: Any) -> pa.Array:
    """Writes a pandas Series or Index as text. A number keeps every digit, and a missing value is empty."""
    kind = getattr(column.dtype, "numpy_dtype", column.dtype)
    if isinstance(kind, np.dtype) and kind.kind in "iuf":
        texts = pc.replace_substring_regex(as_text(column.to_numpy(kind, na_value=0)), r"\.0$", "")
    elif column.dtype.name == "category":
        texts = column_texts(column.array.categories).take(
            pa.array(column.array.codes, mask=column.array.isna())
        )
    else:
        texts = texts_of(by_value(plain, pa.array(list(map(str, column.tolist())), pa.string())))
    return pc.if_else(np.asarray(column.isna(), bool), "", texts)


def plain(text: str) -> str:
    """Spells a value in one way, however pandas would write it."""
    text = unicodedata.normalize("NFC", text).strip(SPACES)
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if moment := _MOMENT.fullmatch(text):
        day, *rest = moment.groups("")
        return day + "".join(rest).removesuffix(" 00:00:00")
    return text


def in_pandas(x: Any) -> Any:
    return x if hasattr(x, "iloc") else x.to_pandas()


def index_columns(x: Any) -> dict[str, Any]:
    """A pandas DataFrame often keeps its times or its patients in its index."""
    levels = map(x.index.get_level_values, range(x.index.nlevels)) if hasattr(x, "iloc") else ()
    return {
        str(level.name or "index"): column_texts(level)
        for level in levels
        if isinstance(level.name, str) or level.dtype.kind == "M"
    }


def as_frame(texts: Any, name: str) -> Any:
    import pandas as pd  # Slow to import.

    return pd.DataFrame({name: pd.Series(list(texts), dtype=object)})
