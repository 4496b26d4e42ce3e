"""The function-space bound, from ln P to a bound on the error. docs/theory/gp.md proves it."""

import math
import numbers
from dataclasses import dataclass

from pacbayes_jax._base.errors import InputError

_ROUND_UP = 1 + 1e-14


@dataclass(frozen=True)
class FunctionSpaceBound:
    """If `rigorous`: with probability 1 - delta - gamma - delta_mc, a posterior draw errs below `bound`."""

    bound: float
    rigorous: bool
    m: int
    log_marginal: float  # What the bound used: if rigorous, a lower limit on ln P.
    log_estimate: float  # What the method returned.
    delta: float
    gamma: float
    delta_mc: float
    num_priors: int


def realizable_bound(log_marginal: float, m: int, *, delta: float, gamma: float) -> float:
    """Computes Theorem 1 of "Tight PAC-Bayesian generalization error bounds for deep learning".

    With the paper's missing minus sign restored, it says:

        -ln(1 - error) < (-ln P + ln m + ln(1 / delta) + ln(1 / gamma)) / (m - 1)

    Args:
        log_marginal: The logarithm of P, the prior's chance of fitting every label. The result is a
            guarantee only if this is at most the true ln P, which an estimate need not be.
        m: The number of examples.
        delta: The chance of an unlucky sample.
        gamma: The chance of an unlucky draw from the posterior.

    Returns:
        An upper limit on the error of one function drawn from the posterior, rounded up.
    """
    for name, level in (("delta", delta), ("gamma", gamma)):
        if not 0 < level <= 1:
            raise InputError(f"{name} is {level!r}, but must be above 0 and at most 1.")
    return _theorem(float(log_marginal), m, -math.log(delta) - math.log(gamma))


def markov_lower_limit(log_estimate: float, delta_mc: float, num_priors: int = 1) -> float:
    """From ln of an unbiased estimate of P, a limit that exceeds ln P with chance delta_mc / num_priors."""
    return min(log_estimate + math.log(delta_mc) - math.log(num_priors), 0.0) * _ROUND_UP


def check_levels(delta: float, gamma: float, delta_mc: float, num_priors: int) -> None:
    if not (min(delta, gamma, delta_mc) > 0 and delta + gamma + delta_mc < 1):
        raise InputError(
            f"delta, gamma and delta_mc are {delta!r}, {gamma!r} and {delta_mc!r}, but must be positive and "
            "sum to under 1, or no confidence is left."
        )
    if not (isinstance(num_priors, numbers.Integral) and num_priors >= 1):
        raise InputError(f"num_priors is {num_priors!r}, but must be a whole number from 1 up.")


def function_space_bound(
    log_estimate: float,
    m: int,
    *,
    rigorous: bool,
    delta: float,
    gamma: float,
    delta_mc: float,
    num_priors: int,
    is_learnt: bool = False,
    tree_nats: float = 0.0,
) -> FunctionSpaceBound:
    """`rigorous` says that exp(log_estimate) is unbiased. A choice among priors divides both deltas.

    A learnt prior gets the sharper form, which spends delta + gamma in one use of Markov's inequality.
    The classes' tree is chosen before the particles are drawn, so the limit on P owes nothing for it.
    """
    check_levels(delta, gamma, delta_mc, num_priors)
    used = markov_lower_limit(log_estimate, delta_mc, num_priors) if rigorous else min(log_estimate, 0.0)
    bound = _theorem(used, m, math.log(num_priors) + tree_nats - math.log(delta) - math.log(gamma))
    if is_learnt:
        bound = _by_markov(used, m, delta + gamma, math.log(num_priors) + tree_nats)
    return FunctionSpaceBound(bound, rigorous, m, used, log_estimate, delta, gamma, delta_mc, num_priors)


def particle_bound(
    log_estimate: float,
    m: int,
    *,
    delta: float,
    gamma: float,
    delta_mc: float,
    num_priors: int,
    tree_nats: float = 0.0,
) -> float:
    """Bounds the error of a particle from the same run as the estimate Z, at the whole level."""
    check_levels(delta, gamma, delta_mc, num_priors)
    return _by_markov(min(log_estimate, 0.0), m, delta + gamma + delta_mc, math.log(num_priors) + tree_nats)


def log_trees(classes: int) -> float:
    """Returns ln((2K - 3)!!), which counts the binary trees that have K classes at their leaves."""
    return math.fsum(map(math.log, range(1, 2 * classes - 2, 2)))


def _by_markov(log_marginal: float, m: int, level: float, choice_nats: float) -> float:
    return min(1.0, -math.expm1((log_marginal - choice_nats + math.log(level)) / m) * _ROUND_UP)


def _theorem(log_marginal: float, m: int, confidence_nats: float) -> float:
    if not log_marginal <= 0:
        raise InputError(f"log_marginal is {log_marginal!r}, but ln of a probability is at most 0.")
    if not (m >= 2 and m % 1 == 0):
        raise InputError(f"m is {m!r}, but must be a whole number of examples from 2 up.")
    rate = (-log_marginal + math.log(m) + confidence_nats) / (m - 1)
    return min(1.0, -math.expm1(-rate) * _ROUND_UP)
