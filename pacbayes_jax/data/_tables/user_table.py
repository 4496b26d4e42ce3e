"""A user's table as a data set: its header, its label and the columns that count."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._dataset import FEWEST_ROWS, Dataset, Labelled, Targets, refuse_few
from pacbayes_jax.data._groups import grouping_of
from pacbayes_jax.data._labels import classes_of
from pacbayes_jax.data._quantities import quantities_of
from pacbayes_jax.data._reading import Reading, chosen, having
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.columns import spelling_of, unit_of, without_unit
from pacbayes_jax.data._tables.formats import read_sheet
from pacbayes_jax.data._tables.headings import POSITION, position
from pacbayes_jax.data._tables.sheet import Sheet, named_cells
from pacbayes_jax.data._texts import listed


def read_table(path: Path, reading: Reading) -> Dataset:
    cells, notes = read_cells(path, reading)
    return labelled(cells, reading, notes)


def read_cells(path: Path, reading: Reading) -> tuple[Cells, Sequence[str]]:
    """Returns the rows below any header, and any notes on how they were read."""
    sheet = read_sheet(path, reading)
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
    # Among quantities, a second header is refused as a target that is no number.
    if is_open and reading.targets is Targets.CLASSES and len(cells) >= FEWEST_ROWS:
        _refuse_second_header(cells)
    return cells, sheet.notes


def labelled(cells: Cells, reading: Reading, notes: Sequence[str] = ()) -> Dataset:
    """Refuses a table that is too small to learn from."""
    if not having("input", reading.roles(cells.names)):
        beside = "the label and the group" if reading.group else "the label"
        raise InputError(f"No column of {cells.source} is left beside {beside}. List fewer in data.ignore.")
    refuse_few(cells.source, len(cells))
    return with_roles(cells, reading, notes)


def with_roles(cells: Cells, reading: Reading, notes: Sequence[str]) -> Dataset:
    names, source = cells.names, cells.source
    if not len(cells):
        raise InputError(f"{source} has no rows. Add the examples.")
    roles = reading.roles(names)
    categorical = cells.categorical.union(chosen(reading.categorical, names, "data.categorical"))
    inputs = having("input", roles)
    x = cells.with_columns(
        map(names.index, inputs), categorical=categorical, decimal=reading.mark or cells.decimal
    )
    y, classes, on_targets = targets_in(cells, names.index(having("label", roles)[0]), reading)
    unread = {name: cells.columns[names.index(name)] for name in having("ignored", roles)}
    dataset = Dataset(
        Labelled(x, y),
        None,
        len(classes),
        (*notes, *on_targets),
        classes,
        roles,
        is_users=True,
        unread=unread,
    )
    if not reading.group:
        return dataset
    group = names.index(having("group", roles)[0])
    what = f"The group column {names[group]!r} of {source}"
    return dataset.grouped(
        grouping_of(cells.columns[group], names[group], what, lambda row: cells.place(row, group))
    )


def targets_in(cells: Cells, index: int, reading: Reading) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    """Returns a column's quantities or class numbers, the classes' names, and any notes."""
    texts, place = cells.columns[index], functools.partial(cells.place, column=index)
    what = f"The label column {cells.names[index]!r} of {cells.source}"
    if reading.targets is Targets.CLASSES:
        return *classes_of(texts, what, place, reading.classes), []
    unit, mark = spelling_of(cells, index, reading.mark)
    notes = [f"The targets were read as numbers, without the {unit!r} that they share."] if unit else []
    return quantities_of(texts, what, place, numerals.values(without_unit(texts, unit), mark)), (), notes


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
        is_a_class = unit_of(labels[0].as_py()) is not None or numerals.are_numbers(labels[:1])[0]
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
