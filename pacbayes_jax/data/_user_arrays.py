"""A user's arrays, in memory or in a .npz file, as a data set."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._arrays import checked_numbers, column_names, network_inputs, widened
from pacbayes_jax.data._dataset import Dataset, Labelled, Table
from pacbayes_jax.data._files import refuse_large
from pacbayes_jax.data._groups import grouping_from
from pacbayes_jax.data._labels import classes_of
from pacbayes_jax.data._pictures.decoding import Pictures
from pacbayes_jax.data._tables import frames, user_table
from pacbayes_jax.data._tables.cells import Cells, as_text, matches, position, positions


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Reads a .npz or .npy file, and never unpickles. A .npy file's one array is called x."""
    try:
        refuse_large(path, path.stat().st_size)
        if not zipfile.is_zipfile(path):
            return {"x": np.load(path, allow_pickle=False)}
        with np.load(path, allow_pickle=False) as archive:
            refuse_large(path, sum(member.file_size for member in archive.zip.infolist()))
            return {name: np.asarray(archive[name]) for name in archive}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {path}: {str(error).split('. ')[0]}. Save arrays of numbers or text with "
            "numpy.savez."
        ) from error


def read_npz(path: Path, reading: user_table.Reading) -> Dataset:
    """Reads a data set from one array of examples and one of labels, or from one array for each column."""
    arrays = read_arrays(path)
    reading, names = reading._replace(label=reading.label or "y"), list(arrays)
    label = names[position(reading.label, names, "data.label")]
    if reading.encode and _are_columns(arrays):
        columns, lines = tuple(map(as_text, arrays.values())), np.arange(len(arrays[label]))
        return user_table.labelled(Cells(tuple(names), columns, lines, str(path), "Row"), reading)
    ignored = [
        names[each] for each in positions(user_table.words(reading.ignore, names), names, "data.ignore")
    ]
    place = user_table.group_position(reading.group, names, names.index(label))
    group = None if place is None else names[place]
    others = [name for name in names if name not in (label, group, *ignored)]
    if len(others) != 1 or reading.categorical:
        raise InputError(
            f"Beside the labels, {path} must hold one array of examples, or one array for each column (which "
            f"data.categorical needs). It holds: {', '.join(others) or 'nothing'}. List any spare one in "
            "data.ignore, or name it as data.group if it says which rows belong together."
        )
    dataset = from_arrays(arrays[others[0]], arrays[label], str(path), reading.encode, reading.classes)
    rows = len(dataset.train.y)
    if group is not None:
        dataset = dataset.grouped(grouping_from(arrays[group], rows, group, str(path)))
    spare = (name for name in ignored if name not in (label, group) and arrays[name].shape == (rows,))
    return replace(
        dataset, unread={name: as_text(arrays[name]) for name in spare if arrays[name].dtype.kind in "iufUM"}
    )


def examples_in(path: Path, by_column: bool) -> Any:
    """Returns a file's new examples: one array, or with `by_column` perhaps a DataFrame of its arrays."""
    arrays = read_arrays(path)
    if by_column and _are_columns(arrays) and list(arrays) != ["x"]:
        import pandas as pd  # Slow to import.

        return pd.DataFrame(arrays)
    names = list(arrays)
    found = [names[index] for index in matches(["x"], names)[0]] or [name for name in names if name != "y"]
    if len(found) > 1:  # The groups may stand beside the examples.
        found = [name for name in found if arrays[name].ndim > 1]
    if len(found) != 1:
        raise InputError(f"{path} holds {', '.join(names) or 'nothing'}. Call the array of examples x.")
    return arrays[found[0]]


def _are_columns(arrays: dict[str, np.ndarray]) -> bool:
    shapes = {array.shape for array in arrays.values()}
    return len(shapes) == 1 and len(shapes.pop()) == 1


def from_arrays(x: Any, y: Any, source: str, encode: bool, classes: Sequence[str] = ()) -> Dataset:
    """Makes a data set from an array, a DataFrame or pictures."""
    examples: Any = x if isinstance(x, Pictures) else frames.numbers_of(x, source)
    if examples is None and not encode:
        raise InputError(
            f"The columns of {source} hold text, categories or missing values, which a network cannot take "
            "as they are. Leave encode=False out, or give numbers."
        )
    examples = frames.cells_of(x, source) if examples is None else examples
    dataset = from_examples(examples, np.asarray(y), column_names(x), source, encode, classes)
    return replace(dataset, unread=index_columns(x))


def index_columns(x: Any) -> dict[str, Any]:
    """A pandas DataFrame often keeps its times or its patients in its index."""
    levels = map(x.index.get_level_values, range(x.index.nlevels)) if hasattr(x, "iloc") else ()
    return {
        str(level.name or "index"): frames.column_texts(level)
        for level in levels
        if isinstance(level.name, str) or level.dtype.kind == "M"
    }


def from_examples(
    x: np.ndarray | Cells | Pictures,
    y: np.ndarray,
    names: list[str] | None,
    source: str,
    encode: bool,
    classes: Sequence[str],
) -> Dataset:
    """With `encode`, rows of numbers are a table, as cells are. All else goes to the network as it is."""
    check_lengths(
        (len(x),) if isinstance(x, Cells) else (x.sources if isinstance(x, Pictures) else x).shape, y, source
    )
    y = y.ravel()
    y = widened(y) if y.dtype.kind == "V" else y
    labels, class_names = classes_of(
        as_text(y), f"The label of {source}", lambda row: f"Row {row} of {source}", classes
    )
    is_text = isinstance(y[0], str)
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
        (),
        class_names,
        is_users=True,
        names=names,
        labels_are_text=is_text,
    )


def check_lengths(shape: tuple[int, ...], y: np.ndarray, source: str) -> None:
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.ndim != 1 or shape[:1] != y.shape:
        raise InputError(
            f"The examples of {source} have shape {shape} and the labels {y.shape}. x must be one array, "
            "with one label for each example, not a one-hot row."
        )
    user_table.refuse_few(source, len(y))
