"""Finds the examples of a run from Python in a table that its DataFrame was saved to."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._arrays import as_array
from pacbayes_jax.data._dataset import Dataset
from pacbayes_jax.data._groups import grouping_from
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables import frames
from pacbayes_jax.data._tables.formats import read_sheet
from pacbayes_jax.data._tables.headings import required_columns
from pacbayes_jax.data._tables.sheet import named_cells
from pacbayes_jax.data._texts import as_numpy
from pacbayes_jax.data._user_arrays import from_examples

_CURE = "Save it again."
_AS_NUMBERS = {"True": "1", "False": "0", "": "nan"}


def readings(path: Path, inputs: InputFormat, reading: Reading) -> Iterator[Dataset]:
    """Yields a data set for each choice of label and groups among the columns that are no inputs.

    The caller knows the run's by its fingerprint, so those two columns may have any names.
    """
    wanted = inputs.names or []
    frame = _frame(path, wanted, reading.has_text)
    names = list(map(str, frame.columns))
    used = required_columns(wanted, names, path)
    x = _examples(frame.iloc[:, used].set_axis(wanted, axis=1), inputs, reading, str(path))
    spare = [frame.iloc[:, index] for index in sorted(set(range(len(names))) - set(used))]
    groupings = []
    for column in spare if reading.group else ():
        with contextlib.suppress(InputError):
            groupings.append(grouping_from(column, len(frame), reading.group, str(path)))
    for column in spare:
        try:
            dataset = from_examples(
                x, np.asarray(column), str(path), reading.encode, reading.classes, reading.targets
            )
        except InputError:
            continue
        dataset = replace(dataset, names=wanted)
        yield from map(dataset.grouped, groupings) if reading.group else [dataset]


def _frame(path: Path, names: list[str], has_text: bool) -> Any:
    """Parquet keeps each column's type. Any other table is read as text."""
    import pandas as pd  # Slow to import.

    content = files.read_unpacked(path, _CURE)
    if not content.startswith(b"PAR1") or not content.endswith(b"PAR1"):
        cells = named_cells(read_sheet(path, Reading(names[0], has_text=has_text)), has_header=True)
        return pd.DataFrame(dict(zip(cells.names, map(as_numpy, cells.columns), strict=True)), dtype=object)
    with files.naming_damage(path, _CURE):
        frame = pd.read_parquet(io.BytesIO(content))
    # The groups may have been its index.
    return frame.reset_index(names=[f"__index_level_{level}__" for level in range(frame.index.nlevels)])


def _examples(frame: Any, inputs: InputFormat, reading: Reading, source: str) -> Any:
    if inputs.columns:
        cells = frames.cells_of(frame, source)
        # A file of text cannot say which numbers are categories, so the run's config does.
        declared = frozenset(name for name in cells.names if f",{name}," in f",{reading.categorical},")
        return cells.with_columns(range(len(cells.names)), categorical=declared)
    numbers = as_array(frame.replace(_AS_NUMBERS), source)
    with np.errstate(invalid="ignore"):
        typed = numbers.astype(inputs.type)
    return typed if not reading.encode and np.array_equal(typed, numbers) else numbers
