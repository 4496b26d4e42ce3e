"""From a measured risk and a KL to a bound on the true risk. Every rounding goes against the bound."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from scipy import special

_ROUND_UP = 1 + 1e-14  # Covers the rounding of the few float64 operations in each formula below.
# `_binary_kl` is good to about 1e-14. These margins cover that, and its underflow.
_RELATIVE_MARGIN = 1e-12
_ABSOLUTE_MARGIN = 1e-300


@dataclass(frozen=True)
class RiskEstimate:
    """A Monte Carlo estimate of a stochastic network's mean loss on some examples.

    Attributes:
        terms: The number of independent terms. Each has a draw of the weights to itself.
        term_size: The number of examples that each term's draw was tried on.
        total: The sum of all the losses.
        total_of_squares: The sum over terms of the square of that term's summed losses.
        total_of_logs: The sum over terms of ln(1 - that term's mean loss), or any lower limit on it.
    """

    terms: int
    term_size: int
    total: Fraction | int
    total_of_squares: Fraction | int
    total_of_logs: float = -math.inf

    def __add__(self, other: "RiskEstimate") -> "RiskEstimate":
        sums = (self.total + other.total, self.total_of_squares + other.total_of_squares)
        return RiskEstimate(
            self.terms + other.terms, self.term_size, *sums, self.total_of_logs + other.total_of_logs
        )

    @property
    def mean(self) -> float:
        """The mean loss, which is an estimate and no limit."""
        return float(Fraction(self.total, self.terms * self.term_size))

    @property
    def variance(self) -> float | None:
        """The unbiased sample variance of the terms' mean losses, or None if each term is one example."""
        if self.term_size == 1:
            return None
        spread = max(self.terms * self.total_of_squares - self.total**2, 0)
        return float(Fraction(spread, self.terms * (self.terms - 1) * self.term_size**2))

    @property
    def geometric(self) -> float | None:
        """1 minus the geometric mean of (1 - a term's mean loss), or None if each term is one example."""
        return None if self.term_size == 1 else -math.expm1(self.total_of_logs / self.terms)

    def upper(self, delta: float) -> float:
        """Returns a limit that falls below the network's mean loss with a chance of at most `delta`."""
        return _upper_limit(self.mean, self.variance, self.terms, level_nats(delta), 3, self.geometric)

    def lower(self, delta: float) -> float:
        """Returns a limit that exceeds the network's mean loss with a chance of at most `delta`."""
        return 1 - _upper_limit(1 - self.mean, self.variance, self.terms, level_nats(delta), 2)


@dataclass(frozen=True)
class Certificate:
    """With probability 1 - delta - delta_mc, the stochastic network's risk is at most `bound`.

    Attributes:
        bound: The upper limit on the mean loss on new examples.
        kl: The KL divergence from the posterior to the prior, in nats.
        n: The number of bound examples, which the prior never saw.
        delta: The chance that the PAC-Bayes inequality fails.
        delta_mc: The chance that the Monte Carlo limit fails.
        num_priors: The number of priors among which `delta` is shared, J. It includes `scale_choices`.
        num_candidates: The number of posteriors among which `delta_mc` is shared, C.
        empirical_risk: The mean loss that was measured on the bound examples.
        empirical_risk_upper: Its upper limit, at the level delta_mc / C.
        mc_terms: The number of independent weight draws.
        mc_method: "kl" if each draw met one example, and "bernstein" if it met a batch.
        mc_variance: The sample variance of the batches' mean losses, or None for "kl".
        mc_limits: How many of the Bernstein, kl and geometric limits share the level. The least counts.
        scale_choices: The number of priors on the grid that learnt scales were rounded to, or 1.
        mc_geometric: The estimate's `geometric`, where `mc_limits` is 3.
    """

    bound: float
    kl: float
    n: int
    delta: float
    delta_mc: float
    num_priors: int
    num_candidates: int
    empirical_risk: float
    empirical_risk_upper: float
    mc_terms: int
    mc_method: str
    mc_variance: float | None
    mc_limits: int = 1
    scale_choices: int = 1
    mc_geometric: float | None = None


@dataclass(frozen=True)
class HoldoutBound:
    """With probability 1 - delta, a network that never saw the n examples has a risk of at most `bound`.

    Attributes:
        bound: The upper limit on the error rate.
        errors: The number of the examples that the network got wrong. With groups, it is the sum over the
            groups of the share of each one's rows that it got wrong.
        n: The number of examples, or of groups.
        delta: The chance that the limit fails.
        num_priors: The number of networks among which `delta` is shared.
    """

    bound: float
    errors: float
    n: int
    delta: float
    num_priors: int


def pac_bayes_bound(risk: float, kl: float, n: int, *, delta: float, num_priors: int = 1) -> float:
    """Computes the PAC-Bayes-kl bound of Maurer (2004), klinv(risk, (kl + ln(2 sqrt(n) J / delta)) / n).

    Args:
        risk: The posterior's mean loss on the bound examples, or an upper limit on it. Losses lie in [0, 1].
        kl: The KL divergence from the posterior to the prior, in nats.
        n: The number of independent examples, none of which the prior may have seen.
        delta: The chance that the bound fails.
        num_priors: The number of priors, J, that were fixed in advance and that this one is chosen among.

    Returns:
        An upper limit on the mean loss on new examples, rounded up.
    """
    if not 0 <= kl < math.inf:
        raise ValueError(f"the KL must be finite and not negative, got {kl}")
    return kl_inverse(risk, (kl + confidence_nats(n, delta, num_priors)) / n * _ROUND_UP)


def holdout_bound(errors: int, n: int, *, delta: float, num_priors: int = 1) -> HoldoutBound:
    """Computes the exact binomial (Clopper-Pearson) limit on the error of one fixed network.

    Args:
        errors: The number of held-out examples that the network got wrong.
        n: The number of held-out examples.
        delta: The chance that the limit fails.
        num_priors: The number of networks, fixed in advance, that this one is chosen among.

    Returns:
        The limit as `.bound`, rounded up, beside the arguments.
    """
    is_count = 0 <= errors <= n and n >= 1 and errors % 1 == n % 1 == 0
    if not (is_count and 0 < delta < 1 and num_priors >= 1):
        raise ValueError(f"no hold-out bound for {errors} errors in {n} at level {delta} / {num_priors}")
    level = math.exp(math.log(delta) - math.log(num_priors)) * (1 - 1e-9)
    # Bisection keeps the upper end, which a library's quantile function does not promise.
    low, high = 0.0, 1.0
    while errors < n and low < (middle := (low + high) / 2) < high:
        if special.betaincc(errors + 1, n - errors, middle) < level:
            high = middle
        else:
            low = middle
    return HoldoutBound(bound=high, errors=int(errors), n=int(n), delta=delta, num_priors=num_priors)


def grouped_holdout_bound(errors: float, n: int, *, delta: float, num_priors: int = 1) -> HoldoutBound:
    """Returns klinv(errors / n, ln(J / delta) / n), which holds for losses anywhere in [0, 1]."""
    return HoldoutBound(
        mean_limit(errors, n, math.log(num_priors) + level_nats(delta)), errors, n, delta, num_priors
    )


def draw_bound(errors: float, n: int, nats: float, *, delta: float, num_priors: int = 1) -> float:
    """Bounds the risk of one draw from the posterior. `nats` is its D plus the logarithm of the choices."""
    if not math.isfinite(nats):
        raise ValueError(f"a draw's log-ratio must be finite, got {nats}")
    confidence = confidence_nats(n, delta, num_priors)
    return mean_limit(errors, n, max(0.0, nats + confidence + 1e-14 * (abs(nats) + confidence)))


def mean_limit(errors: float, n: int, nats: float) -> float:
    if not 0 <= errors <= n:
        raise ValueError(f"there cannot be {errors} errors in {n}")
    return kl_inverse(min(1.0, errors / n * _ROUND_UP), nats / n * _ROUND_UP)


def kl_inverse(q: float, c: float) -> float:
    """Inverts the KL divergence between two coins, kl(q || p) = q ln(q / p) + (1 - q) ln((1 - q) / (1 - p)).

    Args:
        q: A probability, such as a measured error rate.
        c: The largest divergence that is allowed, in nats.

    Returns:
        The largest p with kl(q || p) <= c, rounded up, so that it is never below the exact root.

    Raises:
        ValueError: if q is outside [0, 1], or c is negative or NaN.
    """
    q, c = float(q), float(c)
    if not 0 <= q <= 1:
        raise ValueError(f"q must lie in [0, 1], got {q}")
    if not c >= 0:
        raise ValueError(f"c must be at least 0, got {c}")
    if c == 0:
        return q
    surely_above = c * (1 + _RELATIVE_MARGIN) + _ABSOLUTE_MARGIN
    low, high = q, 1.0
    while low < (middle := (low + high) / 2) < high:
        if _binary_kl(q, middle) > surely_above:
            high = middle
        else:
            low = middle
    return high


def _binary_kl(q: float, p: float) -> float:
    """kl(q || p) for q < p < 1, as two non-negative terms, so that nothing cancels when p is near q."""
    return _poisson_kl(q, p, p - q) + _poisson_kl(1 - q, 1 - p, q - p)


def _poisson_kl(a: float, b: float, gap: float) -> float:
    """a ln(a / b) + gap, where gap = b - a is given because 1 - q and 1 - p have lost its digits."""
    if abs(gap) < a / 4:
        u = gap / a
        return a * math.fsum((-u) ** k / k for k in range(2, 32))
    if a <= b * 1e-30:  # b / a could overflow, and the logarithm's term is below the margin.
        return gap
    return gap - a * math.log(b / a)


def confidence_nats(n: int, delta: float, num_priors: int) -> float:
    """Returns ln(2 sqrt(n) J / delta), which is what the bound adds to the KL."""
    if min(n, num_priors) < 1:
        raise ValueError(f"a bound needs an example and a prior, got {n} and {num_priors}")
    return math.log(2 * math.sqrt(n)) + math.log(num_priors) + level_nats(delta)


def certificate_of(estimate: RiskEstimate, kl: float, n: int, **levels: Any) -> Certificate:
    """Puts the PAC-Bayes-kl bound on top of a Monte Carlo limit. `levels` are fields of `Certificate`."""
    if estimate.terms < 2:
        raise ValueError("a certificate needs two Monte Carlo terms")
    method, limits = ("kl", 1) if estimate.variance is None else ("bernstein", 3)
    drawn = estimate.terms, method, estimate.variance, limits
    stated = Certificate(1, kl, n, 0, 0, 1, 1, estimate.mean, 1, *drawn, mc_geometric=estimate.geometric)
    return _bounded(replace(stated, **levels))


def after_search(alone: Certificate, *, num_priors: int, num_candidates: int) -> Certificate:
    """Restates the measurements at the levels that hold for a run picked among so many others."""
    if num_priors < alone.num_priors or num_candidates < alone.num_candidates:
        raise ValueError("a search cannot be smaller than the one that a run has declared")
    return _bounded(replace(alone, num_priors=num_priors, num_candidates=num_candidates))


def check_levels(delta: float, delta_mc: float, num_priors: int, num_candidates: int) -> None:
    if not (delta > 0 and delta_mc > 0 and delta + delta_mc < 1):
        raise ValueError(f"delta and delta_mc must be positive and sum to under 1, got {delta}, {delta_mc}")
    if min(num_priors, num_candidates) < 1:
        raise ValueError("a certificate needs a prior and a candidate")


def _bounded(stated: Certificate) -> Certificate:
    """Computes the Monte Carlo limit and the bound from the other fields."""
    check_levels(stated.delta, stated.delta_mc, stated.num_priors, stated.num_candidates)
    nats = math.log(stated.num_candidates) + level_nats(stated.delta_mc)
    measured = stated.empirical_risk, stated.mc_variance, stated.mc_terms
    upper = _upper_limit(*measured, nats, stated.mc_limits, stated.mc_geometric)
    bound = pac_bayes_bound(upper, stated.kl, stated.n, delta=stated.delta, num_priors=stated.num_priors)
    return replace(stated, bound=bound, empirical_risk_upper=upper)


def _upper_limit(
    risk: float, variance: float | None, terms: int, nats: float, limits: int, geometric: float | None = None
) -> float:
    """Uses Hoeffding (1963, Theorem 1) for single examples. Batches get the least of the first `limits`."""
    mean, nats = min(1.0, risk * _ROUND_UP), nats + math.log(1 if variance is None else limits)
    hoeffding = kl_inverse(mean, nats / terms * _ROUND_UP)
    if variance is None:
        return hoeffding
    doubled = nats + math.log(2)  # This one is Maurer and Pontil's (2009).
    bernstein = (
        mean + (math.sqrt(2 * variance * doubled / terms) + 7 * doubled / (3 * (terms - 1)))
    ) * _ROUND_UP
    # The product of 1 - loss over the terms has the mean (1 - risk)^terms, so Markov's inequality applies.
    kept = 0.0 if geometric is None else (1 - geometric) * math.exp(-nats / terms)
    return min(1.0, *(bernstein, hoeffding, 1 - kept + _RELATIVE_MARGIN)[:limits])


def level_nats(delta: float) -> float:
    if not 0 < delta < 1:
        raise ValueError(f"a level must lie between 0 and 1, got {delta}")
    return -math.log(delta)
