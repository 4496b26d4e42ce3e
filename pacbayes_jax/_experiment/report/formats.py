"""A table as Markdown and CSV. Whatever a user named stays text in each."""

import csv
import io
import re
from typing import Any

from tabulate import tabulate

from pacbayes_jax._experiment.report.spread import Spread
from pacbayes_jax._experiment.report.tables import Listing

# An underscore inside a word is no emphasis, and reads better unescaped.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def markdown(table: Listing) -> str:
    header, *rows = (list(map(_escaped, line)) for line in _lines(table))
    return (
        "\n\n".join([tabulate(rows, header, "github", disable_numparse=True), *map(_escaped, table.notes)])
        + "\n"
    )


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def comma_separated(table: Listing) -> str:
    """Writes numbers at full precision. A spread takes two columns."""
    rows = [
        dict(pair for name, value in row.items() for pair in _csv_cells(name, value)) for row in table.rows
    ]
    rows = [row | {"notes": " ".join(table.notes)} if table.notes else row for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _csv_cells(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Spread):
        return [(name, value.mean), (f"{name} sd", value.deviation)]
    return [(name, as_spreadsheet_text(value) if isinstance(value, str) else value)]


def as_spreadsheet_text(text: str) -> str:
    """Adds a leading quote where a spreadsheet would run it as a formula. A negative number is none."""
    is_formula = text.lstrip()[:1] in ("=", "+", "-", "@") and not re.fullmatch(r"-\d+(\.\d+)?", text)
    return f"'{text}" if is_formula else text


def _lines(table: Listing) -> list[list[str]]:
    """Returns the header and the rows as text, without the columns that are empty throughout."""
    rows = [
        {name: "" if value is None else " ".join(str(value).split()) for name, value in row.items()}
        for row in table.rows
    ]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    return [names, *([row[name] for name in names] for row in rows)]
