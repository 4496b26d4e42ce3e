"""A .npz or .npy file, as a data set or as new examples."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Dataset, Targets
from pacbayes_jax.data._files import refuse_large
from pacbayes_jax.data._groups import grouping_from
from pacbayes_jax.data._reading import Reading, having
from pacbayes_jax.data._tables import user_table
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.headings import matches
from pacbayes_jax.data._texts import as_text
from pacbayes_jax.data._user_arrays import from_arrays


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


def read_npz(path: Path, reading: Reading) -> Dataset:
    """Reads a data set from one array of examples and one of labels, or from one array for each column."""
    arrays = read_arrays(path)
    reading = reading._replace(label=reading.label or "y")
    roles = reading.roles(list(arrays))
    [label], others = having("label", roles), having("input", roles)
    if reading.encode and are_columns(arrays):
        return user_table.labelled(cells_of_arrays(arrays, path), reading)
    is_dictionary = len(others) > 1 and reading.targets is Targets.ARRAYS
    if (len(others) != 1 and not is_dictionary) or reading.categorical:
        raise InputError(
            f"Beside the labels, {path} must hold one array of examples, or one array for each column (which "
            f"data.categorical needs). It holds: {', '.join(others) or 'nothing'}. List any spare one in "
            "data.ignore, or name it as data.group if it says which rows belong together."
        )
    x = {name: arrays[name] for name in others} if is_dictionary else arrays[others[0]]
    dataset = from_arrays(x, arrays[label], str(path), reading.encode, reading.classes, reading.targets)
    rows = len(dataset.train.y)
    for group in having("group", roles):
        dataset = dataset.grouped(grouping_from(arrays[group], rows, group, str(path)))
    spare = {name: arrays[name] for name in having("ignored", roles) if arrays[name].shape == (rows,)}
    return replace(
        dataset, unread={name: as_text(each) for name, each in spare.items() if each.dtype.kind in "iufUM"}
    )


def examples_in(path: Path, by_column: bool) -> Any:
    """Returns a file's new examples: one array, or with `by_column` perhaps a DataFrame of its arrays."""
    arrays = read_arrays(path)
    if by_column and are_columns(arrays) and list(arrays) != ["x"]:
        import pandas as pd  # Slow to import.

        return pd.DataFrame(arrays)
    names = list(arrays)
    found = [names[index] for index in matches(["x"], names)[0]] or [name for name in names if name != "y"]
    if len(found) > 1:  # The groups may stand beside the examples.
        found = [name for name in found if arrays[name].ndim > 1]
    if len(found) != 1:
        raise InputError(f"{path} holds {', '.join(names) or 'nothing'}. Call the array of examples x.")
    return arrays[found[0]]


def cells_of_arrays(arrays: dict[str, np.ndarray], source: object) -> Cells:
    columns = tuple(map(as_text, arrays.values()))
    return Cells(tuple(arrays), columns, np.arange(len(columns[0])), str(source), "Row")


def are_columns(arrays: dict[str, np.ndarray]) -> bool:
    shapes = {array.shape for array in arrays.values()}
    return len(shapes) == 1 and len(shapes.pop()) == 1
