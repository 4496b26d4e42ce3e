"""Limits that use the variance of losses in [0, 1], by betting against a mean (Waudby-Smith and Ramdas 2024).

Each independent unit has a share B of its rows that count, and a share A <= B that count and are wrong. The
rate is E[A] / E[B]. A gambler who bets a fraction c of their wealth against the rate r has it multiplied by

    1 + c (r B - A) / (1 - r)

for each unit. That is never negative, and its mean is at most 1 if the true rate is r or more. So by Markov's
inequality, the mean wealth over a fixed list of fractions reaches 1 / delta with a chance of at most delta.
"""

import math
from typing import Any

import numpy as np
import scipy  # It imports its slow `optimize` only on use.
from scipy import special

_MARGIN = 1e-6  # Nats, for the rounding of a long sum of logarithms.
_HIGHEST = 1 - 1e-12


def betting_limit(losses: Any, *, delta: float) -> float:
    """Computes an upper limit on the mean of independent losses, which is tight where they vary little.

    Args:
        losses: The losses of one fixed predictor on examples that it never saw. Each lies in [0, 1].
        delta: The chance that the limit fails.

    Returns:
        An upper limit on the mean loss on new examples, rounded up. It does not depend on the losses' order.
    """
    values = np.asarray(losses, np.float64)
    if values.ndim != 1 or not np.all((values >= 0) & (values <= 1)):
        raise ValueError("the losses must be a list of numbers in [0, 1]")
    return rate_limit(values, np.ones_like(values), delta)


def rate_limit(wrong: np.ndarray, counted: np.ndarray, delta: float) -> float:
    """Returns the least rate that is rejected. The wealth only grows with the rate."""
    wrong, counted = wrong[counted > 0], counted[counted > 0]

    def surplus(rate: float) -> float:
        return _surplus(wrong, counted, rate, delta)

    if surplus(_HIGHEST) <= 0:
        return 1.0
    rate = scipy.optimize.brentq(surplus, wrong.sum() / counted.sum(), _HIGHEST, xtol=1e-15, rtol=1e-12)
    return min(1.0, rate * (1 + 1e-11) + 1e-14)


def rejects(wrong: np.ndarray, counted: np.ndarray, rate: float, delta: float) -> bool:
    """Says whether the units show, at this level, that the true rate is below `rate`."""
    return _surplus(wrong[counted > 0], counted[counted > 0], rate, delta) > 0


def _surplus(wrong: np.ndarray, counted: np.ndarray, rate: float, delta: float) -> float:
    """Returns ln(wealth) - ln(1 / delta). The fractions halve, down to the best for the noisiest losses."""
    if not 0 < delta < 1:
        raise ValueError(f"a level must lie between 0 and 1, got {delta}")
    fractions = 0.5 ** np.arange(1 + int(math.log2(max(len(wrong), 1)) / 2))
    gains = np.maximum((rate * counted - wrong) / (1 - rate), -1)
    with np.errstate(divide="ignore"):
        wealths = [np.log1p(fraction * gains).sum() for fraction in fractions]
    return max(special.logsumexp(wealths), -1e300) - math.log(len(fractions) / delta) - _MARGIN
