"""A user's arrays, in memory or in a .npz file, as a data set."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._arrays import checked_numbers, column_names, network_inputs, widened
from pacbayes_jax.data._dataset import Cells, Dataset, Grouping, Labelled, Table
from pacbayes_jax.data._dependence.identifiers import with_identifier_notes
from pacbayes_jax.data._files import refuse_large
from pacbayes_jax.data._groups import grouping_from
from pacbayes_jax.data._labels import classes_of
from pacbayes_jax.data._pictures.decoding import Pictures
from pacbayes_jax.data._tables import frames, numerals, user_table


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
    label = names[user_table.position(reading.label, names, "data.label")]
    if reading.encode and (cells := as_columns(path, arrays)):
        return user_table.labelled(path, cells, reading, ())
    ignored = [
        names[user_table.position(word, names, "data.ignore")]
        for word in user_table.words(reading.ignore, names)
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
    spare = {name: arrays[name] for name in ignored if name not in (label, group)}
    columns = (
        (name, numerals.as_text(array))
        for name, array in spare.items()
        if array.shape == (rows,) and array.dtype.kind in "iufU"
    )
    return with_identifier_notes(dataset, columns, dict.fromkeys(spare, "ignored"))


def as_columns(path: Path, arrays: dict[str, np.ndarray]) -> Cells | None:
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        return None
    texts = np.stack([numerals.as_text(array) for array in arrays.values()], axis=1)
    return Cells(texts, tuple(arrays), np.arange(shape[0]), str(path), unit="Row")


def from_arrays(
    x: Any, y: Any, source: str, encode: bool, classes: Sequence[str] = (), grouping: Grouping | None = None
) -> Dataset:
    """Makes a data set from an array or a DataFrame."""
    if isinstance(x, Pictures):
        return from_examples(x, np.asarray(y), None, source, encode, classes).grouped(grouping or Grouping())
    names, numbers = column_names(x), frames.numbers_of(x, source)
    if numbers is None and not encode:
        raise InputError(
            f"The columns of {source} hold text, categories or missing values, which a network cannot take "
            "as they are. Leave encode=False out, or give numbers."
        )
    examples = frames.cells_of(x, source) if numbers is None else numbers
    dataset = from_examples(examples, np.asarray(y), names, source, encode, classes).grouped(
        grouping or Grouping()
    )
    columns = (examples.texts if isinstance(examples, Cells) else examples).T
    return with_identifier_notes(dataset, zip(names, columns, strict=True), {}) if names else dataset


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
        (x.texts if isinstance(x, Cells) else x.sources if isinstance(x, Pictures) else x).shape, y, source
    )
    y = y.ravel()
    y = widened(y) if y.dtype.kind == "V" else y
    labels, class_names = classes_of(
        numerals.as_text(y), f"The label of {source}", lambda row: f"Row {row} of {source}", classes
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
