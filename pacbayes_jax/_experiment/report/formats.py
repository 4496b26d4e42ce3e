"""A table as Markdown, CSV and LaTeX. Whatever a user named stays text in each."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any

from tabulate import tabulate

from pacbayes_jax._experiment.report.spread import Spread
from pacbayes_jax._experiment.report.tables import Listing

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`-"},  # After a line break, or as a ligature.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}
# An underscore inside a word is no emphasis, and reads better unescaped.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def markdown(table: Listing) -> str:
    return _laid_out(table, "github", lambda text: _MARKDOWN.sub(r"\\\g<0>", text))


def latex(table: Listing) -> str:
    """Returns a tabular that needs no package."""
    return _laid_out(table, "latex_raw", lambda text: "".join(_LATEX.get(each, each) for each in text))


def _laid_out(table: Listing, style: str, escaped: Callable[[str], str]) -> str:
    header, *rows = (list(map(escaped, line)) for line in _lines(table))
    return (
        "\n\n".join([tabulate(rows, header, style, disable_numparse=True), *map(escaped, table.notes)]) + "\n"
    )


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
