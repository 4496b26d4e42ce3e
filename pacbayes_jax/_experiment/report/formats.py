"""A table as Markdown, CSV and LaTeX. Whatever a user named stays text in each."""

import csv
import io
import re
from typing import Any

from pacbayes_jax._experiment.report.tables import Spread, Table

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


def markdown(table: Table) -> str:
    lines = [[_MARKDOWN.sub(r"\\\g<0>", text) for text in line] for line in _lines(table)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    rows = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines]
    return "\n\n".join(["\n".join(rows), *(_MARKDOWN.sub(r"\\\g<0>", note) for note in table.notes)]) + "\n"


def latex(table: Table) -> str:
    """A tabular that needs no package."""
    header, *rows = [" & ".join(map(_latex_text, line)) + r" \\" for line in _lines(table)]
    columns = "l" * len(_lines(table)[0])
    tabular = [
        f"\\begin{{tabular}}{{{columns}}}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n\n".join(["\n".join(tabular), *map(_latex_text, table.notes)]) + "\n"


def comma_separated(table: Table) -> str:
    """Numbers at full precision. A spread takes two columns."""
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
    """With a leading quote where a spreadsheet would run it as a formula. A negative number is none."""
    is_formula = text.lstrip()[:1] in ("=", "+", "-", "@") and not re.fullmatch(r"-\d+(\.\d+)?", text)
    return f"'{text}" if is_formula else text


def _lines(table: Table) -> list[list[str]]:
    """The header and the rows as text, without the columns that are empty throughout."""
    rows = [
        {name: "" if value is None else " ".join(str(value).split()) for name, value in row.items()}
        for row in table.rows
    ]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    return [names, *([row[name] for name in names] for row in rows)]


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
