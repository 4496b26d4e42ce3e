"""With groups, a bound counts each group once, with the mean loss of its rows."""

import math

import numpy as np


def summed_by_group(losses: np.ndarray, groups: np.ndarray | None) -> tuple[float, int]:
    """Returns the sum of each group's mean loss, and the number of groups. None makes each row a group."""
    if groups is None:
        return losses.sum().item(), len(losses)
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return math.fsum(np.bincount(places, losses) / sizes), len(sizes)


def example_weights(labels: np.ndarray, groups: np.ndarray | None, balances: bool) -> np.ndarray | None:
    """Makes every group count the same, and then, if asked, every class. None means equal weights."""
    if groups is None and not balances:
        return None
    weights = np.ones(len(labels)) if groups is None else 1 / np.bincount(groups)[groups]
    return weights / np.bincount(labels, weights)[labels] if balances else weights
