"""What the page shows of a large confusion matrix. The cost is in proportion to the cells that are not 0."""

import heapq
import io
from collections.abc import Mapping, Sequence

import numpy as np

MOST_PIXELS = 100
_LISTED_MISTAKES = 10

Counts = Mapping[str, Mapping[str, int]]  # Rows by their true class, and then by the predicted one.


def png(classes: Sequence[str], counts: Counts) -> bytes:
    """Gives a pixel to each cell, or to each block of neighbours if the classes are too many."""
    from matplotlib import colors, image  # Slow to import.

    side = min(len(classes), MOST_PIXELS)
    pixel = {name: index * side // len(classes) for index, name in enumerate(classes)}
    grid = np.zeros((side, side))
    for true, row in counts.items():
        for predicted, rows in row.items():
            grid[pixel[true], pixel[predicted]] += rows
    # The root keeps rare mistakes visible beside the diagonal.
    shades = np.sqrt(grid / np.maximum(grid.sum(axis=1, keepdims=True), 1))
    file, ink = io.BytesIO(), colors.LinearSegmentedColormap.from_list("ink", ["white", "#174a7c"])
    image.imsave(file, shades, vmin=0, vmax=1, cmap=ink, origin="upper", format="png")
    return file.getvalue()


def commonest_mistakes(counts: Counts) -> tuple[list[tuple[str, str, int]], int]:
    """Returns the true class, the predicted one and the rows of the commonest, and the number of kinds."""
    mistakes = [
        (true, predicted, rows)
        for true, row in counts.items()
        for predicted, rows in row.items()
        if predicted != true
    ]
    return heapq.nlargest(_LISTED_MISTAKES, mistakes, key=lambda each: each[2]), len(mistakes)


def largest(counts: Counts) -> int:
    return max(rows for row in counts.values() for rows in row.values())
