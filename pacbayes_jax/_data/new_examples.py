"""New rows, arrays or images, prepared exactly as a run's own examples were."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pacbayes_jax._data import numerals, user_arrays, user_table
from pacbayes_jax._data.columns import Column, Schema
from pacbayes_jax._data.dataset import Cells, Table
from pacbayes_jax._data.delimited import read_sheet
from pacbayes_jax._data.matching import like_inputs
from pacbayes_jax._data.preprocessing import TableEncoder
from pacbayes_jax._errors import InputError

_log = logging.getLogger(__name__)

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read(
    path: Path, inputs: Mapping[str, Any], preprocessing: Mapping[str, np.ndarray]
) -> tuple[list[str], np.ndarray]:
    """Each example's name, which is its file's or its number from 0, and the network's inputs."""
    if path.is_dir() or path.suffix.lower() in _PICTURES:
        return _pictures(path, inputs)
    arrays = user_arrays.read_arrays(path) if path.suffix.lower() in (".npz", ".npy") else None
    if preprocessing:
        encoder = TableEncoder.from_arrays(preprocessing)
        marks = ["."] * len(encoder.mean) + [None] * len(encoder.vocabularies)
        numbered = Schema(tuple(Column(str(index), mark) for index, mark in enumerate(marks)))
        schema = Schema.from_json(inputs["columns"]) if inputs["columns"] else numbered
        table = _table(path, arrays, inputs, schema)
        for note in schema.unknown_categories(table.categories, encoder.vocabularies):
            _log.warning("%s", note)
        x = encoder.encode(table)
    elif arrays is None and len(inputs["shape"]) != 1:
        raise InputError(
            f"This run takes arrays of shape {tuple(inputs['shape'])}. Give a .npz, a .npy or images."
        )
    elif arrays is None:
        numbered = Schema(tuple(Column(str(index), ".") for index in range(inputs["shape"][0])))
        x = like_inputs(_rows(path, numbered, None).numbers, inputs, str(path))
    else:
        x = like_inputs(_examples(path, arrays), inputs, str(path))
    return list(map(str, range(len(x)))), x


def _examples(path: Path, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    names = list(arrays)
    found = user_table.matches("x", names) or [index for index, name in enumerate(names) if name != "y"]
    if len(found) != 1:
        raise InputError(f"{path} holds {', '.join(names) or 'nothing'}. Call the array of examples x.")
    return arrays[names[found[0]]]


def _table(
    path: Path, arrays: dict[str, np.ndarray] | None, inputs: Mapping[str, Any], schema: Schema
) -> Table:
    if arrays is None:
        return _rows(path, schema, inputs["roles"])
    if inputs["columns"] and (cells := user_arrays.as_columns(path, arrays)):
        return _typed(_by_name(cells, schema), schema)
    x = _examples(path, arrays)
    if x.ndim != 2 or x.shape[1] != len(schema.columns) or not len(x):
        raise InputError(f"{path} has shape {x.shape}, but must hold rows of {len(schema.columns)} values.")
    names = tuple(column.name for column in schema.columns)
    return _typed(Cells(numerals.as_text(x), names, np.arange(len(x)), str(path), unit="Row"), schema)


def _rows(path: Path, schema: Schema, roles: Mapping[str, str] | None) -> Table:
    """By name if the run's columns had names. Otherwise by position, with or without the label's column."""
    sheet, names = (
        read_sheet(path, has_titles=len(schema.columns) > 1),
        [column.name for column in schema.columns],
    )
    for note in sheet.notes:
        _log.warning("%s", note)
    has_names = not all(name.isdecimal() for name in names)
    if has_names or sheet.cells[0].tolist() in (names, list(roles or ())):
        return _typed(_by_name(user_table.named_cells(path, sheet, has_header=True), schema), schema)
    cells, everything = user_table.named_cells(path, sheet, has_header=False), list(roles or names)
    layouts = (names, [name for name in everything if not roles or roles[name] != "label"], everything)
    layout = next((each for each in layouts if len(each) == len(cells.names)), None)
    if layout is None:
        raise InputError(
            f"{path} has {len(cells.names)} columns. Give the run's {len(names)} inputs, in their order and "
            "with no header."
        )
    return _typed(cells.with_columns(map(layout.index, names)), schema)


def _by_name(cells: Cells, schema: Schema) -> Cells:
    found = {column.name: user_table.matches(column.name, cells.names) for column in schema.columns}
    if lacking := [name for name, places in found.items() if len(places) != 1]:
        raise InputError(
            f"{cells.source} lacks the column {', '.join(map(repr, lacking[:10]))}. "
            "Its first row must name every column that the run took as an input."
        )
    return cells.with_columns(places[0] for places in found.values())


def _typed(cells: Cells, schema: Schema) -> Table:
    if not len(cells.lines):
        raise InputError(f"{cells.source} has no rows below its header. Add the examples.")
    return schema.with_marks_of(cells).typed(cells)


def _pictures(path: Path, inputs: Mapping[str, Any]) -> tuple[list[str], np.ndarray]:
    shape: Sequence[int] = [*inputs["shape"], 1][:3]
    if inputs["type"] != "uint8" or len(shape) != 3 or shape[2] not in _MODES:
        raise InputError(
            "This run was not trained on pixels from 0 to 255, so it takes no image files. Give its kind of "
            "rows or arrays."
        )
    paths = (
        sorted(each for each in path.iterdir() if not each.name.startswith(".")) if path.is_dir() else [path]
    )
    if not paths:
        raise InputError(f"{path} is empty. Put the images in it.")
    pictures = []
    for each in paths:
        try:
            with Image.open(each) as picture:
                if picture.size != (shape[1], shape[0]) or picture.mode.startswith(("I", "F")):
                    raise InputError(
                        f"{each} has {picture.width} x {picture.height} pixels in mode {picture.mode}. "
                        f"Convert it to {shape[1]} x {shape[0]}, with 8 bits a channel."
                    )
                pictures.append(np.asarray(picture.convert(_MODES[shape[2]])).reshape(inputs["shape"]))
        except OSError as error:
            raise InputError(f"Cannot read {each} as an image: {error}. Remove or replace it.") from error
    return [each.name for each in paths], np.stack(pictures)
