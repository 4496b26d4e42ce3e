"""A table as Markdown and as CSV. Whatever a user named stays text in each."""

import csv
import io
import re
from typing import Any

from tabulate import tabulate

from pacbayes_jax._report.spread import Spread
from pacbayes_jax._report.tables import Listing

# An underscore inside a word is no emphasis, and reads better unescaped.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def markdown(table: Listing) -> str:
    header, *rows = (list(map(_escaped, line)) for line in as_text(table.rows))
    grid = tabulate(rows, header, "github", disable_numparse=True)
    return "\n\n".join([grid, *map(_escaped, table.notes)]) + "\n"


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def comma_separated(table: Listing) -> str:
    """Writes numbers at full precision. A spread takes two columns."""
    spreads = {name for row in table.rows for name, value in row.items() if isinstance(value, Spread)}
    rows = []
    for row in table.rows:
        cells: dict[str, Any] = {}
        for name, value in row.items():
            if name in spreads:
                cells |= {name: value and value.mean, f"{name} sd": value and value.deviation}
            else:
                cells[name] = as_spreadsheet_text(value) if isinstance(value, str) else value
        rows.append(cells | {"notes": " ".join(table.notes)} if table.notes else cells)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_spreadsheet_text(text: str) -> str:
    """Adds a leading quote where a spreadsheet would run it as a formula. A negative number is none."""
    is_formula = text.lstrip()[:1] in ("=", "+", "-", "@") and not re.fullmatch(r"-\d+(\.\d+)?", text)
    return f"'{text}" if is_formula else text


def as_text(rows: list[dict[str, Any]]) -> list[list[str]]:
    """Returns the header and the rows, without the columns that are empty throughout."""
    texts = [
        {name: "" if value is None else " ".join(str(value).split()) for name, value in row.items()}
        for row in rows
    ]
    names = [name for name in rows[0] if any(row[name] for row in texts)]
    return [names, *([row[name] for name in names] for row in texts)]
