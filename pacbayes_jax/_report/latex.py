"""A table as LaTeX that can go into a paper as it is. It needs booktabs, and no other package."""

import textwrap
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from pacbayes_jax._report import names
from pacbayes_jax._report.spread import Spread
from pacbayes_jax._report.tables import Listing
from pacbayes_jax._runs.config.fields import FIELDS, OPEN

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
_HEADING_WIDTH = 10
_SETTING_WIDTH = 20
_LINES_ON_A_PAGE = 36  # With the headings, these fit a page of the article class at 12 points.
_FITTED = (
    r"\noindent\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}"
    r"\else\usebox0\fi\else\usebox0\fi"
)


def latex(table: Listing) -> str:
    rows = table.rows
    columns = [name for name in rows[0] if any(_text(name, row[name]) for row in rows)]
    shared = [name for name in columns if name in _BOOKKEEPING and len({row[name] for row in rows}) == 1]
    shared = shared if len(shared) < len(columns) else []
    columns = [name for name in columns if name not in shared]
    is_numeric = [all(map(_is_number, (row[name] for row in rows))) for name in columns]
    body = list(zip(*(_column(table, name) for name in columns), strict=True))
    # LaTeX cannot break a tabular, so a long table comes in parts that each fit a page.
    tallest = 1 + max(cell.count(r"\\") for cells in body for cell in cells)
    size = max(1, _LINES_ON_A_PAGE // tallest)
    lines = [
        r"% It needs \usepackage{booktabs}. With graphicx too, a table that is too wide shrinks to fit.",
        r"{\footnotesize\setlength{\tabcolsep}{3pt}%",
        *(_tabular(columns, is_numeric, body[start : start + size]) for start in range(0, len(body), size)),
    ]
    facts = [f"{name}: {_text(name, rows[0][name])}" for name in shared if rows[0][name]]
    notes = [f"In every row, {'; '.join(facts)}."] if facts else []
    notes += ["The winner is in bold."] if table.best else []
    return "\n".join([*lines, rf"\noindent {_escaped(' '.join([*notes, *table.notes]))}\par}}", ""])


def _tabular(columns: Sequence[str], is_numeric: Sequence[bool], body: Iterable[Sequence[str]]) -> str:
    lines = [
        rf"\sbox0{{\begin{{tabular}}{{@{{}}{''.join('lr'[each] for each in is_numeric)}@{{}}}}",
        r"\toprule",
        " & ".join(map(_heading, columns, is_numeric)) + r" \\",
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in body),
        r"\bottomrule",
        r"\end{tabular}}%",
        _FITTED + r"\par\smallskip",
    ]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(each, each) for each in " ".join(text.split()))


def _is_number(value: Any) -> bool:
    return value in (None, "overall") or (
        isinstance(value, int | float | Decimal | Spread) and not isinstance(value, bool)
    )


def _is_field(column: str) -> bool:
    return column in FIELDS or column.startswith(tuple(OPEN))


def _text(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, names.Setting):
        return value.readable
    if _is_field(column) and value != "overall":
        return names.value_name(column, value)
    return f"{value:,}" if isinstance(value, int) else str(value)


def _heading(column: str, is_numeric: bool) -> str:
    text = names.field_name(column) if _is_field(column) else column.removeprefix("evidence.")
    text = text if text in ("m", "ln P") else names.capitalised(text)
    return _stacked(_wrapped(text, _HEADING_WIDTH), "b", "lr"[is_numeric])


def _column(table: Listing, name: str) -> list[str]:
    """Figures have equal digits, and a setting's missing decimals are padded, so the points line up."""
    values = [row[name] for row in table.rows]
    texts = [_text(name, value) for value in values]
    tails = {
        index: text[len(text.partition(".")[0]) :]
        for index, text in enumerate(texts)
        if isinstance(values[index], float) and "e" not in text
    }
    longest, cells = max(tails.values(), key=len, default=""), []
    for index, (value, text) in enumerate(zip(values, texts, strict=True)):
        if isinstance(value, Spread):
            mean, _, deviation = text.replace("-", "$-$").partition(" ± ")
            mean = rf"\textbf{{{mean}}}" if (index, name) in table.best else mean
            cells.append(_stacked([mean, *[rf"\tiny$\pm${deviation}"] * bool(deviation)], "t", "r"))
        elif isinstance(value, names.Setting):
            cells.append(_stacked(_wrapped(text, _SETTING_WIDTH), "t", "l"))
        else:
            lacking = longest[len(tails.get(index, longest)) :]
            cells.append(_escaped(text) + rf"\phantom{{{lacking}}}" * bool(lacking))
    return cells


def _wrapped(text: str, width: int) -> list[str]:
    return list(map(_escaped, textwrap.wrap(text, width, break_long_words=False)))


def _stacked(lines: list[str], anchor: str, side: str) -> str:
    text = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if lines[1:] else text
