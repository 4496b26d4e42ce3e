"""New rows, arrays or images, prepared exactly as a run's own examples were."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _user_arrays as user_arrays
from pacbayes_jax.data._arrays import column_names
from pacbayes_jax.data._dataset import Cells, Table
from pacbayes_jax.data._matching import like_inputs
from pacbayes_jax.data._preprocessing import TableEncoder
from pacbayes_jax.data._tables import frames, numerals, user_table
from pacbayes_jax.data._tables.columns import Column, Schema
from pacbayes_jax.data._tables.formats import cell_text, read_sheet
from pacbayes_jax.data._tables.sheet import Expected, Sheet

_log = logging.getLogger(__name__)

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LONGEST_CHANCE_COUNT = 100  # No example is likely to hold 0, 1, 2 and so on for longer than this.


def read(
    path: Path, inputs: Mapping[str, Any], preprocessing: Mapping[str, np.ndarray]
) -> tuple[list[str], np.ndarray]:
    """Returns each example's name, which is its file's or its number from 0, and the network's inputs."""
    if path.is_dir() or path.suffix.lower() in _PICTURES:
        return _pictures(path, inputs)
    if preprocessing:
        x = _encoded(inputs, preprocessing, lambda schema: table_in_file(path, inputs, schema))
        return list(map(str, range(len(x)))), x
    arrays = user_arrays.read_arrays(path) if path.suffix.lower() in (".npz", ".npy") else None
    if arrays is None and len(inputs["shape"]) != 1:
        raise InputError(
            f"This run takes arrays of shape {tuple(inputs['shape'])}. Give a .npz, a .npy or images."
        )
    elif arrays is None or (inputs.get("names") and len(arrays) > 1 and user_arrays.as_columns(path, arrays)):
        numbers = _table(path, arrays, inputs, _plain_schema(inputs, ["."] * inputs["shape"][0])).numbers
        if len(missing := np.argwhere(np.isnan(numbers))):
            raise InputError(
                f"Example {missing[0, 0]} of {path} lacks input {missing[0, 1]}, counting both from 0, and "
                "this run cannot take missing values. Fill it in, or remove the row."
            )
        x = like_inputs(numbers, inputs, str(path))
    else:
        x = like_inputs(_examples(path, arrays), inputs, str(path))
    return list(map(str, range(len(x)))), x


def prepare(x: Any, inputs: Mapping[str, Any], preprocessing: Mapping[str, np.ndarray]) -> np.ndarray:
    """Returns the network's inputs for an array or a DataFrame."""
    if not preprocessing:
        return like_inputs(x, inputs, "x")
    return _encoded(inputs, preprocessing, lambda schema: table_in_memory(x, inputs, schema))


def array_in_file(path: Path) -> np.ndarray:
    return _examples(path, user_arrays.read_arrays(path))


def table_in_file(path: Path, inputs: Mapping[str, Any], schema: Schema) -> Table:
    arrays = user_arrays.read_arrays(path) if path.suffix.lower() in (".npz", ".npy") else None
    return _as_spelt(_table(path, arrays, inputs, schema), inputs)


def table_in_memory(x: Any, inputs: Mapping[str, Any], schema: Schema) -> Table:
    names = column_names(x)
    if _was_encoded_frame(inputs):
        return _as_spelt(_typed(_frame_cells(x, schema), schema), inputs)
    if names is None:
        return _table(Path("x"), {"x": np.asarray(x)}, inputs, schema)
    import pandas as pd  # Slow to import.

    values = np.asarray(x, object)
    texts = np.vectorize(cell_text, [object])(np.where(pd.isna(values), "", values)).astype(numerals.TEXT)
    cells = Cells(np.strings.strip(texts), tuple(names), np.arange(len(texts)), "x", unit="Row")
    return _typed(_by_name(cells, schema), schema)


