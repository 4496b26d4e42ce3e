"""Reads a table as cells of text, whatever its format. The content tells the format, not the name."""

import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._tables.delimited import lines_of, read_delimited
from pacbayes_jax.data._tables.sheet import (
    MOST_TITLE_ROWS,
    Expected,
    Row,
    Sheet,
    sample_of,
    stacked,
    table_among,
)

_CURE = "Save or download it again."
_OLD_EXCEL = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_ZIP = re.compile(rb"PK\x03\x04.{26}", re.DOTALL)
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")
_ARFF = re.compile(r"(?:\s|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)
_ARFF_KEYWORD = re.compile(r"^\s*(@relation|@attribute)\s+", re.IGNORECASE)
_ARFF_PARSED_TYPE = re.compile(
    r"""^(@attribute (?:'.*?'|".*?"|[^'"\s]\S*))\s+(?:numeric|real|integer|date)\b.*""", re.IGNORECASE
)
_FEWEST_BYTES_A_CELL = 2  # A digit and a separator, so that the limit means what it means for CSV.
_BATCH_CELLS = 10**6


def read_sheet(path: Path, expected: Expected) -> Sheet:
    content = files.read_unpacked(path, _CURE)
    if _PARQUET.match(content):
        return _read_parquet(path, content)
    if _ZIP.match(content) or content.startswith(_OLD_EXCEL):
        return _read_workbook(path, content, expected)
    text, encoding = files.decoded(path, content)
    del content  # It may take gigabytes.
    text = _composed(text)
    sheet = _read_arff(path, text) if _ARFF.match(text) else read_delimited(path, text, expected)
    notes = [f"{path.name} is not UTF-8, and was read as Windows-1252."] if encoding == "cp1252" else []
    return sheet._replace(notes=(*notes, *sheet.notes))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)  # An accent has two spellings.


def cell_text(value: Any) -> str:
    """Writes a stored value as a CSV file would hold it. Excel keeps even whole numbers as floats."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # Beside text with decimal commas, 1.234 could be read as 1234, but 1.2340 cannot.
        return text + "0" if text[-4:-3] == "." and text[-3:].isdecimal() else text
    return "" if value is None else _composed(str(value))


def _read_parquet(path: Path, content: bytes) -> Sheet:
    import pyarrow as pa
    from pyarrow import parquet

    def texts(column: Any) -> list[str]:
        if pa.types.is_floating(column.type):
            column = column.cast(pa.string())  # As a Python float, a float32 would gain false digits.
        return list(map(cell_text, column.to_pylist()))

    def rows(file: Any, names: list[str]) -> Iterator[Row]:
        yield 0, list(map(_composed, names))
        count = size = 0
        for batch in file.iter_batches(batch_size=_BATCH_CELLS // len(names) + 1):
            size += batch.nbytes  # Repeated text takes almost no room in the file.
            files.refuse_large(path, size)
            for cells in zip(*map(texts, batch.select(kept).columns), strict=True):
                count += 1
                yield count, list(cells)

    try:
        file = parquet.ParquetFile(pa.BufferReader(content))
        # pandas stores an index that has no name as a column. It holds row names, not values.
        fields = list(file.schema_arrow)
        kept = [index for index, field in enumerate(fields) if not field.name.startswith("__index_level_")]
        if not kept:
            raise InputError(f"{path} is empty. Give a file with one row for each example.")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        files.refuse_large(path, sum(group.total_byte_size for group in groups))
        files.refuse_large(path, file.metadata.num_rows * len(kept) * _FEWEST_BYTES_A_CELL)
        cells, lines = stacked(rows(file, [fields[index].name for index in kept]), len(kept))
    except (pa.ArrowException, OSError) as error:
        raise files.damaged(path, str(error).strip().rstrip("."), _CURE) from error
    categorical = (place for place, index in enumerate(kept) if pa.types.is_dictionary(fields[index].type))
    return Sheet(cells, lines, unit="Row", has_header=True, categorical=frozenset(categorical), decimal=".")


def _read_workbook(path: Path, content: bytes, expected: Expected) -> Sheet:
    """Reads the first visible sheet that looks like the table, and so passes over a cover or notes."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if _ZIP.match(content):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                files.refuse_large(path, sum(member.file_size for member in archive.infolist()))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        pages = (each for each in sheets if each.start)
        page = max(pages, key=lambda each: _likeness(each, expected), default=None)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {path} as a workbook: {error}. Save it again as .xlsx, with no password. If it is "
            "a zip archive, give the table that is in it."
        ) from error
    if page is None or page.start is None:
        raise InputError(f"{path} is empty. Give a file with one row for each example.")
    files.refuse_large(path, page.height * page.width * _FEWEST_BYTES_A_CELL)
    # Among new examples, an empty first column may be an input that they all lack.
    margin, values = 0 if expected.every_row else page.start[1], page.to_python(skip_empty_area=False)

    def rows() -> Iterator[Row]:
        return ((line, list(map(cell_text, row[margin:]))) for line, row in enumerate(values, start=1))

    sheet = table_among(path, rows(), sample_of(rows()), expected)
    notes = [f"{path.name} has several sheets. Only {page.name!r} was read."] if len(names) > 1 else []
    return sheet._replace(notes=(*notes, *sheet.notes), unit="Row")


def _likeness(page: Any, expected: Expected) -> tuple[bool, bool]:
    """Says whether a workbook's sheet has enough rows to train on, and whether its top holds the heading."""
    top = {
        cell_text(value).strip().casefold() for row in page.to_python(nrows=MOST_TITLE_ROWS) for value in row
    }
    has_heading = bool(expected.heading) and expected.heading.casefold() in top
    return page.height >= expected.fewest_rows, has_heading


def _read_arff(path: Path, text: str) -> Sheet:
    import arff

    count = 0

    def lines() -> Iterator[str]:
        """Declares numbers and dates as text, which the library would round or refuse."""
        nonlocal count
        for line in lines_of(text):
            count += 1
            yield _ARFF_PARSED_TYPE.sub(r"\1 string", _ARFF_KEYWORD.sub(r"\1 ", line.strip()))

    def rows(document: dict[str, Any]) -> Iterator[Row]:
        yield count, [name for name, _ in document["attributes"]]
        for values in document["data"]:
            yield count, ["?" if value is None else value for value in values]

    try:
        document = arff.load(lines(), return_type=arff.DENSE_GEN)
        kinds = [kind for _, kind in document["attributes"]]
        # Sparse rows leave out their zeros, so a small file may hold a huge table.
        files.refuse_large(path, (text.count("\n") - count) * len(kinds) * _FEWEST_BYTES_A_CELL)
        cells, numbers = stacked(rows(document), len(kinds))
    except InputError:
        raise
    except (arff.ArffException, ValueError, IndexError) as error:
        raise InputError(
            f"Line {count} of {path} is not valid ARFF ({type(error).__name__}). Each attribute must be "
            "numeric, nominal, a string or a date, and each row must hold a declared value or ? for each."
        ) from error
    categorical = frozenset(index for index, kind in enumerate(kinds) if isinstance(kind, list))
    return Sheet(cells, numbers, has_header=True, categorical=categorical, decimal=".")
