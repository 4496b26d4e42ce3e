"""Finds a run's columns in a new table, whatever holds it, and the decimal mark that it is written with."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._arrays import column_names
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._preprocessing import Transform
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables import frames
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.columns import SAMPLE_ROWS, best_marks, without_unit
from pacbayes_jax.data._tables.formats import read_sheet
from pacbayes_jax.data._tables.headings import required_columns
from pacbayes_jax.data._tables.sheet import Sheet, named_cells
from pacbayes_jax.data._texts import texts_of

_log = logging.getLogger(__name__)

_LONGEST_CHANCE_COUNT = 100  # No example is likely to hold 0, 1, 2 and so on for longer than this.
_OTHER_MARK = {".": ",", ",": "."}


def new_rows(given: Any, source: str, transform: Transform, inputs: InputFormat) -> tuple[Cells, Transform]:
    """Returns the run's columns in their order, and its transform with these rows' decimal marks."""
    wanted = [column.name for column in transform.columns]
    cells = _in_file(given, wanted, inputs) if isinstance(given, Path) else _in_memory(given, wanted, source)
    if not len(cells):
        raise InputError(f"{source} has no rows. Add the examples.")
    return cells, _with_marks_of(cells, transform)


def _with_marks_of(cells: Cells, transform: Transform) -> Transform:
    """Numbers that are stored as such have no mark to guess. Text has the run's, or shows the other."""
    written = {
        index: without_unit(cells.columns[index], column.unit)
        for index, column in enumerate(transform.columns)
        if column.decimal and not column.date_order and cells.names[index] not in cells.stored
    }
    shown = {index: marks for index in written if len(marks := best_marks(written[index][:SAMPLE_ROWS])) == 1}
    has_other_mark = {mark != transform.columns[index].decimal for index, mark in shown.items()}
    columns, statistics = list(transform.columns), zip(transform.mean, transform.spread, strict=True)
    for index, column in enumerate(transform.columns):
        if not (mark := column.decimal):
            continue
        mean, spread = next(statistics)
        if index not in written or index in shown:
            mark = shown.get(index, ".")
        elif has_other_mark == {True}:
            mark = _OTHER_MARK[mark]
        elif cells.separator == "," and not pc.any(pc.match_substring(written[index], ",")).as_py():
            mark = "."  # Between commas, 7.125 is never seven thousand.
        elif transform.limit and not has_other_mark:
            own, other = (numerals.values(written[index], each) for each in (mark, _OTHER_MARK[mark]))
            reach = transform.limit * spread
            for row in np.flatnonzero((np.abs(own - mean) > reach) & (np.abs(other - mean) <= reach))[:1]:
                raise InputError(
                    f"{cells.place(row, index)}: {written[index][row].as_py()!r} may be {own[row]:g} or "
                    f"{other[row]:g}. Write it with four decimals, or with no mark between thousands."
                )
        columns[index] = column._replace(decimal=mark)
    return replace(transform, columns=tuple(columns))


def _in_memory(x: Any, wanted: list[str], source: str) -> Cells:
    """Without names on both sides, the columns count by position."""
    import pandas as pd  # Slow to import.

    names = column_names(x)
    if names and (set(wanted) <= set(names) or wanted != list(map(str, range(len(names))))):
        return frames.cells_of(frames.in_pandas(x).iloc[:, required_columns(wanted, names, source)], source)
    values = frames.in_pandas(x) if names else np.asarray(x, None if hasattr(x, "dtype") else object)
    values = values[:, None] if values.ndim == 1 == len(wanted) else values
    if values.shape[1:] != (len(wanted),):
        raise InputError(
            f"{source} has shape {values.shape}, but must be a DataFrame, or rows of {len(wanted)} raw "
            "values."
        )
    return frames.cells_of(pd.DataFrame(values).set_axis(wanted, axis=1), source)


def _in_file(path: Path, wanted: list[str], inputs: InputFormat) -> Cells:
    heading = next((name for name in wanted if not name.isdecimal()), "")
    roles = inputs.roles or dict.fromkeys(wanted, "input")
    reading = Reading(heading, separator=inputs.separator, has_text=bool(inputs.encoder), is_new=True)
    sheet = read_sheet(path, reading)
    for note in sheet.notes:
        _log.warning("%s", note)
    if not (heading or _is_headed_by_numbers(sheet, wanted, list(roles))):
        return _by_position(sheet, wanted, roles, inputs.classes)
    cells = named_cells(sheet, has_header=True)
    return cells.with_columns(required_columns(wanted, cells.names, path))


def _is_headed_by_numbers(sheet: Sheet, names: list[str], everything: list[str]) -> bool:
    """Says whether the first row is a header of numbers, such as 0, 1, 2 or years, and not an example."""
    cells = sheet.cells
    first = list(cells.names) if sheet.is_named else cells.row(0)
    if sheet.is_named or not set(names) <= set(first):
        return set(names) <= set(first)
    if not all(cell.isdecimal() and int(cell) <= len(everything) for cell in first):
        return set(first) <= {*everything, ""} or min(map(int, names)) > len(everything)
    if first not in (names, everything):
        return False
    below = (numerals.present(column) for column in cells[1:].columns)
    has_fractions = any(pc.all(pc.utf8_is_decimal(column)).as_py() is False for column in below)
    if len(first) > _LONGEST_CHANCE_COUNT or (len(first) > 2 and has_fractions):
        _log.warning("The first row of %s numbers the columns, so it was read as a header.", cells.source)
        return True
    raise InputError(
        f"{cells.unit} {cells.lines[0]} of {cells.source} may be a header that numbers the columns, or an "
        f"example. Remove it if it is a header. If not, write its {first[0]} as {first[0]}.0, or move it "
        "down."
    )


def _by_position(sheet: Sheet, names: list[str], roles: Mapping[str, str], classes: Sequence[str]) -> Cells:
    """The file may have the run's inputs alone, or also the other columns of the run's own file."""

    def without(*left_out: str) -> list[str]:
        return [name for name, role in roles.items() if role not in left_out]

    # An empty last column may be an input that is always missing, or come from a separator at the end.
    cells, trimmed = (named_cells(sheet, False, trims) for trims in (False, True))
    layouts = [without(), without("label"), without("label", "group"), names]  # A later one wins a tie.
    if _lacks_group_not_label(cells, [roles[name] for name in without("group")], len(roles), classes):
        layouts.insert(2, without("group"))
    places = {len(layout): {name: index for index, name in enumerate(layout)} for layout in layouts}
    widths = {len(cells.names), len(trimmed.names)} & places.keys()
    readings = {tuple(places[width][name] for name in names) for width in widths}
    if len(readings) != 1:
        raise InputError(
            f"{cells.source} has {len(cells.names)} "
            f"columns{', of which the last is empty' * bool(readings)}. Give only the run's {len(names)} "
            "inputs, in their order and with no header."
        )
    return cells.with_columns(readings.pop())


def _lacks_group_not_label(cells: Cells, others: list[str], width: int, classes: Sequence[str]) -> bool:
    """`others` are the roles of the run's `width` columns, without the group."""
    if not len(others) == len(cells.names) == width - 1:
        return False
    if not set(cells.columns[others.index("label")].unique().to_pylist()) <= set(classes):
        return False
    if not numerals.are_numbers(texts_of(classes)).all():
        return True
    _log.warning(
        "%s is one column short, and was read as lacking the label. If it lacks the group instead, remove "
        "the label too.",
        cells.source,
    )
    return False
