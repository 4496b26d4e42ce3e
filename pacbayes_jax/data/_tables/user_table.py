"""A user's table as a data set: its header, its label and the columns that count."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Cells, Dataset, Grouping, Labelled
from pacbayes_jax.data._dependence.identifiers import with_identifier_notes
from pacbayes_jax.data._groups import grouping_of
from pacbayes_jax.data._labels import classes_of
from pacbayes_jax.data._tables import numerals
from pacbayes_jax.data._tables.formats import read_sheet
from pacbayes_jax.data._tables.sheet import Expected, Sheet

FEWEST_ROWS = 50
DECIMAL_MARKS = {"auto": "", "point": ".", "comma": ","}
HEADERS = ("auto", "yes", "no")

_POSITION = re.compile(r"-?\d+")


class Reading(NamedTuple):
    """The fields of a config's `data` section that say how a file is read, and whether an encoder follows."""

    label: str = ""
    ignore: str = ""
    categorical: str = ""
    header: str = "auto"
    decimal: str = "auto"
    encode: bool = True
    classes: tuple[str, ...] = ()
    group: str = ""
    has_text: bool = False


def read_table(path: Path, reading: Reading) -> Dataset:
    heading = "" if _POSITION.fullmatch(reading.label) else reading.label.strip()
    sheet = read_sheet(path, Expected(heading, fewest_rows=FEWEST_ROWS, has_text=reading.has_text))
    if sheet.cells.shape[1] < 2:
        raise InputError(
            f"{path} has one column, but needs a label and at least one more. "
            "Separate the values by commas, semicolons or tabs."
        )
    if not reading.label:
        raise InputError(
            "data.label is missing. Give the label column's name, or its position (0 is the first, -1 the "
            f"last). The first row of {path} is: {_listed(sheet.cells[0].tolist())}."
        )
    has_header = _has_header(path, sheet, reading) if reading.header == "auto" else reading.header == "yes"
    return labelled(path, named_cells(path, sheet, has_header or sheet.has_header), reading, sheet.notes)


def named_cells(path: Path, sheet: Sheet, has_header: bool, trims: bool = True) -> Cells:
    """Names the columns, by position if they have no heading. `trims` leaves out empty ones at the end."""
    header = sheet.cells[0].tolist() if has_header else [""] * sheet.cells.shape[1]
    names = tuple(" ".join(name.split()) or str(index) for index, name in enumerate(header))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    rows = slice(int(has_header), None)
    cells = Cells(
        sheet.cells[rows],
        names,
        sheet.lines[rows],
        str(path),
        unit=sheet.unit,
        categorical=frozenset(names[index] for index in sheet.categorical),
        decimal=sheet.decimal,
        favours_commas=sheet.favours_commas,
    )
    for row in np.flatnonzero(cells.texts[:, 0] == header[0]) if has_header and not sheet.has_header else ():
        if cells.texts[row].tolist() == header:
            raise InputError(f"{sheet.unit} {cells.lines[row]} of {path} repeats the header. Remove it.")
    width = len(names)
    while trims and width > 1 and not header[width - 1] and (sheet.cells[:, width - 1] == "").all():
        width -= 1  # Separators at the end of each line make no column.
    return cells.with_columns(range(width))


def labelled(path: Path, cells: Cells, reading: Reading, notes: Sequence[str]) -> Dataset:
    label = position(reading.label, cells.names, "data.label")
    ignored, categorical = (
        set(positions(words(getattr(reading, field), cells.names), cells.names, f"data.{field}"))
        for field in ("ignore", "categorical")
    )
    group = group_position(reading.group, cells.names, label)
    kept = [
        index for index in range(len(cells.names)) if index not in (label, group) and index not in ignored
    ]
    if not kept:
        beside = "the label and the group" if reading.group else "the label"
        raise InputError(f"No column of {path} is left beside {beside}. List fewer in data.ignore.")
    refuse_few(path, len(cells.lines))
    what = f"The label column {cells.names[label]!r} of {path}"
    y, class_names = classes_of(
        cells.texts[:, label], what, lambda row: cells.place(row, label), reading.classes
    )
    features = cells.with_columns(
        kept,
        categorical=cells.categorical | {cells.names[index] for index in categorical},
        decimal=DECIMAL_MARKS[reading.decimal] or cells.decimal,
    )
    roles = {name: "ignored" if index in ignored else "input" for index, name in enumerate(cells.names)}
    roles[cells.names[label]] = "label"
    grouping = Grouping()
    if group is not None:
        name = cells.names[group]
        roles[name], what = "group", f"The group column {name!r} of {path}"
        grouping = grouping_of(cells.texts[:, group], name, what, lambda row: cells.place(row, group))
    dataset = Dataset(
        Labelled(features, y), None, len(class_names), tuple(notes), class_names, roles, is_users=True
    )
    return with_identifier_notes(
        dataset.grouped(grouping), zip(cells.names, cells.texts.T, strict=True), roles
    )


