"""A DataFrame as cells of text, so that it is typed and encoded exactly as a file is."""

import re
import unicodedata
from collections import Counter
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._arrays import as_array, column_names
from pacbayes_jax.data._dataset import Cells
from pacbayes_jax.data._tables.numerals import TEXT
from pacbayes_jax.data._tables.sheet import SPACES

# How these end depends on other rows: one missing value turns 1 into 1.0, and one late hour adds 00:00:00.
_WHOLE = re.compile(r"(-?\d+)\.0")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d|-?\d+ days)( [\d:]{8})(?:(\.\d*[1-9])0*|\.0+)?([-+]\d\d:\d\d)?")


def numbers_of(x: Any, source: str) -> np.ndarray | None:
    """Returns `x` as an array, or None for a DataFrame that an array of numbers cannot stand for."""
    if column_names(x) is None:
        return as_array(x, source)
    kinds = list(_in_pandas(x).dtypes)
    if any(kind.name == "category" or _is_dictionary(kind) for kind in kinds):
        return None
    try:
        array = as_array(x, source)
    except (InputError, TypeError):
        return None
    is_plain = all(kind.kind in "iuf" for kind in kinds)
    return array if array.dtype.kind in "biuf" and (is_plain or not np.isnan(array).any()) else None


def has_only_numbers(x: Any) -> bool:
    """Says whether every column of a DataFrame has a numeric or Boolean type, whatever it lacks."""
    return all(kind.kind in "biuf" for kind in _in_pandas(x).dtypes)


def categorical_columns(x: Any) -> list[str]:
    pairs = zip(column_names(x) or [], _in_pandas(x).dtypes, strict=True)
    return [name for name, kind in pairs if kind.name == "category" or _is_dictionary(kind)]


def cells_of(x: Any, source: str) -> Cells:
    """Only the rows' values are read. A type's list of categories tells of every row, so it is not."""
    names, frame = tuple(column_names(x) or ()), _in_pandas(x)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two columns of {source} are named {repeated[0]!r}. Rename one.")
    texts = np.empty(frame.shape, TEXT)
    for index, (_, column) in enumerate(frame.items()):
        texts[:, index] = column_texts(column)
    categorical = frozenset(categorical_columns(x))
    return Cells(texts, names, np.arange(len(texts)), source, "Row", categorical, ".", is_frame=True)


def column_texts(column: Any) -> np.ndarray:
    """Writes a pandas Series as text. A number keeps every digit, and a missing value is empty."""
    kind = getattr(column.dtype, "numpy_dtype", column.dtype)
    if isinstance(kind, np.dtype) and kind.kind in "iuf":
        texts = column.to_numpy(kind, na_value=0).astype(TEXT)
        is_whole = np.strings.endswith(texts, ".0")
        texts[is_whole] = [text[:-2] for text in texts[is_whole].tolist()]
    elif column.dtype.name == "category":
        levels = np.append(column_texts(column.cat.categories.to_series()), np.array([""], TEXT))
        texts = levels[column.cat.codes.to_numpy()]
    else:
        texts = plain(np.array(list(map(str, column.tolist())), TEXT))
    texts[column.isna().to_numpy(bool)] = ""
    return texts


def plain(texts: np.ndarray) -> np.ndarray:
    """Spells each value in one way, however pandas or a file of it would write it."""
    values = texts.ravel().tolist()
    spellings = {text: _plain(text) for text in set(values)}
    return np.array([spellings[text] for text in values], TEXT).reshape(texts.shape)


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFC", text).strip(SPACES)
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if moment := _MOMENT.fullmatch(text):
        day, *rest = moment.groups("")
        return day + "".join(rest).removesuffix(" 00:00:00")
    return text


def _in_pandas(x: Any) -> Any:
    return x if hasattr(x, "iloc") else x.to_pandas()


def _is_dictionary(kind: Any) -> bool:
    return kind.name.startswith("dictionary<")
