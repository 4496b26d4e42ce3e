"""Checks a stated Monte Carlo limit by drawing until the stated bound is either confirmed or refuted."""

import itertools
import secrets
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pacbayes_jax._methods.audit import Audit
from pacbayes_jax._methods.evidence import Measure
from pacbayes_jax.bounds._inequalities import Certificate, RiskEstimate, pac_bayes_bound

FALSE_VERDICT = 1e-6  # The chance that fresh draws refute an honest run, or confirm what is false.

_MOST_UNDERSTATED = 0.001
_MOST_UNDERSTATED_SHARE = 0.01  # Of the bound, if that is less.


def check(
    stated: Certificate,
    estimate: Callable[[Any, int], RiskEstimate],
    first_terms: int,
    measure: Measure,
    audit: Audit,
) -> None:
    """`estimate` draws so many terms from a key. Each round doubles the draws, and has half the level."""
    tolerance = min(_MOST_UNDERSTATED, _MOST_UNDERSTATED_SHARE * stated.bound)
    drawn = estimate(_fresh_key(), first_terms)
    for turn in itertools.count(1):
        level, limit = FALSE_VERDICT / 2**turn, stated.empirical_risk_upper
        error = measure.estimate(measure.scale * drawn.mean)
        found = f"{drawn.terms:,} fresh draws err on {error} of the bound examples"
        audit.require(
            drawn.lower(level) <= limit,
            f"{found}, which refutes the stated limit of {measure.estimate(measure.scale * limit)}.",
        )
        confirmed = pac_bayes_bound(
            drawn.upper(level), stated.kl, stated.n, delta=stated.delta, num_priors=stated.num_priors
        )
        if confirmed <= stated.bound + tolerance:
            # No bound is printed here, since it would not be corrected for a sweep around the run.
            audit.passed.append(
                f"{found}, in keeping with the stated limit of {measure.estimate(measure.scale * limit)}. "
                f"They confirm the run's bound to within {measure.scale * tolerance:.2g}."
            )
            return
        drawn += estimate(_fresh_key(), drawn.terms)


def _fresh_key() -> Any:
    words = jax.numpy.array([secrets.randbits(32), secrets.randbits(32)], np.uint32)
    return jax.random.wrap_key_data(words, impl="threefry2x32")
