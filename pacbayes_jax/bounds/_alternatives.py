"""Inequalities that no certificate of ours uses, for a researcher's own. Each is rounded up."""

import itertools
import math
from collections.abc import Sequence

from pacbayes_jax.bounds._inequalities import level_nats, mean_limit, pac_bayes_bound

_MARGIN = 1e-14


def catoni_bound(risk: float, kl: float, n: int, beta: float, *, delta: float, num_priors: int = 1) -> float:
    """Computes Catoni's (2007) bound, (1 - exp(-beta risk - (kl + ln(J / delta)) / n)) / (1 - exp(-beta)).

    Args:
        risk: The posterior's mean loss on the bound examples, or an upper limit on it. Losses lie in [0, 1].
        kl: The KL divergence from the posterior to the prior, in nats.
        n: The number of independent examples, none of which the prior may have seen.
        beta: A positive number that was fixed in advance. To try a grid, multiply `num_priors` by its size.
        delta: The chance that the bound fails.
        num_priors: The number of priors, J, that were fixed in advance and that this one is chosen among.

    Returns:
        An upper limit on the mean loss on new examples.
    """
    is_valid = 0 <= risk <= 1 and 0 <= kl < math.inf and 0 < beta < math.inf and 0 < delta < 1
    if not (is_valid and min(n, num_priors) >= 1):
        raise ValueError(f"there is no bound for {risk=}, {kl=}, {n=}, {beta=}, {delta=} and {num_priors=}")
    exponent = beta * risk + (kl + math.log(num_priors) - math.log(delta)) / n
    return min(1.0, math.expm1(-exponent) / math.expm1(-beta) * (1 + _MARGIN))


def split_kl_bound(
    values: Sequence[float], rates: Sequence[float], kl: float, n: int, *, delta: float, num_priors: int = 1
) -> float:
    """Computes the PAC-Bayes-split-kl bound, for a loss that takes a few values, which may be negative.

    It adds up a `pac_bayes_bound` for each step from one value to the next, and they share `delta`.

    Args:
        values: All the values that the loss can take, in rising order.
        rates: For each value but the first, the rate at which the posterior's loss on the bound examples is
            at least that value, or an upper limit on that rate.
        kl: The KL divergence from the posterior to the prior, in nats.
        n: The number of independent examples, none of which the prior may have seen.
        delta: The chance that the bound fails.
        num_priors: The number of priors that were fixed in advance and that this one is chosen among.

    Returns:
        An upper limit on the mean loss on new examples.
    """
    steps = [high - low for low, high in itertools.pairwise(values)]
    if not (steps and len(steps) == len(rates) and all(0 < step < math.inf for step in steps)):
        raise ValueError("the values must rise, and there must be a rate for each but the first")
    limits = [pac_bayes_bound(rate, kl, n, delta=delta, num_priors=num_priors * len(steps)) for rate in rates]
    terms = [values[0], *(step * limit for step, limit in zip(steps, limits, strict=True))]
    return min(values[-1], math.fsum(terms) + _MARGIN * sum(map(abs, terms)))


def tandem_bound(tandem_risk: float, kl: float, n: int, *, delta: float, num_priors: int = 1) -> float:
    """Bounds the error of the posterior's majority vote, by 4 klinv(t, (2 kl + ln(2 sqrt(n) J / delta)) / n).

    Args:
        tandem_risk: The rate t at which two independent draws both err on a bound example, or an upper limit
            on it.
        kl: The KL divergence from the posterior to the prior, in nats.
        n: The number of independent examples, none of which the prior may have seen.
        delta: The chance that the bound fails.
        num_priors: The number of priors, J, that were fixed in advance and that this one is chosen among.

    Returns:
        An upper limit on the error of the whole posterior's vote, which a vote of a few draws only estimates.
    """
    return min(1.0, 4 * pac_bayes_bound(tandem_risk, 2 * kl, n, delta=delta, num_priors=num_priors))


def occam_bound(errors: float, n: int, bits: float, *, delta: float) -> float:
    """Computes Occam's bound, klinv(errors / n, (bits ln 2 + ln(1 / delta)) / n), for a compressed predictor.

    Args:
        errors: The sum of the predictor's losses, each in [0, 1], on the examples. It may have learnt them.
        n: The number of independent examples.
        bits: The length of the predictor's description, in a prefix code that was fixed without them.
        delta: The chance that the bound fails.

    Returns:
        An upper limit on the mean loss on new examples, rounded up.
    """
    if not 0 <= bits < math.inf:
        raise ValueError(f"a description cannot have {bits} bits")
    return mean_limit(errors, n, bits * math.log(2) + level_nats(delta))
