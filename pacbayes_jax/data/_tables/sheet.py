"""A table as cells of text, and where it lies among a file's rows. No cell is interpreted here."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._tables.numerals import TEXT

SPACES = " \t\r\n\u00a0\u202f\u200b\ufeff"
MOST_TITLE_ROWS = 20

_SAMPLE_ROWS = 200
_CHUNK_CELLS = 200_000
_NUMBER = re.compile(r"[-+]?[\d.,]+")

Row = tuple[int, list[str]]  # The line on which it ends, and its cells. An empty line has none.


class Sheet(NamedTuple):
    """Rows x columns of stripped text, from the first row that is no title. That may be the header.

    The fields after `notes` hold what the file's format declares about the table.
    """

    cells: np.ndarray
    lines: np.ndarray
    notes: tuple[str, ...] = ()
    unit: str = "Line"
    has_header: bool = False
    categorical: frozenset[int] = frozenset()
    decimal: str = ""
    favours_commas: bool = False


class Expected(NamedTuple):
    """What the caller knows about a table. `heading` is a name that its header holds, if it has one.

    With `every_row`, each answer is joined to its row by position, so an empty row counts too. With
    `has_text`, a cell may hold many lines, and the column under `heading` may stand alone.
    """

    heading: str = ""
    every_row: bool = False
    fewest_rows: int = 0
    has_text: bool = False


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip(SPACES)


def sample_of(rows: Iterable[Row]) -> list[Row]:
    return list(itertools.islice((row for row in rows if not is_blank(row[1])), _SAMPLE_ROWS))


def usual_width(sample: Sequence[Row]) -> int:
    widths = Counter(len(cells) for _, cells in sample)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def stacked(rows: Iterable[Row], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cells and line numbers as arrays. It takes a few rows at a time, to save memory."""
    chunks: list[np.ndarray] = [np.empty((0, width), TEXT)]
    lines, remaining = [np.empty(0, int)], iter(rows)
    while chunk := list(itertools.islice(remaining, _CHUNK_CELLS // width + 1)):
        chunks.append(np.strings.strip(np.array([cells for _, cells in chunk], TEXT), SPACES))
        lines.append(np.array([line for line, _ in chunk]))
    return np.concatenate(chunks), np.concatenate(lines)


def table_among(path: Path, rows: Iterable[Row], sample: list[Row], expected: Expected) -> Sheet:
    """Finds the table in rows that people laid out. `sample` is what `sample_of` gives for those rows."""
    if not sample:
        raise InputError(f"{path} is empty. Give a file with one row for each example.")
    width = usual_width(sample)
    header = _header_index(sample, width, expected.heading)
    top = _title_count(sample, width, expected.every_row) if header is None else header
    if top == len(sample):
        raise InputError(f"{path} has no rows of values. Give a file with one row for each example.")
    notes = [f"The top of {path.name}, to line {sample[top - 1][0]}, was skipped as a title."] if top else []
    first_line, first = sample[top]
    is_short = len(first) == width - 1 and not any(_NUMBER.fullmatch(cell.strip()) for cell in first)
    # Where there is no header, an empty row at the very top is an example like any other.
    start = first_line if top or is_short or header is not None else 0
    body: Iterator[Row] = (row for row in rows if row[0] >= start + is_short)
    if expected.every_row:
        body = _with_empty_rows(body, width, notes)
    else:
        body = (row for row in body if not is_blank(row[1]))
    cells, lines = stacked((_fitted(path, row, width) for row in body), width)
    if is_short:
        if is_blank(first[-1:]):
            raise _ragged(path, sample[top], width)
        if not (cells[:, -1] != "").any():
            cells = cells[:, :-1]  # Each row ends in a separator, which the header lacks.
        elif _are_row_names(cells[:, 0]):
            cells = cells[:, 1:]
            notes.append(f"The first column of {path.name} has no heading, and was skipped as row names.")
        else:
            raise _ragged(path, sample[top], width)
        cells = np.concatenate([stacked([sample[top]], width - 1)[0], cells])
        lines = np.concatenate([[first_line], lines])
    return Sheet(cells, lines, tuple(notes))


def _header_index(sample: list[Row], width: int, heading: str) -> int | None:
    """Finds the row that holds the heading. It may be one field short, as R's write.table leaves it."""
    for fields in (width, width - 1) if heading else ():
        for index, (_, cells) in enumerate(sample[:MOST_TITLE_ROWS]):
            if len(cells) == fields and heading.casefold() in (
                each.strip(SPACES).casefold() for each in cells
            ):
                return index
    return None


def _are_row_names(column: np.ndarray) -> bool:
    """Says whether the cells all differ and are no measurements. If not, the header has lost a name."""
    names = column[column != ""].tolist()
    fractions = sum(bool(_NUMBER.fullmatch(name)) and not name.isdecimal() for name in names)
    return len(set(names)) == len(names) and 2 * fractions <= len(names)


def _title_count(sample: list[Row], width: int, every_row: bool) -> int:
    """Counts the title rows at the top. A title is one piece of text, where a row of values has several."""

    def is_title(row: Row) -> bool:
        cells = row[1]
        filled = [cell for cell in cells if cell.strip(SPACES)]
        if cells[0].startswith("#") and len(cells) != width:
            return True
        if width < 2 or any(_NUMBER.fullmatch(cell.strip()) for cell in filled):
            return False
        if every_row and len(cells) > 1:
            return False  # It may be an example whose other values are missing.
        # With two columns, ",label" is a header whose index has no name.
        return 2 * len(cells) <= width or (len(filled) == 1 and (width > 2 or bool(cells[0].strip())))

    return len(list(itertools.takewhile(is_title, sample)))


def _with_empty_rows(rows: Iterable[Row], width: int, notes: list[str]) -> Iterator[Row]:
    """Yields the empty rows too. An empty line is a row only in a file of one column, and not at its end."""
    empty_lines: list[int] = []
    skipped: list[int] = []
    for line, cells in rows:
        if not cells or (len(cells) == 1 < width and is_blank(cells)):
            empty_lines.append(line)
            continue
        if width == 1:
            yield from ((each, [""]) for each in empty_lines)
        else:
            skipped += empty_lines
        empty_lines.clear()
        yield line, [""] * width if is_blank(cells) else cells
    if skipped:
        notes.append(
            f"Empty lines are no examples, and get no label: {len(skipped):,}, from line {skipped[0]}."
        )


def _fitted(path: Path, row: Row, width: int) -> Row:
    line, cells = row
    if len(cells) == width:
        return row
    if len(cells) < width or not is_blank(cells[width:]):
        raise _ragged(path, row, width)
    return line, cells[:width]


def _ragged(path: Path, row: Row, width: int) -> InputError:
    return InputError(
        f"Line {row[0]} of {path} has {len(row[1])} fields, where the other rows have {width}. "
        "Complete or remove it, and put quotes around any value that holds the separator."
    )
