"""From a CSV or TSV file's bytes to named columns of text. No cell is interpreted here."""

import bz2
import codecs
import csv
import gzip
import io
import itertools
import lzma
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._errors import InputError

MOST_BYTES = 2 * 10**9
TEXT = np.dtypes.StringDType()

_DELIMITERS = ("\t", ";", "|", ",", " ")  # A tie goes to the first, since commas may be decimal ones.
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 20
_CHUNK_ROWS = 10_000
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh9": bz2.open,
}
_SPACES = " \t\r\n\u00a0\u202f\u200b\ufeff"

Row = tuple[int, list[str]]  # The line on which it ends, and its cells.


class Sheet(NamedTuple):
    """Rows x columns of stripped text, from the first row that is no title. That may be the header."""

    cells: np.ndarray
    lines: np.ndarray
    delimiter: str
    notes: list[str]


def read_sheet(path: Path, has_titles: bool = True, heading: str = "") -> Sheet:
    """`heading` is a name that the header is known to hold."""
    content, encoding = _content(path)
    notes = [f"{path.name} is not UTF-8, and was read as Windows-1252."] if encoding == "cp1252" else []

    def rows(delimiter: str, strict: bool = True) -> Iterator[Row]:
        text = io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
        composed = (unicodedata.normalize("NFC", line) for line in text)  # An accent has two spellings.
        reader = csv.reader(composed, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if "".join(row).strip(_SPACES):
                    yield reader.line_num, row
        except csv.Error as error:
            if strict:
                raise InputError(f"Line {reader.line_num} of {path}: {error}. Check its quotes.") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not text in a known encoding. Save it as CSV in UTF-8.") from error

    samples = {each: list(itertools.islice(rows(each, strict=False), _SAMPLE_ROWS)) for each in _DELIMITERS}
    delimiter = _likeliest(samples)
    if not samples[delimiter]:
        raise InputError(f"{path} is empty. Give a file with one row for each example.")
    width = _usual_width(samples[delimiter])
    titles = list(
        itertools.takewhile(lambda row: has_titles and _is_title(row[1], width), samples[delimiter])
    )
    for index, (_, row) in enumerate(samples[delimiter][:_MOST_TITLE_ROWS] if heading else ()):
        if len(row) == width and heading.casefold() in (cell.strip(_SPACES).casefold() for cell in row):
            titles = samples[delimiter][:index]
            break
    if titles:
        notes.append(f"The top of {path.name}, to line {titles[-1][0]}, was skipped as a title.")

    chunks, lines, remaining = [], [], itertools.islice(rows(delimiter), len(titles), None)
    while chunk := list(itertools.islice(remaining, _CHUNK_ROWS)):
        for line, row in chunk:
            if len(row) != width:
                _fit(path, line, row, width)
        chunks.append(np.strings.strip(np.array([row for _, row in chunk], TEXT), _SPACES))
        lines.append(np.array([line for line, _ in chunk]))
    if not chunks:
        raise InputError(f"{path} has no rows of values. Give a file with one row for each example.")
    sheet = Sheet(np.concatenate(chunks), np.concatenate(lines), delimiter, notes)
    _refuse_open_quotes(path, sheet)
    return sheet


def refuse_large(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds over {MOST_BYTES / 1e9:g} GB, the limit. Use a random sample of its rows."
        )


def _content(path: Path) -> tuple[bytes, str]:
    try:
        refuse_large(path, path.stat().st_size)
        content = path.read_bytes()
        for magic, opener in _OPENERS.items():
            if content.startswith(magic):
                with opener(io.BytesIO(content)) as file:
                    content = b"".join(
                        itertools.islice(iter(lambda: file.read(10**7), b""), MOST_BYTES // 10**7 + 1)
                    )
                refuse_large(path, len(content))
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. Check it."
        ) from error
    content = content.removesuffix(b"\x1a")  # The end-of-file mark of DOS.
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return content, encoding
    if b"\0" in content:
        raise InputError(f"{path} is not a text file, or is UTF-16 with no mark. Save it as CSV in UTF-8.")
    try:
        content.decode()
    except UnicodeDecodeError:
        return content, "cp1252"
    return content, "utf-8"


def _usual_width(sample: list[Row]) -> int:
    widths = Counter(len(row) for _, row in sample)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _likeliest(samples: dict[str, list[Row]]) -> str:
    def agreement(delimiter: str) -> float:
        sample, width = samples[delimiter], _usual_width(samples[delimiter])
        share = sum(len(row) == width for _, row in sample) / len(sample) if width > 1 else 0
        return min(share, 0.1 if delimiter == " " else 0.8)  # One ragged row must not tip the choice.

    best = max(samples, key=agreement)
    return best if agreement(best) else ","


def _is_title(row: list[str], width: int) -> bool:
    """One piece of text, where a row of values would have several."""
    filled = [cell for cell in row if cell.strip(_SPACES)]
    if row[0].startswith("#") and len(row) != width:
        return True
    if width < 2 or any(re.fullmatch(r"[-+]?[\d.,]+", cell.strip()) for cell in filled):
        return False
    # With two columns, ",label" is a header whose index has no name.
    return 2 * len(row) <= width or (len(filled) == 1 and (width > 2 or bool(row[0].strip())))


def _fit(path: Path, line: int, row: list[str], width: int) -> None:
    if len(row) < width or "".join(row[width:]).strip(_SPACES):
        raise InputError(
            f"Line {line} of {path} has {len(row)} fields, where the other rows have {width}. "
            "Complete or remove it, and put quotes around any value that holds the separator."
        )
    del row[width:]


def _refuse_open_quotes(path: Path, sheet: Sheet) -> None:
    """A quote that is never closed swallows the rows below it, and may leave the width right."""
    for row in np.flatnonzero(np.diff(sheet.lines) > 1) + 1:
        for cell in sheet.cells[row]:
            later = cell.splitlines()[1:]
            if later and all(
                line.count(sheet.delimiter) >= sheet.cells.shape[1] - 1 for line in later if line
            ):
                raise InputError(
                    f"A quote that opens after line {sheet.lines[row - 1]} of {path} takes in the rows below "
                    "it. Close or remove it."
                )
