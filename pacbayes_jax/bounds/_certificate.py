"""From counted errors and a KL to a bound on the risk. docs/method.md states each inequality."""

import math
from dataclasses import dataclass
from fractions import Fraction

from scipy import special

from pacbayes_jax.bounds._binary_kl import kl_inverse

# Covers the rounding of the few float64 operations in each formula below.
_ROUND_UP = 1 + 1e-14


@dataclass(frozen=True)
class ErrorTally:
    """Mistakes over `terms` independent terms, each one weight draw tried on `term_size` examples."""

    terms: int
    term_size: int
    errors: int
    squared_errors: int  # The sum over terms of that term's error count, squared.

    def __add__(self, other: "ErrorTally") -> "ErrorTally":
        sums = (self.errors + other.errors, self.squared_errors + other.squared_errors)
        return ErrorTally(self.terms + other.terms, self.term_size, *sums)

    @property
    def mean(self) -> float:
        return self.errors / (self.terms * self.term_size)

    @property
    def variance(self) -> float:
        """The unbiased sample variance of the terms' error rates, exact up to the final division."""
        spread = self.terms * self.squared_errors - self.errors**2
        return float(Fraction(spread, self.terms * (self.terms - 1) * self.term_size**2))


@dataclass(frozen=True)
class Certificate:
    """With probability 1 - delta - delta_mc, the stochastic network's risk is at most `bound`."""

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


@dataclass(frozen=True)
class HoldoutBound:
    """With probability 1 - delta, the risk of a network that never saw the n examples is at most `bound`."""

    bound: float
    errors: int
    n: int
    delta: float
    num_priors: int


def certify(
    tally: ErrorTally,
    kl: float,
    n: int,
    *,
    delta: float,
    delta_mc: float,
    num_priors: int = 1,
    num_candidates: int = 1,
) -> Certificate:
    """The PAC-Bayes-kl bound (Maurer 2004) on top of a Monte Carlo limit on the empirical risk.

    The limit's form follows from how the terms were drawn, never from their values: Hoeffding's (1963,
    Theorem 1) for single examples, Maurer and Pontil's (2009) for i.i.d. batches.
    """
    if tally.terms < 2:
        raise ValueError("a certificate needs two Monte Carlo terms")
    variance = None if tally.term_size == 1 else tally.variance
    return _certify(tally.mean, variance, tally.terms, kl, n, delta, delta_mc, num_priors, num_candidates)


def after_search(alone: Certificate, *, num_priors: int, num_candidates: int) -> Certificate:
    """The same measurements, at the levels that hold for a run picked from so many priors and candidates."""
    if num_priors < alone.num_priors or num_candidates < alone.num_candidates:
        raise ValueError("a search cannot be smaller than the one that a run has declared")
    measured = (alone.empirical_risk, alone.mc_variance, alone.mc_terms, alone.kl, alone.n)
    return _certify(*measured, alone.delta, alone.delta_mc, num_priors, num_candidates)


def _certify(
    error: float,
    variance: float | None,
    terms: int,
    kl: float,
    n: int,
    delta: float,
    delta_mc: float,
    num_priors: int,
    num_candidates: int,
) -> Certificate:
    if not (delta > 0 and delta_mc > 0 and delta + delta_mc < 1):
        raise ValueError(f"delta and delta_mc must be positive and sum to under 1, got {delta}, {delta_mc}")
    if not 0 <= kl < math.inf:
        raise ValueError(f"the KL must be finite and not negative, got {kl}")
    if min(n, num_priors, num_candidates) < 1:
        raise ValueError("a certificate needs an example, a prior and a candidate")

    upper = _upper_limit(error, variance, terms, math.log(num_candidates) - math.log(delta_mc))
    complexity = (kl + confidence_nats(n, delta, num_priors)) / n
    return Certificate(
        bound=kl_inverse(upper, complexity * _ROUND_UP),
        kl=kl,
        n=n,
        delta=delta,
        delta_mc=delta_mc,
        num_priors=num_priors,
        num_candidates=num_candidates,
        empirical_risk=error,
        empirical_risk_upper=upper,
        mc_terms=terms,
        mc_method="kl" if variance is None else "bernstein",
        mc_variance=variance,
    )


def bound_from(certificate: Certificate, upper: float) -> float:
    """The bound that the certificate would state with another limit on the empirical risk."""
    nats = certificate.kl + confidence_nats(certificate.n, certificate.delta, certificate.num_priors)
    return kl_inverse(upper, nats / certificate.n * _ROUND_UP)


def upper_limit(tally: ErrorTally, level: float) -> float:
    """A certificate's limit: it falls below the true error with chance at most `level`."""
    variance = None if tally.term_size == 1 else tally.variance
    return _upper_limit(tally.mean, variance, tally.terms, -math.log(level))


def lower_limit(tally: ErrorTally, level: float) -> float:
    """The mirror image of a certificate's limit: it exceeds the true error with chance at most `level`."""
    variance = None if tally.term_size == 1 else tally.variance
    return 1 - _upper_limit(1 - tally.mean, variance, tally.terms, -math.log(level))


def _upper_limit(error: float, variance: float | None, terms: int, nats: float) -> float:
    mean = min(1.0, error * _ROUND_UP)
    if variance is None:
        return kl_inverse(mean, nats / terms * _ROUND_UP)
    nats += math.log(2)
    slack = math.sqrt(2 * variance * nats / terms) + 7 * nats / (3 * (terms - 1))
    return min(1.0, (mean + slack) * _ROUND_UP)


def confidence_nats(n: int, delta: float, num_priors: int) -> float:
    """ln(2 sqrt(n) J / delta): what the bound adds to the KL."""
    return math.log(2 * math.sqrt(n)) + math.log(num_priors) - math.log(delta)


def holdout_bound(errors: int, n: int, *, delta: float, num_priors: int = 1) -> HoldoutBound:
    """The exact binomial (Clopper-Pearson) upper limit at level delta / num_priors, rounded up."""
    if not (0 <= errors <= n and n >= 1 and 0 < delta < 1 and num_priors >= 1):
        raise ValueError(f"no hold-out bound for {errors} errors in {n} at level {delta} / {num_priors}")
    level = math.exp(math.log(delta) - math.log(num_priors)) * (1 - 1e-9)
    # Bisection keeps the upper end, which a library's quantile function does not promise.
    low, high = 0.0, 1.0
    while errors < n and low < (middle := (low + high) / 2) < high:
        if special.betaincc(errors + 1, n - errors, middle) < level:
            high = middle
        else:
            low = middle
    return HoldoutBound(bound=high, errors=errors, n=n, delta=delta, num_priors=num_priors)
