"""CSV and its kin. Arrow splits the text into cells; this finds the separator, and checks the quotes."""

import contextlib
import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables import sheet
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.sheet import Row, Sheet
from pacbayes_jax.data._texts import SPACES, listed

NAMED_SEPARATORS = {"tab": "\t", "tabs": "\t", "space": " "}  # A run of "tabs" or of spaces is one.

_USUAL = ("\t", ";", "|", ",", " ")
_BLOCK_BYTES = 2**22
_NONE = "\x01"  # For a lone column, whose commas and spaces are its own.


def read_delimited(path: Path, content: bytes, reading: Reading) -> Sheet:
    """`content` is UTF-8. Quotes enclose values, unless only taking them as text gives a table."""
    limit = csv.field_size_limit(len(content) + 1)
    try:
        return _read(path, content, reading, quote='"')
    except InputError:
        with contextlib.suppress(InputError):
            if b'"' in content and _quotes_are_text((found := _read(path, content, reading, None)).cells):
                note = "The file's quotes do not enclose values, so they were kept as text."
                return found._replace(notes=(*found.notes, note))
        raise
    finally:
        csv.field_size_limit(limit)


def _read(path: Path, content: bytes, reading: Reading, quote: str | None) -> Sheet:
    separator = _separator(path, content, reading, quote)
    has_runs = reading.separator == "tabs" and separator == "\t"
    content = _without_padding(content, separator, quote, " \t" if has_runs else " ")
    if not (sample := _sample(content, separator, quote)):
        raise sheet.empty_file(path)
    width, lines = sheet.usual_width(sample), functools.cache(content.splitlines)
    rows, uneven = _split(path, content, separator, quote, width)
    whole = [cells for _, cells in sample if len(cells) == width > 1]
    edges = {side: {cells[side] for cells in whole} - {""} for side in (0, -1)} if reading.has_text else None
    starts = np.append(0, rows.lines[:-1])
    for row in np.flatnonzero(rows.lines - starts > 1):
        own = [line.decode() for line in lines()[starts[row] : rows.lines[row]]]
        if len(own) > 1 and _swallows_rows(own, separator, width, edges):
            raise InputError(
                f"A quote that opens after line {starts[row]} of {path} takes in the rows below it. Close or "
                "remove it."
            )

    def is_empty_line(line: int) -> bool:
        return len(uneven[line]) == 1 if line in uneven else not lines()[line - 1].strip(b" " * (width > 1))

    rows = replace(rows, separator="tabs" if has_runs else separator)
    return sheet.table_among(rows, sample, reading, uneven, is_empty_line)


def _split(
    path: Path, content: bytes, separator: str, quote: str | None, width: int
) -> tuple[Cells, dict[int, list[str]]]:
    """Returns every row, cut or padded to the width, and the rows that have another width by their lines."""
    names, uneven, has_quotes = list(map(str, range(width))), {}, bool(quote) and b'"' in content

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        uneven[row.number - 1] = next(_reader([row.text], separator, quote), [""])
        return "skip"

    def read(on_uneven: Any, **options: Any) -> pa.Table:
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, **options),
            arrow_csv.ParseOptions(
                delimiter=separator,
                quote_char=quote or False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )

    try:
        table = read(None, use_threads=len(content) > _BLOCK_BYTES, block_size=_BLOCK_BYTES)
    except pa.ArrowInvalid:  # Only one thread can number the uneven rows, and one block take any cell.
        table = read(set_aside, use_threads=False, block_size=2**31 - 1)
    if uneven:
        padded = [dict(zip(names, [*cells, *[""] * width], strict=False)) for cells in uneven.values()]
        is_uneven = np.isin(np.arange(len(table) + len(uneven)), list(uneven))
        table = pa.concat_tables([table, pa.Table.from_pylist(padded, table.schema)])
        table = table.take(np.argsort(np.argsort(is_uneven, kind="stable")))
    heights = np.ones(len(table), int)
    for column in table.columns if has_quotes else ():
        heights += pc.count_substring_regex(column, r"\r\n?|\n").to_numpy()
    for row, cells in uneven.items():
        heights[row] = 1 + len(re.findall(r"\r\n?|\n", " ".join(cells)))
    rows = sheet.unnamed(table.columns, np.cumsum(heights), path, "Line")
    return rows, {int(rows.lines[row]): cells for row, cells in uneven.items()}