def encoded(table: Table, schema: Schema, encoder: TableEncoder) -> np.ndarray:
    for note in schema.unknown_categories(table.categories, encoder.vocabularies):
        _log.warning("%s", note)
    return encoder.encode(table)


def _as_spelt(table: Table, inputs: Mapping[str, Any]) -> Table:
    return Table(table.numbers, frames.plain(table.categories)) if _was_encoded_frame(inputs) else table


def _was_encoded_frame(inputs: Mapping[str, Any]) -> bool:
    return bool(inputs.get("names") and inputs.get("columns"))


def _frame_cells(x: Any, schema: Schema) -> Cells:
    """Writes the run's columns as they were written for the run. An array's columns count by position."""
    import pandas as pd  # Slow to import.

    wanted = [column.name for column in schema.columns]
    if (names := column_names(x)) is None:
        values = np.asarray(x, None if hasattr(x, "dtype") else object)
        if values.ndim != 2 or values.shape[1] != len(wanted):
            raise InputError(
                f"x has shape {values.shape}, but must be a DataFrame, or rows of {len(wanted)} raw values."
            )
        return frames.cells_of(pd.DataFrame(values, columns=wanted), "x")
    places = _places(wanted, names, "x")
    return frames.cells_of(
        x.iloc[:, places] if hasattr(x, "iloc") else x.select([names[place] for place in places]), "x"
    )


def _encoded(
    inputs: Mapping[str, Any], preprocessing: Mapping[str, np.ndarray], table_of: Callable[[Schema], Table]
) -> np.ndarray:
    encoder = TableEncoder.from_arrays(preprocessing)
    marks = ["."] * len(encoder.mean) + [None] * len(encoder.vocabularies)
    schema = Schema.from_json(inputs["columns"]) if inputs["columns"] else _plain_schema(inputs, marks)
    return encoded(table_of(schema), schema, encoder)


def _plain_schema(inputs: Mapping[str, Any], marks: Sequence[str | None]) -> Schema:
    """Makes a schema for a run that read no table, with a DataFrame's names or else with positions."""
    names = inputs.get("names") or map(str, range(len(marks)))
    return Schema(tuple(map(Column, names, marks)))


