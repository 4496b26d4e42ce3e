"""What a folder's metadata.csv says of each picture."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.formats import read_sheet
from pacbayes_jax.data._tables.headings import position
from pacbayes_jax.data._tables.sheet import named_cells
from pacbayes_jax.data._tables.user_table import targets_in
from pacbayes_jax.data._texts import listed

METADATA = "metadata.csv"


def metadata_of(folder: Path, names: Sequence[str]) -> Cells:
    """Returns the columns beside file_name, with exactly one row for each of the pictures, in their order."""
    path = folder / METADATA
    cells = named_cells(read_sheet(path, Reading("file_name")), True)
    key = position("file_name", cells.names, f"The layout of {path}")
    files = [posixpath.normpath(each.replace("\\", "/")) for each in cells.columns[key].to_pylist()]
    faults = {
        "names files that are no pictures in its folder": sorted(set(files) - set(names)),
        "has no row for": sorted(set(names) - set(files)),
        "has several rows for": [name for name, count in Counter(files).items() if count > 1],
    }
    if found := [f"{fault}: {listed(which, 5)}" for fault, which in faults.items() if which]:
        raise InputError(
            f"{path} {'; and '.join(found)}. Give each picture one row, with its path within the folder as "
            "file_name."
        )
    rows = {name: row for row, name in enumerate(files)}
    return cells[np.array([rows[name] for name in names])].without(key)


def labels_in(cells: Cells, reading: Reading) -> tuple[np.ndarray, tuple[str, ...], list[str], Cells]:
    """Returns each picture's target, the classes' names, any notes and the remaining columns."""
    label, group = reading.label, reading.group
    others = [name for name in cells.names if name.casefold() != group.casefold()]
    if not label and len(others) != 1:
        raise InputError(f"Name the label column of {cells.source} as data.label. It has {listed(others)}.")
    column = position(label or others[0], cells.names, "data.label")
    return *targets_in(cells, column, reading), cells.without(column)


def refuse_other_labels(cells: Cells, y: np.ndarray) -> None:
    """Subfolders that mix the file's labels are more likely batches of a download than classes."""
    for name, texts in zip(cells.names, cells.columns, strict=True):
        kinds = set(zip(texts.to_pylist(), y, strict=True))
        if name.casefold() in ("label", "class") and len(kinds) > len(set(y)):
            raise InputError(
                f"The column {name!r} of {cells.source} and the subfolders give different classes. Name the "
                "column as data.label, or declare the subfolders as data.classes."
            )