def _without_padding(content: bytes, separator: str, quote: str | None, padding: str) -> bytes:
    """Arrow would take a space before a quote as part of the value, and a run of spaces as many cells."""
    if separator not in padding and not (b'"' in content and b' "' in content):  # One byte is found faster.
        return content
    quoted = '"[^"]*+(?:""[^"]*+)*+"' if quote else "$^"
    pattern = rf'(^|[\r\n{re.escape(separator)}])(?:[{padding}]+|(?="))({quoted})?'
    return re.sub(pattern.encode(), rb"\1\2", content)


def _reader(
    lines: Iterable[str], separator: str, quote: str | None, strict: bool = False
) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict)


def _sample(content: bytes, separator: str, quote: str | None) -> list[Row]:
    reader = _reader(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""), separator, quote)
    return sheet.sample_of((reader.line_num, cells) for cells in reader)  # type: ignore[attr-defined]


def _separator(path: Path, content: bytes, reading: Reading, quote: str | None) -> str:
    """New rows may have another separator than their run's file, whose own then only settles a tie."""
    given = NAMED_SEPARATORS.get(reading.separator, reading.separator)
    if given and not reading.is_new:
        return given
    top = io.BytesIO(content).readline(1000).decode(errors="ignore").partition("\r")[0].strip(SPACES + '"')
    if reading.has_text and top and top.casefold() == reading.heading.casefold():
        return _NONE
    samples = {each: _sample(content, each, quote) for each in dict.fromkeys((*_USUAL, given or ","))}

    def agreement(separator: str) -> float:
        sample, width = samples[separator], sheet.usual_width(samples[separator])
        return sum(len(row) == width for _, row in sample) / len(sample) if width > 1 else 0

    def rank(separator: str) -> float:
        if separator != " ":
            return min(agreement(separator), 0.8)  # One ragged row must not tip the choice.
        return min(agreement(" "), 0.1) * (agreement(" ") >= 0.9 or not reading.has_text)

    if not (best := max(map(rank, samples))):
        return ","
    tied = [each for each in samples if rank(each) == best]
    if len(tied) == 1 or reading.rules == 1:
        return tied[0]
    commas = [(row[index], cell) for _, row in samples[","][1:] for index, cell in enumerate(row[1:])]
    are_decimal = all(re.fullmatch(r"\d,\d", f"{left[-1:]},{right[:1]}") for left, right in commas)
    evidence = {
        each: (
            sheet.header_index(samples[each], reading.heading) is not None,
            each == "\t",
            not (each == "," and are_decimal),
            agreement(each),
            each == given,
        )
        for each in tied
    }
    tied = [each for each in tied if evidence[each] == max(evidence.values())]
    if len(tied) > 1:
        raise InputError(
            f"The values of {path} may be separated by any of {listed(tied)}. Set data.separator."
        )
    return tied[0]


def _swallows_rows(lines: list[str], separator: str, width: int, edges: dict[int, set[str]] | None) -> bool:
    """Tells a quote that was left open from a value with line breaks. Both may leave the width right.

    For a table that holds prose, `edges` has known values of its first and last columns.
    """
    if not all(line.count(separator) >= width - 1 for line in lines if line.strip()):
        return False
    try:
        cells = next(_reader((line.rstrip() + "\n" for line in lines), separator, '"', strict=True))
    except csv.Error:
        return True
    if edges is not None and separator != "\t":  # Every line of prose may hold a comma.
        return any(_has_edges_of_rows(cell.splitlines(), separator, edges) for cell in cells)
    # Another stray quote may happen to close it. Then the value holds whole rows, or at least tabs.
    below = [part for cell in cells for part in cell.splitlines()[1:] if part]
    return bool(below) and (separator == "\t" or all(part.count(separator) >= width - 1 for part in below))


def _has_edges_of_rows(lines: list[str], separator: str, edges: dict[int, set[str]]) -> bool:
    """Says whether most of a value's line breaks come just before a first cell, or just after a last one."""
    lines = [line for line in lines if line]
    starts = [line.partition(separator) for line in lines[1:]]
    ends = [line.rpartition(separator) for line in lines[:-1]]
    # Prose has a space after its comma, as in "no, thanks".
    firsts = sum(cell in edges[0] and not rest.startswith(" ") for cell, found, rest in starts if found)
    lasts = sum(cell in edges[-1] for _, found, cell in ends if found)
    return 2 * max(firsts, lasts) > len(starts)


def _quotes_are_text(cells: Cells) -> bool:
    """Says whether quotes may be plain text: not if they enclose a heading, or alone tell values apart."""
    if any(re.fullmatch('".*"', cell) for cell in cells.row(0)):
        return False
    for column in cells.columns:
        values = set(column.unique().to_pylist())
        bare = {value.strip('"') for value in values}
        if any(value.count('"') == 1 for value in values) and len(bare - {""}) < len(values - {"", '"'}):
            return False
    return True