def _examples(path: Path, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    names = list(arrays)
    found = user_table.matches(["x"], names)[0] or [index for index, name in enumerate(names) if name != "y"]
    if len(found) > 1:  # The groups may stand beside the examples.
        found = [index for index in found if arrays[names[index]].ndim > 1]
    if len(found) != 1:
        raise InputError(f"{path} holds {', '.join(names) or 'nothing'}. Call the array of examples x.")
    return arrays[names[found[0]]]


def _table(
    path: Path, arrays: dict[str, np.ndarray] | None, inputs: Mapping[str, Any], schema: Schema
) -> Table:
    if arrays is None:
        return _rows(path, schema, inputs)
    if (inputs.get("columns") or inputs.get("names")) and (cells := user_arrays.as_columns(path, arrays)):
        return _typed(_by_name(cells, schema), schema)
    x = _examples(path, arrays)
    if x.ndim != 2 or x.shape[1] != len(schema.columns) or not len(x):
        raise InputError(f"{path} has shape {x.shape}, but must hold rows of {len(schema.columns)} values.")
    names = tuple(column.name for column in schema.columns)
    return _typed(Cells(numerals.as_text(x), names, np.arange(len(x)), str(path), unit="Row"), schema)


def _rows(path: Path, schema: Schema, inputs: Mapping[str, Any]) -> Table:
    """Reads the run's columns: by name if they had names, or else by position, with or without the label."""
    names = [column.name for column in schema.columns]
    heading = next((name for name in names if not name.isdecimal()), "")
    roles, classes = inputs.get("roles"), inputs.get("classes", ())
    sheet = read_sheet(path, Expected(heading, every_row=True, has_text=bool(inputs.get("encoder"))))
    for note in sheet.notes:
        _log.warning("%s", note)
    if heading or _is_headed_by_numbers(path, sheet, names, list(roles or names)):
        return _typed(_by_name(user_table.named_cells(path, sheet, has_header=True), schema), schema)
    return _typed(_by_position(path, sheet, names, roles or dict.fromkeys(names, "input"), classes), schema)


def _is_headed_by_numbers(path: Path, sheet: Sheet, names: list[str], everything: list[str]) -> bool:
    """Says whether the first row is a header of numbers, such as 0, 1, 2 or years, and not an example."""
    first = sheet.cells[0].tolist()
    if not set(names) <= set(first):
        return False
    if sheet.has_header or not all(cell.isdecimal() and int(cell) <= len(everything) for cell in first):
        return (
            sheet.has_header or set(first) <= {*everything, ""} or int(min(names, key=int)) > len(everything)
        )
    if first not in (names, everything):
        return False
    below = sheet.cells[1:]
    has_fractions = not (np.strings.isdecimal(below) | numerals.is_missing(below)).all()
    if len(first) > _LONGEST_CHANCE_COUNT or (len(first) > 2 and has_fractions):
        _log.warning("The first row of %s numbers the columns, so it was read as a header.", path.name)
        return True
    raise InputError(
        f"{sheet.unit} {sheet.lines[0]} of {path} may be a header that numbers the columns, or an example. "
        f"Remove it if it is a header. If not, write its {first[0]} as {first[0]}.0, or move it down."
    )


def _by_position(
    path: Path, sheet: Sheet, names: list[str], roles: Mapping[str, str], classes: Sequence[str]
) -> Cells:
    def without(*left_out: str) -> list[str]:
        return [name for name, role in roles.items() if role not in left_out]

    # Of two layouts with one width, the later is taken.
    layouts = [without(), without("label"), without("label", "group"), names]
    if _keeps_label_for_group(path, sheet, roles, classes):
        layouts.insert(2, without("group"))
    places = {len(layout): {name: index for index, name in enumerate(layout)} for layout in layouts}
    # An empty last column may be an input that is always missing, or come from a separator at the end.
    cells, trimmed = (user_table.named_cells(path, sheet, sheet.has_header, trims) for trims in (False, True))
    widths = {len(cells.names), len(trimmed.names)} & places.keys()
    readings = {tuple(places[width][name] for name in names) for width in widths}
    if len(readings) != 1:
        raise InputError(
            f"{path} has {len(cells.names)} columns{', of which the last is empty' if readings else ''}. "
            f"Give only the run's {len(names)} inputs, in their order and with no header."
        )
    return cells.with_columns(readings.pop())


def _keeps_label_for_group(
    path: Path, sheet: Sheet, roles: Mapping[str, str], classes: Sequence[str]
) -> bool:
    """Says whether a file that is one column short lacks the group. More often it lacks the label."""
    others = [role for role in roles.values() if role != "group"]
    rows = sheet.cells[int(sheet.has_header) :]
    if not len(others) == rows.shape[1] == len(roles) - 1:
        return False
    if not set(rows[:, others.index("label")].tolist()) <= set(classes):
        return False
    if not all(map(numerals.marks_that_fit, classes)):
        return True
    _log.warning(
        "%s is one column short, and was read as lacking the label. If it lacks the group instead, remove "
        "the label too.",
        path.name,
    )
    return False


def _by_name(cells: Cells, schema: Schema) -> Cells:
    return cells.with_columns(_places([column.name for column in schema.columns], cells.names, cells.source))


def _places(names: Sequence[str], among: Sequence[str], source: str) -> list[int]:
    found = user_table.matches(names, among)
    uses = Counter(index for places in found for index in places)
    pairs = zip(names, found, strict=True)
    if lacking := [name for name, places in pairs if len(places) != 1 or uses[places[0]] > 1]:
        raise InputError(
            f"{source} lacks the column {', '.join(map(repr, lacking[:10]))}. "
            "Its header must name every column that the run took as an input."
        )
    return [places[0] for places in found]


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
