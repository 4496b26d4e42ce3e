"""Finds the boldest threshold at which a required rate is certified, by testing thresholds in sequence.

A sequence stops at its first failure, so it is wrong only if its first false threshold passes. It thus needs
no more level than one test (Angelopoulos et al. 2021, "Learn then Test").
"""

import bisect
import math
from collections.abc import Callable
from decimal import Decimal

import numpy as np
from scipy import special

from pacbayes_jax._methods.rates.tally import Tally

_SEQUENCE_LENGTH = 32


def _probabilities() -> np.ndarray:
    """Steps of 0.001, and finer ones toward 0 and 1. Stored runs are verified on these, so change none."""
    small = [Decimal(digits).scaleb(-power) for digits in range(10, 100) for power in range(4, 10)]
    small += [Decimal(1).scaleb(-power) for power in range(9, 41)]
    lower_half = [Decimal(0), *small, *(Decimal(each).scaleb(-3) for each in range(10, 501))]
    return np.unique(np.array([*lower_half, *(1 - each for each in lower_half)], float))


PROBABILITIES = _probabilities()


def widths(max_error: float) -> np.ndarray:
    """Steps of 1% over nine powers of ten, to three digits."""
    return np.unique([float(f"{each:.3g}") for each in max_error * np.geomspace(1e-6, 1e3, 2081)])


def certified_threshold(
    thresholds: np.ndarray, tally_at: Callable[[float], Tally], rate: float, delta: float, is_monotone: bool
) -> float | None:
    """`thresholds` run from the safest to the boldest. `rate` is the share that may be wrong."""
    starts, level = _sequences(thresholds, delta, is_monotone)

    def fails(index: int) -> bool:
        return not tally_at(thresholds[index]).is_below(rate, level)

    for start in reversed(starts):
        if fails(start):
            continue
        rest = range(start, min(start + starts.step, len(thresholds)))
        if is_monotone:  # Every test after the first failure fails too.
            return float(thresholds[bisect.bisect_left(rest, True, key=fails) - 1])
        return float(thresholds[next(filter(fails, rest), rest.stop) - 1])
    return None


def growth_needed(
    thresholds: np.ndarray, tally_at: Callable[[float], Tally], rate: float, delta: float, is_monotone: bool
) -> tuple[Tally, int] | None:
    """Returns the counts that came closest, and how many units like theirs would pass, if any would."""
    starts, level = _sequences(thresholds, delta, is_monotone)
    found = []
    for tally in (tally_at(thresholds[start]) for start in starts):
        if tally.share is not None and tally.share < rate:
            divergence = special.rel_entr([tally.share, 1 - tally.share], [rate, 1 - rate]).sum()
            enough = max(math.ceil(-math.log(level) / divergence), tally.n + 1)
            while tally.units and not _would_pass(tally, enough, rate, level):
                enough = math.ceil(1.05 * enough)
            found.append((tally, enough))
    return min(found, key=lambda each: each[1] / each[0].n, default=None)


def _would_pass(tally: Tally, size: int, rate: float, level: float) -> bool:
    """Repeats the units that count until there are `size`. Beyond a million, the estimate stands as it is."""
    assert tally.units
    if size > 10**6:
        return True
    wrong, counted = (np.resize(each[tally.units[1] > 0], size) for each in tally.units)
    return tally._replace(units=(wrong, counted)).is_below(rate, level)


def _sequences(thresholds: np.ndarray, delta: float, is_monotone: bool) -> tuple[range, float]:
    """Returns where the sequences start, and the level of each.

    A rate such as precision needs many starts, since its safest thresholds count too few rows to pass.
    """
    starts = range(0, len(thresholds), len(thresholds) if is_monotone else _SEQUENCE_LENGTH)
    return starts, delta / len(starts)
