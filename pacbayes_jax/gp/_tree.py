"""A binary tree over the classes, with one two-class process at each inner node.

A tree is a matrix with a row for each inner node, and a column for each class. An entry is -1 or +1 for the
side that the class lies on, or 0 if it is not below that node. A node comes before its children.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from pacbayes_jax.gp._tiles import Matrix, Selection

_EXAMPLES = 1000  # So many judge a node's splits.
_RIDGE = 1e-6
_STARTS = 16


def chosen_tree(
    kernel: Matrix, labels: np.ndarray, classes: int, noisy: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Splits the classes where that is easiest, from the root down. It reads only the labelled rows."""
    tree, waiting = np.zeros((classes - 1, classes), np.int8), [np.arange(classes)]
    for sides in tree:
        below = waiting.pop()
        is_apart = _easiest_split(kernel, labels, below, noisy) if len(below) > 2 else below == below[0]
        sides[below] = np.where(is_apart == is_apart[-1], 1, -1)
        waiting += [part for part in (below[is_apart], below[~is_apart]) if len(part) > 1]
    return tree


def is_tree(tree: np.ndarray, classes: int) -> bool:
    """Says whether each node splits in two a set of classes that no other node splits."""
    waiting = [list(range(classes))]
    if tree.shape != (classes - 1, classes) or not np.isin(tree, (-1, 0, 1)).all():
        return False
    for sides in tree:
        below, negative, positive = (np.flatnonzero(each).tolist() for each in (sides, sides < 0, sides > 0))
        if not (below in waiting and negative and positive):
            return False
        waiting.remove(below)
        waiting += [negative, positive]
    return True


def _easiest_split(
    kernel: Matrix, labels: np.ndarray, below: np.ndarray, noisy: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Returns which classes go to one side.

    A split's cost is the squared norm of the function that interpolates its signs, for each nat that those
    signs tell of the class. One solve gives that norm for every split.
    """
    by_class = [np.flatnonzero(labels == each)[: max(2, _EXAMPLES // len(below))] for each in below]
    counts, rows = np.array(list(map(len, by_class))), np.concatenate(by_class)
    if not counts.all():
        return counts == 0 if counts.any() else np.arange(len(below)) < len(below) // 2
    matrix = Selection(kernel, rows)[:, :]
    deviation = np.sqrt(noisy(matrix.diagonal()))
    matrix /= np.outer(deviation, deviation)
    np.fill_diagonal(matrix, 1 + _RIDGE)
    members = np.repeat(np.eye(len(below)), counts, axis=0)
    products = members.T @ np.linalg.solve(matrix, members)

    def costs_of_moving(signs: np.ndarray) -> np.ndarray:
        """Returns the cost if one more class went from -1 to +1, for each class."""
        pulls = products @ signs
        share = np.minimum((counts @ (signs > 0) + counts) / len(rows), 1)
        entropy = special.entr(share) + special.entr(1 - share)
        norms = signs @ pulls + 4 * (pulls + products.diagonal())
        return np.divide(norms, entropy, out=np.full(len(below), np.inf), where=signs < 0)

    found = []
    for start in np.argsort(costs_of_moving(-np.ones(len(below))))[:_STARTS]:
        signs = -np.ones(len(below))
        for size in range(len(below) // 2):
            costs = costs_of_moving(signs)
            moved = costs.argmin() if size else start
            signs[moved] = 1
            found.append((costs[moved], signs > 0))
    return min(found, key=lambda each: each[0])[1]
