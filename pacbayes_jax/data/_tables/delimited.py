"""Splits the text of a CSV or TSV file into cells: finds its separator, and what its quotes mean."""

import contextlib
import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._tables.sheet import SPACES, Expected, Row, Sheet, sample_of, table_among, usual_width

_DELIMITERS = ("\t", ";", "|", ",", " ")  # A tie goes to the first, since commas may be decimal ones.
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


def read_delimited(path: Path, text: str, expected: Expected) -> Sheet:
    """Splits the text into cells. Quotes enclose values, unless only taking them as text gives a table."""
    limit = csv.field_size_limit(max(csv.field_size_limit(), len(text) * expected.has_text))
    try:
        return _read(path, text, expected, has_quoting=True)
    except InputError:
        with contextlib.suppress(InputError):
            if '"' in text and _quotes_are_text(sheet := _read(path, text, expected, has_quoting=False)):
                note = f"The quotes in {path.name} do not enclose values, so they were kept as text."
                return sheet._replace(notes=(*sheet.notes, note))
        raise
    finally:
        csv.field_size_limit(limit)


def lines_of(text: str) -> Iterator[str]:
    """Yields the lines. Unlike `splitlines`, it copies no text ahead, and ends lines only as CSV does."""
    return (match[0] for match in _LINE.finditer(text))


def _read(path: Path, text: str, expected: Expected, has_quoting: bool) -> Sheet:
    top = next(lines_of(text), "").strip(SPACES + '"')
    is_alone = expected.has_text and top and top.casefold() == expected.heading.casefold()
    delimiters = ("\0",) if is_alone else _DELIMITERS  # A lone column's commas and spaces are its own.
    samples = {each: sample_of(_rows_until_error(text, each, has_quoting)) for each in delimiters}
    delimiter = delimiters[0] if is_alone else _likeliest(samples, expected.has_text)
    rows = _rows(path, text, delimiter, has_quoting, samples[delimiter], expected.has_text)
    sheet = table_among(path, rows, samples[delimiter], expected)
    return sheet._replace(favours_commas=delimiter == ";")


def _reader(
    lines: Iterable[str], delimiter: str, has_quoting: bool, strict: bool = False
) -> Iterator[list[str]]:
    quote = '"' if has_quoting else None
    return csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)


def _rows_until_error(text: str, delimiter: str, has_quoting: bool) -> Iterator[Row]:
    with contextlib.suppress(csv.Error):
        yield from ((line, cells) for line, cells, _ in _records(text, delimiter, has_quoting))


def _records(text: str, delimiter: str, has_quoting: bool) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yields each row's last line number, its cells, and the lines that it was made from."""
    taken: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines_of(text):
            taken.append(line)
            yield line

    count = 0
    for cells in _reader(remembered(), delimiter, has_quoting):
        count += len(taken)
        yield count, cells, taken
        taken.clear()


def _rows(
    path: Path, text: str, delimiter: str, has_quoting: bool, sample: list[Row], has_text: bool
) -> Iterator[Row]:
    line, width = 0, usual_width(sample)
    whole = [cells for _, cells in sample if len(cells) == width > 1]
    edges = {side: {cells[side] for cells in whole} - {""} for side in (0, -1)} if has_text else None
    try:
        for line, cells, lines in _records(text, delimiter, has_quoting):
            if len(lines) > 1 and _swallows_rows(lines, delimiter, width, edges):
                raise InputError(
                    f"A quote that opens after line {line - len(lines)} of {path} takes in the rows below "
                    "it. Close or remove it."
                )
            yield line, cells
    except csv.Error as error:
        raise InputError(f"Line {line + 1} of {path}: {error}. Check its quotes.") from error


def _likeliest(samples: dict[str, list[Row]], has_text: bool) -> str:
    def agreement(delimiter: str) -> float:
        sample, width = samples[delimiter], usual_width(samples[delimiter])
        share = sum(len(row) == width for _, row in sample) / len(sample) if width > 1 else 0
        if has_text and delimiter == " " and share < 0.9:
            return 0  # The spaces are those between words.
        return min(share, 0.1 if delimiter == " " else 0.8)  # One ragged row must not tip the choice.

    best = max(samples, key=agreement)
    return best if agreement(best) else ","


def _swallows_rows(lines: list[str], delimiter: str, width: int, edges: dict[int, set[str]] | None) -> bool:
    """Tells a quote that was left open from a value with line breaks. Both may leave the width right.

    For a table that holds prose, `edges` has known values of its first and last columns.
    """
    if not all(line.count(delimiter) >= width - 1 for line in lines if line.strip()):
        return False
    try:
        cells = next(_reader((line.rstrip() + "\n" for line in lines), delimiter, True, strict=True))
    except csv.Error:
        return True
    if edges is not None and delimiter != "\t":  # Every line of prose may hold a comma.
        return any(_has_edges_of_rows(cell.splitlines(), delimiter, edges) for cell in cells)
    # Another stray quote may happen to close it. Then the value holds whole rows, or at least tabs.
    below = [part for cell in cells for part in cell.splitlines()[1:] if part]
    return bool(below) and (delimiter == "\t" or all(part.count(delimiter) >= width - 1 for part in below))


def _has_edges_of_rows(lines: list[str], delimiter: str, edges: dict[int, set[str]]) -> bool:
    """Says whether most of a value's line breaks come just before a first cell, or just after a last one."""
    lines = [line for line in lines if line]
    starts = [line.partition(delimiter) for line in lines[1:]]
    ends = [line.rpartition(delimiter) for line in lines[:-1]]
    # Prose has a space after its comma, as in "no, thanks".
    firsts = sum(cell in edges[0] and not rest.startswith(" ") for cell, found, rest in starts if found)
    lasts = sum(cell in edges[-1] for _, found, cell in ends if found)
    return 2 * max(firsts, lasts) > len(starts)


def _quotes_are_text(sheet: Sheet) -> bool:
    """Says whether quotes may be plain text: not if they enclose a heading, or alone tell values apart."""
    if any(re.fullmatch('".*"', cell) for cell in sheet.cells[0].tolist()):
        return False
    for column in sheet.cells.T:
        values = set(column.tolist())
        bare = set(np.strings.strip(column, '"').tolist())
        if any(value.count('"') == 1 for value in values) and len(bare - {""}) < len(values - {"", '"'}):
            return False
    return True
