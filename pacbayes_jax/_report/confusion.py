"""A confusion matrix in a form that suits its size: a table of counts, or a picture and the worst cells."""

import base64
import heapq
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pacbayes_jax._report.blocks import Block, Table

_MOST_NAMED_COLUMNS = 4
_MOST_LEGIBLE_CLASSES = 10  # On a telephone.
_MOST_TABULATED_CLASSES = 30
_MOST_PIXELS = 100
_LISTED_MISTAKES = 10
_LONGEST_LABEL = 24
_INK = np.array([23, 74, 124])

Counts = Mapping[str, Mapping[str, int]]  # Rows by their true class, and then by the predicted one.


class Matrix(NamedTuple):
    """A cell has its count, and its share of its row. `digits` is the width of the longest count."""

    caption: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[tuple[int, float]]]]
    digits: int
    is_large: bool


class Picture(NamedTuple):
    """One that `stands_in` takes the place of a large matrix on a narrow screen."""

    caption: str
    png_base64: str
    stands_in: bool


def confusion(caption: str, classes: Sequence[str], counts: Counts) -> list[Block]:
    """Takes time and space in proportion to the cells that are not zero."""
    blocks: list[Block] = (
        [_matrix(caption, classes, counts)] if len(classes) <= _MOST_TABULATED_CLASSES else []
    )
    if len(classes) > _MOST_LEGIBLE_CLASSES:
        blocks += [_picture(caption, classes, counts), _commonest_mistakes(caption, counts)]
    return blocks


def _matrix(caption: str, classes: Sequence[str], counts: Counts) -> Matrix:
    columns = labels = [_clipped(name) for name in classes]
    widest = _LONGEST_LABEL if len(classes) <= _MOST_NAMED_COLUMNS else 2
    if max(map(len, classes)) > widest:
        columns = [str(number) for number in range(1, len(classes) + 1)]
        labels = [f"{number}. {label}" for number, label in zip(columns, labels, strict=True)]
    rows = []
    for name, label in zip(classes, labels, strict=True):
        row = [counts.get(name, {}).get(predicted, 0) for predicted in classes]
        total = max(sum(row), 1)
        rows.append((label, [(each, each / total) for each in row]))
    largest = max(each for _, row in rows for each, _ in row)
    return Matrix(caption, columns, rows, len(f"{largest:,}"), len(classes) > _MOST_LEGIBLE_CLASSES)


def _picture(caption: str, classes: Sequence[str], counts: Counts) -> Picture:
    from PIL import Image

    side = min(len(classes), _MOST_PIXELS)
    pixel = {name: index * side // len(classes) for index, name in enumerate(classes)}
    grid = np.zeros((side, side))
    for true, row in counts.items():
        for predicted, rows in row.items():
            grid[pixel[true], pixel[predicted]] += rows
    # The root keeps rare mistakes visible beside the diagonal.
    shade = np.sqrt(grid / np.maximum(grid.sum(axis=1, keepdims=True), 1))[..., None]
    file = io.BytesIO()
    Image.fromarray(np.round(255 + shade * (_INK - 255)).astype(np.uint8)).save(file, "png")
    pooling = f", pooled into {side} runs of neighbours" if side < len(classes) else ""
    return Picture(
        f"{caption}: {len(classes):,} classes in their order{pooling}",
        base64.b64encode(file.getvalue()).decode(),
        stands_in=len(classes) <= _MOST_TABULATED_CLASSES,
    )


def _commonest_mistakes(caption: str, counts: Counts) -> Block:
    totals = {true: sum(row.values()) for true, row in counts.items()}
    mistakes = [
        (true, predicted, rows)
        for true, row in counts.items()
        for predicted, rows in row.items()
        if predicted != true
    ]
    if not mistakes:
        return f"{caption}: no class was taken for another."
    return Table(
        f"{caption}: the commonest mistakes, of {len(mistakes):,} kinds",
        ("True class", "Predicted", "Rows", "Share of the class"),
        [
            (true, predicted, f"{rows:,}", f"{rows / totals[true]:.1%}")
            for true, predicted, rows in heapq.nlargest(_LISTED_MISTAKES, mistakes, key=lambda each: each[2])
        ],
        text_columns=2,
    )


def _clipped(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"
