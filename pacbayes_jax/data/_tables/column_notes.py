"""What a user should hear about how the columns were read. None of it changes a number."""

import re
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._cautions import lookalikes
from pacbayes_jax.data._dependence.identifiers import numbers_rows
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.columns import SAMPLE_ROWS, Column, code_among_numbers, mostly_numbers

_WORD = re.compile(r"(?:^|\s)[^\W\d_]+\b")


def column_notes(cells: Cells, columns: Sequence[Column], left_out: Collection[str]) -> Iterator[str]:
    """`cells` are the rows that the columns were fitted on."""
    cure, sample = "drop it from x" if cells.is_frame else "list it in data.ignore", cells[:SAMPLE_ROWS]
    for column, all_texts in zip(columns, sample.columns, strict=True):
        texts, name = numerals.present(all_texts), f"Column {column.name!r}"
        distinct, is_category = sorted(texts.unique().to_pylist()), not column.decimal
        if column.name in left_out or column.date_order:
            continue
        if column.unit:
            yield f"{name} was read as numbers, without the {column.unit!r} that they share."
        is_undeclared = is_category and column.name not in cells.categorical
        if is_undeclared and mostly_numbers(texts) and (code := code_among_numbers(texts)):
            yield (
                f"{name} mixes numbers with text such as {code[:40]!r}, so it was read as a category. If "
                "it holds measurements, write each as a plain number."
            )
        if is_category and is_free_text(texts):
            how = "pass encoder= and text= to fit" if cells.is_frame else "use --config=text with data.text"
            yield (
                f"{name} looks like free text, but was read as a category, which says next to nothing. For "
                f"an encoder to read it, {how}. Otherwise {cure}."
            )
        elif len(distinct) > 0.9 * len(sample) and (
            is_category or numbers_rows(column.name, all_texts, sample.lines)
        ):
            yield (
                f"{name} looks like an identifier: nearly every row has its own value. If it is one, {cure}. "
                "New rows' identifiers rarely follow the same distribution."
            )
        elif is_category and not distinct:
            yield f"{name} has no value in the prior's rows, so it says nothing."
        elif is_category and (alike := lookalikes(distinct)):
            first, second = (text[:40] for text in alike[0][:2])
            yield (
                f"{name} has categories that look alike, such as {first!r} and {second!r}. They count apart, "
                "though only marks, letter case or spaces differ."
            )


def is_free_text(texts: pa.Array) -> bool:
    """Says whether most cells differ and hold several words, or a sentence in a script without spaces."""
    present = [text[:1000] for text in texts[:SAMPLE_ROWS].to_pylist() if text]
    sentences = sum(
        len(_WORD.findall(text)) >= 3 or (len(text) >= 8 and not any(map(str.isascii, text[:8])))
        for text in present
    )
    return 2 * sentences > len(present) and 2 * len(set(present)) > len(present)
