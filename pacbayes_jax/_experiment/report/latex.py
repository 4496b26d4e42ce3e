"""A table as LaTeX that can go into a paper as it is. It needs booktabs, and no other package."""

import textwrap
from typing import Any

from pacbayes_jax._experiment.config.fields import FIELDS
from pacbayes_jax._experiment.report import names
from pacbayes_jax._experiment.report.spread import Spread
from pacbayes_jax._experiment.report.tables import Listing

_ESCAPES = {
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
# Where one of these is the same in every row, it moves below the table.
_BOOKKEEPING = ("guarantee", "confidence", "steps", "m", "seeds", "runs", "failed", "pending", "J", "C", "L")
_HEADING_WIDTH = 11


def latex(table: Listing) -> str:
    rows = table.rows
    columns = [name for name in rows[0] if any(_text(name, row[name]) for row in rows)]
    shared = [name for name in columns if name in _BOOKKEEPING and len({row[name] for row in rows}) == 1]
    shared = shared if len(shared) < len(columns) else []
    columns = [name for name in columns if name not in shared]
    is_numeric = [all(map(_is_number, (row[name] for row in rows))) for name in columns]
    body = zip(*(_column(table, name) for name in columns), strict=True)
    lines = [
        r"% It needs \usepackage{booktabs}.",
        r"{\footnotesize\setlength{\tabcolsep}{4pt}\noindent",
        rf"\begin{{tabular}}{{@{{}}{''.join('lr'[each] for each in is_numeric)}@{{}}}}",
        r"\toprule",
        " & ".join(map(_heading, columns, is_numeric)) + r" \\",
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in body),
        r"\bottomrule",
        r"\end{tabular}\par\smallskip",
    ]
    facts = [f"{name}: {_text(name, rows[0][name])}" for name in shared if rows[0][name]]
    notes = [f"In every row, {'; '.join(facts)}."] * bool(facts) + ["The winner is in bold."] * bool(
        table.best
    )
    return "\n".join([*lines, rf"\noindent {_escaped(' '.join([*notes, *table.notes]))}\par}}", ""])


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(each, each) for each in " ".join(text.split()))


def _is_number(value: Any) -> bool:
    return value in (None, "overall") or (
        isinstance(value, int | float | Spread) and not isinstance(value, bool)
    )


def _text(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, names.Setting):
        return value.readable
    if column in FIELDS and value != "overall":
        return names.value_name(column, value)
    return f"{value:,}" if isinstance(value, int) else str(value)


def _heading(column: str, is_numeric: bool) -> str:
    text = names.field_name(column) if column in FIELDS else column
    text = text if text in ("m", "ln P") else names.capitalised(text)
    lines = list(map(_escaped, textwrap.wrap(text, _HEADING_WIDTH, break_long_words=False)))
    side, stacked = "lr"[is_numeric], r" \\ ".join(lines)
    return stacked if len(lines) < 2 else rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"


def _column(table: Listing, name: str) -> list[str]:
    """Every deviation takes the same room, and so do the decimals of a setting, so the points line up."""
    parts = [
        _text(name, row[name]).partition(" ± " if isinstance(row[name], Spread) else "\0")
        for row in table.rows
    ]
    widest = max((deviation for _, _, deviation in parts), key=len)
    is_decimal = [
        isinstance(row[name], float) and "e" not in text
        for row, (text, _, _) in zip(table.rows, parts, strict=True)
    ]
    tails = [
        text[len(text.partition(".")[0]) :] * counts
        for (text, _, _), counts in zip(parts, is_decimal, strict=True)
    ]
    cells = []
    for index, (text, _, deviation) in enumerate(parts):
        cell = _escaped(text)
        if isinstance(table.rows[index][name], Spread):
            cell = cell.replace("{-}", "$-$")
        cell = rf"\textbf{{{cell}}}" if (index, name) in table.best else cell
        if is_decimal[index] and (lacking := max(tails, key=len)[len(tails[index]) :]):
            cell += rf"\phantom{{{lacking}}}"
        if deviation:
            padding = widest[: len(widest) - len(deviation)]
            cell += rf"{{\tiny$\pm${deviation}}}" + rf"\phantom{{\tiny {padding}}}" * bool(padding)
        elif widest and text:
            cell += rf"\phantom{{\tiny$\pm${widest}}}"
        cells.append(cell)
    return cells
