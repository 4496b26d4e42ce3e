"""A user's table as a data set: its header, its label and the columns that count."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import FEWEST_ROWS, Dataset, Grouping, Labelled, Targets, refuse_few
from pacbayes_jax.data._groups import grouping_of
from pacbayes_jax.data._labels import classes_of, quantities_of
from pacbayes_jax.data._tables import numerals
from pacbayes_jax.data._tables.cells import Cells, listed
from pacbayes_jax.data._tables.columns import Typing, fitted_columns
from pacbayes_jax.data._tables.formats import read_sheet
from pacbayes_jax.data._tables.headings import POSITION, position, positions
from pacbayes_jax.data._tables.sheet import Expected, Sheet, named_cells

DECIMAL_MARKS = {"auto": "", "point": ".", "comma": ","}


class Reading(NamedTuple):
    """How a file is read. `has_text` says that an encoder follows."""

    label: str = ""
    ignore: str = ""
    categorical: str = ""
    header: str = "auto"
    decimal: str = "auto"
    encode: bool = True
    classes: tuple[str, ...] = ()
    group: str = ""
    separator: str = ""
    rules: int = 2
    has_text: bool = False
    targets: Targets = Targets.CLASSES


def read_table(path: Path, reading: Reading) -> Dataset:
    heading = "" if POSITION.fullmatch(reading.label) else reading.label.strip()
    sheet = read_sheet(
        path, Expected(heading, False, FEWEST_ROWS, reading.has_text, reading.separator, reading.rules)
    )
    if len(sheet.cells.names) < 2:
        raise InputError(
            f"{path} has one column, but needs a label and at least one more. Separate the values by commas, "
            "semicolons or tabs, or set data.separator."
        )
    if not reading.label:
        first = sheet.cells.names if sheet.is_named else sheet.cells.row(0)
        raise InputError(
            "data.label is missing. Give the label column's name, or its position (0 is the first, -1 the "
            f"last). The first row of {path} is: {listed(first, 40)}."
        )
    has_header = _has_header(sheet, reading) if reading.header == "auto" else reading.header == "yes"
    cells = named_cells(sheet, has_header)
    is_open = reading.rules > 1 and reading.header != "no" and not (sheet.is_named or reading.classes)
    if is_open and len(cells) >= FEWEST_ROWS:
        _refuse_second_header(cells)
    return labelled(cells, reading, sheet.notes)


def labelled(cells: Cells, reading: Reading, notes: Sequence[str] = ()) -> Dataset:
    names, source = cells.names, cells.source
    label = position(reading.label, names, "data.label")
    ignored, categorical = (
        set(positions(words(getattr(reading, field), names), names, f"data.{field}"))
        for field in ("ignore", "categorical")
    )
    group = group_position(reading.group, names, label)
    roles = {name: "ignored" if index in ignored else "input" for index, name in enumerate(names)}
    roles |= {names[label]: "label"} | ({} if group is None else {names[group]: "group"})
    if not (kept := [index for index, name in enumerate(names) if roles[name] == "input"]):
        beside = "the label and the group" if reading.group else "the label"
        raise InputError(f"No column of {source} is left beside {beside}. List fewer in data.ignore.")
    refuse_few(source, len(cells))
    y, classes = targets_in(cells, label, reading)
    inputs = cells.with_columns(
        kept,
        categorical=cells.categorical | {names[index] for index in categorical},
        decimal=DECIMAL_MARKS[reading.decimal] or cells.decimal,
    )
    grouping = Grouping()
    if group is not None:
        what = f"The group column {names[group]!r} of {source}"
        grouping = grouping_of(cells.columns[group], names[group], what, lambda row: cells.place(row, group))
    unread = {
        name: column for name, column in zip(names, cells.columns, strict=True) if roles[name] == "ignored"
    }
    return Dataset(
        Labelled(inputs, y), None, len(classes), tuple(notes), classes, roles, is_users=True, unread=unread
    ).grouped(grouping)


def targets_in(cells: Cells, index: int, reading: Reading) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns a column's quantities, or its class numbers and the classes' names."""
    texts, place = cells.columns[index], functools.partial(cells.place, column=index)
    if reading.targets is Targets.CLASSES:
        what = f"The label column {cells.names[index]!r} of {cells.source}"
        return classes_of(texts, what, place, reading.classes)
    decimal = DECIMAL_MARKS[reading.decimal] or cells.decimal
    [column] = fitted_columns(cells.with_columns([index], categorical=frozenset(), decimal=decimal), Typing())
    return quantities_of(texts, place, column.decimal or ".", column.unit), ()


def group_position(word: str, names: Sequence[str], label: int) -> int | None:
    group = position(word, names, "data.group") if word else None
    if group == label:
        raise InputError(
            f"data.group and data.label both name {names[label]!r}. The group is the unit that several rows "
            "come from, such as a patient. Name that column, or leave data.group out."
        )
    return group


def words(text: str, names: Sequence[str]) -> list[str]:
    return [text] if text in names else [word.strip() for word in text.split(",") if word.strip()]


def _has_header(sheet: Sheet, reading: Reading) -> bool:
    """Decides whether the first row is a header, and asks for `data.header` if the signs disagree.

    One sign is a label that is no class, and the other is text that stands above numbers.
    """
    cells, label = named_cells(sheet, has_header=False), reading.label
    if sheet.is_named or not POSITION.fullmatch(label) or tuple(cells.row(0)) == cells.names:
        return True
    labels = cells.columns[position(label, cells.names, "data.label")]
    is_a_class = pc.index(labels[1:], labels[0]).as_py() >= 0
    if reading.targets is not Targets.CLASSES:  # Any number may be a target.
        is_a_class = numerals.unit_of(labels[0].as_py()) is not None or numerals.are_numbers(labels[:1])[0]
    numeric = [
        column[:1]
        for column in cells.columns
        if len(below := numerals.present(column[1:101])) and numerals.are_numbers(below).all()
    ]
    is_text_on_top = not all(numerals.are_numbers(numerals.present(top)).all() for top in numeric)
    if is_a_class != is_text_on_top or not numeric:
        return not is_a_class
    raise InputError(
        f"{cells.unit} {cells.lines[0]} of {cells.source} may be a header or an example. "
        "Set data.header to yes or no."
    )


def _refuse_second_header(cells: Cells) -> None:
    """Surveys often export several headers. An example shares some value with another, or holds a number."""
    for column in cells.columns:
        top = numerals.present(column[:1])
        if len(top) and (numerals.are_numbers(top)[0] or pc.index(column[3:], top[0]).as_py() >= 0):
            return
    raise InputError(
        f"{cells.unit} {cells.lines[0]} of {cells.source} looks like a second header: "
        f"{listed(cells.row(0), 3)}. Remove every header row but the first. If it is an example, declare "
        "data.classes."
    )
