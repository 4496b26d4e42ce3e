"""Reads a table as cells of text, whatever its format. The content tells the format, not the name."""

import io
import itertools
import json
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._dataset import FEWEST_ROWS
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables import frames, sheet
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.delimited import read_delimited
from pacbayes_jax.data._tables.sheet import Sheet
from pacbayes_jax.data._texts import by_value, listed, texts_of

_CURE = "Save or download it again."
_OLD_EXCEL = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_ZIP = re.compile(rb"PK\x03\x04.{26}", re.DOTALL)
_OF_A_WORKBOOK = re.compile(r"xl/|mimetype$")
_NO_TABLE = re.compile(r"(?i)(.*/)?(__macosx/.*|\..*|(readme|licen[cs]e)[^/]*|.*\.(md|pdf|names)|)")
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")
_STATA = re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01")
_JSON = re.compile(rb'(?:\s|[#/`][^\n]*+)*+(\[\s*)?\{\s*"[^"]*"\s*:')
_ARFF = re.compile(rb"(?:\s|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)
_ARFF_KEYWORD = re.compile(r"^\s*(@relation|@attribute)\s+", re.IGNORECASE)
_ARFF_PARSED_TYPE = re.compile(
    r"""^(@attribute (?:'.*?'|".*?"|[^'"\s]\S*))\s+(?:numeric|real|integer|date)\b.*""", re.IGNORECASE
)
_FEWEST_BYTES_A_CELL = 2  # A digit and a separator, so that the limit means what it means for CSV.
_BATCH_CELLS = 10**6


def read_sheet(path: Path, reading: Reading) -> Sheet:
    content = files.read_unpacked(path, _CURE)
    if _ZIP.match(content):
        content = _unzipped(path, content)
    if _PARQUET.match(content):
        return _read_parquet(path, content)
    if _ZIP.match(content) or content.startswith(_OLD_EXCEL):
        return _read_workbook(path, content, reading)
    if _STATA.match(content):
        return _read_stata(path, content)
    content, encoding = files.in_utf8(path, content)
    if _ARFF.match(content):
        found = _read_arff(path, content)
    elif _JSON.match(content) and reading.rules > 1:
        found = _read_json(path, content)
    else:
        found = read_delimited(path, content, reading)
    notes = [f"{path.name} is not UTF-8, and was read as Windows-1252."] if encoding == "cp1252" else []
    return found._replace(notes=(*notes, *found.notes))


def _unzipped(path: Path, content: bytes) -> bytes:
    """Returns the one table in an archive. A workbook is an archive too, and is returned as it is."""
    with files.naming_damage(path, _CURE), zipfile.ZipFile(io.BytesIO(content)) as archive:
        files.refuse_large(path, sum(member.file_size for member in archive.infolist()))
        if any(map(_OF_A_WORKBOOK.match, archive.namelist())):
            return content
        if len(names := [name for name in archive.namelist() if not _NO_TABLE.fullmatch(name)]) != 1:
            raise InputError(f"{path} must hold one table, but has {listed(names) or 'none'}. Unpack it.")
        table = archive.read(names[0])
    is_workbook = _ZIP.match(table) and PurePosixPath(names[0]).suffix != ".zip"
    return _unzipped(path, table) if is_workbook else table


def _cell_text(value: Any) -> str:
    """Writes a stored value as a CSV file would hold it. Excel keeps even whole numbers as floats."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # Beside text with decimal commas, 1.234 could be read as 1234, but 1.2340 cannot.
        return text + "0" if text[-4:-3] == "." and text[-3:].isdecimal() else text
    return "" if value is None else unicodedata.normalize("NFC", str(value))


def _declared(path: Path, names: list[str], columns: list[pa.Array], **kinds: list[bool]) -> Cells:
    """For a format that names its columns, and says which are `categorical`, or `stored` as numbers."""
    if not names:
        raise sheet.empty_file(path)
    cells = sheet.unnamed(columns, np.arange(len(columns[0])) + 1, path, "Row")
    named = sheet.headings(list(map(_cell_text, names)), path)
    hints: Any = {key: frozenset(itertools.compress(named, chosen)) for key, chosen in kinds.items()}
    return replace(cells, names=named, decimal=".", **hints)


def _read_parquet(path: Path, content: bytes) -> Sheet:
    from pyarrow import parquet

    def is_numeric(kind: pa.DataType) -> bool:
        return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)

    def texts(column: pa.Array) -> pa.Array:
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return column.cast(pa.string()).fill_null("")  # As a Python float, a float32 would gain digits.
        if column.type in (pa.string(), pa.large_string()):
            return texts_of(by_value(_cell_text, column))
        return texts_of(map(_cell_text, column.to_pylist()))

    with files.naming_damage(path, _CURE):
        file = parquet.ParquetFile(pa.BufferReader(content))
        # pandas stores an index that has no name as a column. It holds row names, not values.
        fields = {
            index: each for index, each in enumerate(file.schema_arrow) if "__index_level_" not in each.name
        }
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        files.refuse_large(path, sum(group.total_byte_size for group in groups))
        files.refuse_large(path, file.metadata.num_rows * len(fields) * _FEWEST_BYTES_A_CELL)
        size, parts = 0, {index: [texts_of([])] for index in fields}
        for batch in file.iter_batches(batch_size=_BATCH_CELLS // (len(fields) + 1) + 1):
            size += batch.nbytes  # Repeated text takes almost no room in the file.
            files.refuse_large(path, size)
            for index in fields:
                parts[index].append(texts(batch.column(index)))
    names, kinds = [each.name for each in fields.values()], [each.type for each in fields.values()]
    hints = {"categorical": list(map(pa.types.is_dictionary, kinds)), "stored": list(map(is_numeric, kinds))}
    return Sheet(_declared(path, names, list(map(pa.concat_arrays, parts.values())), **hints), is_named=True)


def _read_stata(path: Path, content: bytes) -> Sheet:
    import pandas as pd  # Slow to import.

    with files.naming_damage(path, _CURE):
        cells = frames.cells_of(pd.read_stata(io.BytesIO(content)), str(path))
    return Sheet(replace(cells, lines=cells.lines + 1, is_frame=False), is_named=True)


def _read_json(path: Path, content: bytes) -> Sheet:
    """Reads one object on each line, or one list of objects. A key that an object lacks is missing."""
    import pandas as pd  # Slow to import.

    is_list, records = content.lstrip().startswith(b"["), dict[int, Any]()
    for line, text in enumerate([content] if is_list else content.splitlines(), start=1):
        try:
            found = json.loads(text) if is_list else [json.loads(text)] if text.strip() else []
            records |= dict(enumerate(map(_flat, found), start=line))
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(
                f"Line {line + getattr(error, 'lineno', 1) - 1} of {path} is not a whole JSON object. Write "
                "one on each line."
            ) from error
    files.refuse_large(path, len(records) * len(set().union(*records.values())) * _FEWEST_BYTES_A_CELL)
    cells = frames.cells_of(pd.DataFrame(list(records.values()), dtype=object), str(path))
    hints: Any = {"unit": "Object" if is_list else "Line", "is_frame": False}
    return Sheet(replace(cells, lines=np.array(list(records)), **hints), is_named=True)


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _read_workbook(path: Path, content: bytes, reading: Reading) -> Sheet:
    """Reads the first visible sheet that looks like the table, and so passes over a cover or notes."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    def likeness(page: Any) -> tuple[bool, bool]:
        rows = page.to_python(nrows=sheet.MOST_TITLE_ROWS)
        top = {_cell_text(value).strip().casefold() for row in rows for value in row} - {""}
        return reading.is_new or page.height >= FEWEST_ROWS, reading.heading.casefold() in top

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        pages = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        page = max((each for each in pages if each.start), key=likeness, default=None)
    except CalamineError as error:
        raise InputError(
            f"Cannot read {path} as a workbook: {error}. Save it again as .xlsx, with no password."
        ) from error
    if page is None or page.start is None:
        raise sheet.empty_file(path)
    files.refuse_large(path, page.height * page.width * _FEWEST_BYTES_A_CELL)
    # Among new examples, an empty first column may be an input that they all lack.
    margin = 0 if reading.is_new else page.start[1]
    rows = [list(map(_cell_text, row[margin:])) for row in page.to_python(skip_empty_area=False)]
    cells = sheet.unnamed(map(texts_of, zip(*rows, strict=True)), np.arange(len(rows)) + 1, path, "Row")
    found = sheet.table_among(cells, sheet.sample_of(enumerate(rows, start=1)), reading)
    notes = [f"{path.name} has several sheets. Only {page.name!r} was read."] if len(names) > 1 else []
    return found._replace(notes=(*notes, *found.notes))


def _read_arff(path: Path, content: bytes) -> Sheet:
    import arff

    count, all_lines = 0, content.splitlines()

    def lines() -> Iterator[str]:
        """Declares numbers and dates as text, which the library would round or refuse."""
        nonlocal count
        for line in all_lines:
            count += 1
            yield _ARFF_PARSED_TYPE.sub(r"\1 string", _ARFF_KEYWORD.sub(r"\1 ", line.decode().strip()))

    try:
        document = arff.load(lines(), return_type=arff.DENSE_GEN)
        kinds = dict(document["attributes"])
        # Sparse rows leave out their zeros, so a small file may hold a huge table.
        files.refuse_large(path, (len(all_lines) - count) * len(kinds) * _FEWEST_BYTES_A_CELL)
        rows = [(count, row) for row in document["data"]]
    except InputError:
        raise
    except (arff.ArffException, ValueError, IndexError) as error:
        raise InputError(
            f"Line {count} of {path} is not valid ARFF ({type(error).__name__}). Each attribute must be "
            "numeric, nominal, a string or a date, and each row must hold a declared value or ? for each."
        ) from error
    columns = [
        pa.array([row[index] for _, row in rows], pa.string()).fill_null("?") for index in range(len(kinds))
    ]
    is_nominal = [isinstance(kind, list) for kind in kinds.values()]
    cells = _declared(path, list(kinds), columns, categorical=is_nominal)
    return Sheet(replace(cells, lines=np.array([line for line, _ in rows]), unit="Line"), is_named=True)
