"""Finds the table among the rows of a file that people laid out. No cell is interpreted here."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables.cells import Cells, on_all_cores
from pacbayes_jax.data._tables.headings import distinct_names
from pacbayes_jax.data._texts import SPACES, as_numpy

MOST_TITLE_ROWS = 20

_SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+]?[\d.,]+")

Row = tuple[int, list[str]]  # The line on which it ends, and its cells.


class Sheet(NamedTuple):
    """A file's table. Unless its format names the columns, the first row of `cells` may be a header."""

    cells: Cells
    notes: tuple[str, ...] = ()
    is_named: bool = False


def unnamed(columns: Iterable[pa.Array], lines: np.ndarray, source: object, unit: str) -> Cells:
    stripped = on_all_cores(_stripped, list(columns))
    return Cells(tuple(map(str, range(len(stripped)))), stripped, lines, str(source), unit)


def _stripped(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    codes = np.frombuffer(column.buffers()[2] or b"", np.int8)  # Signed, so all beyond ASCII is negative.
    return column if codes.min(initial=127) > ord(" ") else pc.utf8_trim(column, SPACES)


def headings(header: Sequence[str], source: object) -> tuple[str, ...]:
    """A column with no heading is named by its position."""
    return distinct_names((" ".join(name.split()) or str(index) for index, name in enumerate(header)), source)


def named_cells(sheet: Sheet, has_header: bool, trims: bool = True) -> Cells:
    """Names the columns. `trims` leaves out empty ones at the end, which come from spare separators."""
    cells = sheet.cells
    if sheet.is_named:
        return cells
    header, width = cells.row(0), len(cells.names)
    while trims and width > 1 and not is_filled(cells.columns[width - 1]).any():
        width -= 1
    if has_header:
        cells = replace(cells[1:], names=headings(header, cells.source))
        is_header = np.ones(len(cells), bool)
        for heading, column in zip(header, cells.columns, strict=True):
            is_header &= is_header.any() and as_numpy(pc.equal(column, heading))
        if is_header.any():
            line = cells.lines[is_header.argmax()]
            raise InputError(f"{cells.unit} {line} of {cells.source} repeats the header. Remove it.")
    return cells.with_columns(range(width))


def is_filled(column: pa.Array) -> np.ndarray:
    return as_numpy(pc.binary_length(column)) > 0


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip(SPACES)


def sample_of(rows: Iterable[Row]) -> list[Row]:
    return list(itertools.islice((row for row in rows if not is_blank(row[1])), _SAMPLE_ROWS))


def usual_width(sample: Sequence[Row]) -> int:
    widths = Counter(len(cells) for _, cells in sample)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def empty_file(source: object) -> InputError:
    return InputError(f"{source} is empty. Give a file with one row for each example.")


def table_among(
    rows: Cells,
    sample: list[Row],
    reading: Reading,
    uneven: Mapping[int, list[str]] = {},
    is_empty_line: Callable[[int], bool] = lambda line: False,
) -> Sheet:
    """`rows` are all of the file's, at their usual width. `uneven` has those of another, by their lines."""
    width, source, notes = len(rows.names), rows.source, []
    header = header_index(sample, reading.heading)
    top = _title_count(sample, width, reading.is_new) if header is None else header
    if top == len(sample):
        raise InputError(f"{source} has no rows of values. Give a file with one row for each example.")
    if top:
        notes.append(f"The top of the file, to line {sample[top - 1][0]}, was skipped as a title.")
    first_line, first = sample[top]
    is_short = len(first) == width - 1 and not any(_NUMBER.fullmatch(cell.strip()) for cell in first)
    # Where there is no header, an empty row at the very top is an example like any other.
    start = first_line if top or is_short or header is not None else 0
    for line, cells in uneven.items():
        if line >= start + is_short and not is_blank(cells[width:] if len(cells) > width else cells):
            raise _ragged(source, line, cells, width)

    is_kept = np.logical_or.reduce([is_filled(column) for column in rows.columns])
    if reading.is_new:
        # An empty line is a row only in a file of one column, and not at its end.
        is_gap = np.zeros(len(rows), bool)
        is_gap[~is_kept] = list(map(is_empty_line, rows.lines[~is_kept].tolist()))
        is_inside = (rows.lines >= start) & (rows.lines <= rows.lines[~is_gap][-1])
        is_kept = is_inside & (~is_gap | (width == 1))
        if len(gaps := rows.lines[is_inside & ~is_kept]):
            notes.append(
                f"Empty lines are no examples, and get no label: {len(gaps):,}, from line {gaps[0]}."
            )
    is_kept &= rows.lines >= start
    rows = rows if is_kept.all() else rows[np.flatnonzero(is_kept)]
    if not is_short:
        return Sheet(rows, tuple(notes))
    # Either each row ends in a separator that the header lacks, or starts with its name, as R writes it.
    body, has_spare_end = rows[1:].columns, not is_filled(rows.columns[-1]).any()
    if is_blank(first[-1:]) or not (has_spare_end or _are_row_names(body[0].to_pylist())):
        raise _ragged(source, first_line, first, width)
    notes += ["The first column has no heading, and was skipped as row names."] * (not has_spare_end)
    kept = body[:-1] if has_spare_end else body[1:]
    columns = (pa.concat_arrays([top[:1], below]) for top, below in zip(rows.columns, kept, strict=False))
    return Sheet(rows.with_columns(range(width - 1), columns=tuple(columns)), tuple(notes))


def header_index(sample: list[Row], heading: str) -> int | None:
    """Finds the row that holds the heading. It may be one field short, as R's write.table leaves it."""
    width = usual_width(sample)
    for fields in (width, width - 1) if heading else ():
        for index, (_, cells) in enumerate(sample[:MOST_TITLE_ROWS]):
            if len(cells) == fields and heading.casefold() in (
                each.strip(SPACES).casefold() for each in cells
            ):
                return index
    return None


def _are_row_names(cells: list[str]) -> bool:
    """Says whether the cells all differ and are no measurements. If not, the header has lost a name."""
    names = list(filter(None, cells))
    fractions = sum(bool(_NUMBER.fullmatch(name)) and not name.isdecimal() for name in names)
    return len(set(names)) == len(names) and 2 * fractions <= len(names)


def _title_count(sample: list[Row], width: int, is_new: bool) -> int:
    """Counts the title rows at the top. A title is one piece of text, where a row of values has several."""

    def is_title(row: Row) -> bool:
        cells = row[1]
        filled = [cell for cell in cells if cell.strip(SPACES)]
        if cells[0].startswith("#") and len(cells) != width:
            return True
        if width < 2 or any(_NUMBER.fullmatch(cell.strip()) for cell in filled):
            return False
        if is_new and len(cells) > 1:
            return False  # It may be an example whose other values are missing.
        # With two columns, ",label" is a header whose index has no name.
        return 2 * len(cells) <= width or (len(filled) == 1 and (width > 2 or bool(cells[0].strip())))

    return len(list(itertools.takewhile(is_title, sample)))


def _ragged(source: str, line: int, cells: list[str], width: int) -> InputError:
    cure = "Complete or remove it, and put quotes around any value that holds the separator."
    if len(list(filter(None, cells))) == width:
        cure = (
            "It has a doubled separator. If those are tabs, and no value is missing, set data.separator=tabs."
        )
    return InputError(
        f"Line {line} of {source} has {len(cells)} fields, where the other rows have {width}. {cure}"
    )
