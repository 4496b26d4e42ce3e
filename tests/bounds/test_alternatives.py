"""Catoni's, the split-kl and the tandem bound, against roots found in 40 digits and against known risks."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import stats

from pacbayes_jax.bounds import RiskEstimate, catoni_bound, pac_bayes_bound, split_kl_bound, tandem_bound


def root(excess, low):
    with mpmath.workdps(40):
        return mpmath.findroot(
            excess, (mpmath.mpf(low) + 1e-30, 1 - mpmath.mpf(1e-30)), solver="bisect", verify=False
        )


def kl_root(q, nats):
    q = mpmath.mpf(q)
    return root(lambda p: (q and q * mpmath.log(q / p)) + (1 - q) * mpmath.log((1 - q) / (1 - p)) - nats, q)


@pytest.mark.parametrize(("risk", "kl", "beta"), [(0, 0, 5), (0.1, 300, 0.7), (0.3, 2, 0.05)])
def test_catonis_bound_solves_its_inequality(risk, kl, beta):
    nats = (kl + mpmath.log(3 / mpmath.mpf(0.05))) / 5000
    expected = root(lambda p: -mpmath.log1p(p * mpmath.expm1(-beta)) - beta * mpmath.mpf(risk) - nats, 0)
    assert expected <= catoni_bound(risk, kl, 5000, beta, delta=0.05, num_priors=3) <= expected + 1e-12


def test_catonis_best_beta_gives_the_kl_bound_without_its_square_root():
    best = min(
        catoni_bound(0.1, 300, 5000, beta, delta=0.05 / (2 * 5000**0.5))
        for beta in np.geomspace(0.1, 5, 2000)
    )
    assert best == pytest.approx(pac_bayes_bound(0.1, 300, 5000, delta=0.05), rel=1e-5)


def test_the_split_kl_bound_shares_its_level_among_the_steps():
    rates, nats = (0.9, 0.08, 0.01), (12 + mpmath.log(6 * mpmath.sqrt(2000) * 4 / mpmath.mpf(0.05))) / 2000
    expected = -0.5 + sum(kl_root(rate, nats) / 2 for rate in rates)
    assert (
        expected
        <= split_kl_bound((-0.5, 0, 0.5, 1), rates, 12, 2000, delta=0.05, num_priors=4)
        <= expected + 1e-10
    )


def test_the_split_kl_bound_fails_no_more_often_than_its_level():
    values, chances, n, failures = np.array([-0.5, 0, 1]), np.array([0.1, 0.85, 0.05]), 40, 0
    for low, high in (pair for pair in itertools.product(range(n + 1), repeat=2) if sum(pair) <= n):
        if split_kl_bound(values, [1 - low / n, high / n], 0, n, delta=0.3) < values @ chances:
            failures += stats.multinomial.pmf([low, n - low - high, high], n, chances)
    assert 0 < failures < 0.3


def test_the_tandem_bound_counts_the_kl_twice():
    expected = 4 * kl_root(0.02, (2 * 150 + mpmath.log(2 * mpmath.sqrt(10**4) / mpmath.mpf(0.05))) / 10**4)
    assert expected <= tandem_bound(0.02, 150, 10**4, delta=0.05) <= expected + 1e-10


@pytest.mark.parametrize(
    "call",
    [
        lambda: catoni_bound(0.1, 1, 100, 0, delta=0.05),
        lambda: catoni_bound(0.1, float("nan"), 100, 1, delta=0.05),
        lambda: split_kl_bound((0, 1, 0.5), (0.1, 0.1), 1, 100, delta=0.05),
        lambda: split_kl_bound((0, 0.5, 1), (0.1,), 1, 100, delta=0.05),
        lambda: tandem_bound(0.1, -1, 100, delta=0.05),
    ],
)
def test_arguments_that_void_a_bound_are_refused(call):
    with pytest.raises(ValueError):
        call()


def test_batches_without_an_error_get_the_kl_limit_at_a_third_of_the_level():
    assert RiskEstimate(10_000, 128, 0, 0).upper(0.01) == pytest.approx(-np.expm1(-np.log(300) / 10_000))
