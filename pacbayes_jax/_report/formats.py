"""A table as Markdown, as CSV and for a terminal. Whatever a user named stays text in each."""

import csv
import io
import re
import textwrap
from typing import Any

from tabulate import tabulate

from pacbayes_jax._report.spread import Spread
from pacbayes_jax._report.tables import Listing

_TERMINAL_WIDTH, _HEADING_WIDTH, _MOST_FIGURES = 100, 12, 3
_ONLY_IN_FILES = ("steps", "empirical risk", "seeds", "runs", "J", "C", "L", "SGD fitted")
# An underscore inside a word is no emphasis, and reads better unescaped.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def markdown(table: Listing) -> str:
    header, *rows = (list(map(_escaped, line)) for line in _lines(table))
    return (
        "\n\n".join([tabulate(rows, header, "github", disable_numparse=True), *map(_escaped, table.notes)])
        + "\n"
    )


def narrow(table: Listing) -> str:
    """Fits a terminal: it keeps the main figures, and joins the settings in one wrapped column if it must."""
    rows = [{name: each for name, each in row.items() if name not in _ONLY_IN_FILES} for row in table.rows]
    rows = [row | {name: row[name] or None for name in ("failed", "pending") if name in row} for row in rows]
    header, *lines = _lines(table._replace(rows=rows))
    text = _aligned(header, lines, _TERMINAL_WIDTH)
    if _width(text) <= _TERMINAL_WIDTH:
        return text
    figures = [name for name in header if any(isinstance(row.get(name), Spread) for row in rows)][
        :_MOST_FIGURES
    ]

    def joined(line: list[str]) -> list[str]:
        cells = dict(zip(header, line, strict=True))
        words = [
            each if name in ("setting", "guarantee") else f"{name}={each}"
            for name, each in cells.items()
            if each and name not in (*figures, "rank") and not isinstance(rows[0].get(name), Spread)
        ]
        return [", ".join(words), *(cells[name] for name in figures)]

    lines = list(map(joined, lines))
    others = _width(_aligned(["", *figures], [["", *line[1:]] for line in lines], _TERMINAL_WIDTH))
    return _aligned(["setting", *figures], lines, max(_HEADING_WIDTH, _TERMINAL_WIDTH - others))


def _aligned(header: list[str], lines: list[list[str]], first_width: int) -> str:
    headings = [textwrap.fill(name, _HEADING_WIDTH, break_long_words=False) for name in header]
    wrapped = [
        [textwrap.fill(first, first_width, break_on_hyphens=False), *others] for first, *others in lines
    ]
    return tabulate(wrapped, headings, "simple", disable_numparse=True)


def _width(text: str) -> int:
    return max(map(len, text.splitlines()))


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