def group_position(word: str, names: Sequence[str], label: int) -> int | None:
    group = position(word, names, "data.group") if word else None
    if group == label:
        raise InputError(
            f"data.group and data.label both name {names[label]!r}. The group is the unit that several rows "
            "come from, such as a patient. Name that column, or leave data.group out."
        )
    return group


def refuse_few(path: object, rows: int) -> None:
    if rows < FEWEST_ROWS:
        raise InputError(
            f"{path} has too few rows: {rows}. Some are set aside for the prior and for testing, so it needs "
            f"{FEWEST_ROWS}, and a useful certificate takes hundreds."
        )


def words(text: str, names: Sequence[str]) -> list[str]:
    return [text] if text in names else [word.strip() for word in text.split(",") if word.strip()]


def matches(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """Returns the positions of each wanted name: its exact matches, or else those up to case and spaces."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", " ".join(name.split())).casefold()

    exact: dict[str, list[int]] = {}
    alike: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        exact.setdefault(name, []).append(index)
        alike.setdefault(folded(name), []).append(index)
    return [exact.get(word) or alike.get(folded(word), []) for word in wanted]


def position(word: str, names: Sequence[str], field: str) -> int:
    return positions([word], names, field)[0]


def positions(wanted: Sequence[str], names: Sequence[str], field: str) -> list[int]:
    pairs = zip(wanted, matches(wanted, names), strict=True)
    return [_position(word, found, names, field) for word, found in pairs]


def _position(word: str, found: list[int], names: Sequence[str], field: str) -> int:
    if len(found) == 1:
        return found[0]
    if not found and _POSITION.fullmatch(word) and -len(names) <= int(word) < len(names):
        return int(word) % len(names)
    raise InputError(
        f"{field} names {word!r}, which is {'several columns' if found else 'no column'}. Give one's name, "
        f"or its position (0 is the first, -1 the last). The columns are: {_listed(names)}."
    )


def _has_header(path: Path, sheet: Sheet, reading: Reading) -> bool:
    """Decides whether the first row is a header, and asks for `data.header` if the signs disagree.

    One sign is a label that is no class, and the other is text that stands above numbers.
    """
    if sheet.has_header:
        return True
    first, below = sheet.cells[0].tolist(), sheet.cells[1:101]
    while first and not first[-1] and (below[:, len(first) - 1] == "").all():
        first.pop()
    if not _POSITION.fullmatch(reading.label) or first == list(map(str, range(len(first)))):
        return True
    label = position(reading.label, list(map(str, range(len(first)))), "data.label")
    is_a_class = bool((sheet.cells[1:, label] == first[label]).any())
    numeric = [
        top
        for top, column in zip(first, below.T, strict=False)
        if (present := column[~numerals.is_missing(column)].tolist())
        and all(map(numerals.marks_that_fit, present))
    ]
    tops = np.array(numeric, sheet.cells.dtype)
    is_text_on_top = not all(map(numerals.marks_that_fit, tops[~numerals.is_missing(tops)].tolist()))
    if is_a_class != is_text_on_top or not numeric:
        return not is_a_class
    raise InputError(
        f"{sheet.unit} {sheet.lines[0]} of {path} may be a header or an example. "
        "Set data.header to yes or no."
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:40])) + (", ..." if len(names) > 40 else "")
