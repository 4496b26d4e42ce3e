"""One rate's counts, and its limit: the exact binomial one for independent rows, and otherwise by betting."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pacbayes_jax.bounds import _betting as betting
from pacbayes_jax.bounds._inequalities import holdout_bound


class Tally(NamedTuple):
    """`n` units have rows that count, and `share` of those rows are wrong.

    Unless each unit is one row that is right or wrong, `units` has each one's share of rows that count and
    are wrong, and its share of rows that count.
    """

    n: int
    share: float | None
    units: tuple[np.ndarray, np.ndarray] | None = None

    def limit(self, delta: float) -> float:
        """Returns an upper limit on the share that is wrong."""
        if self.share is None:
            return 1.0
        if self.units:
            return betting.rate_limit(*self.units, delta)
        return holdout_bound(self._wrong, self.n, delta=delta).bound

    def is_below(self, rate: float, delta: float) -> bool:
        if self.share is None or self.share >= rate:
            return False
        if self.units:
            return betting.rejects(*self.units, rate, delta)
        return bool(special.betaincc(self._wrong + 1, self.n - self._wrong, rate) < delta * (1 - 1e-9))

    @property
    def _wrong(self) -> int:
        return round(self.n * (self.share or 0))


def tally(counts: np.ndarray, losses: np.ndarray, groups: np.ndarray | None) -> Tally:
    """`counts` marks the rows that count. A group's other rows still count toward its size."""
    if groups is None and losses.dtype == bool:
        n = int(np.count_nonzero(counts))
        return Tally(n, np.count_nonzero(counts & losses) / n if n else None)
    wrong, counted = np.where(counts, losses, 0.0), counts.astype(np.float64)
    if groups is not None:
        sizes = np.bincount(groups)
        wrong, counted = np.bincount(groups, wrong) / sizes, np.bincount(groups, counted) / sizes
    n = int(np.count_nonzero(counted))
    return Tally(n, float(wrong.sum() / counted.sum()) if n else None, (wrong, counted))
