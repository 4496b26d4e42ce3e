import dataclasses
import math

import mpmath
import numpy as np
import pytest
from scipy import optimize, special, stats

from pacbayes_jax.bounds import RiskEstimate, holdout_bound, occam_bound
from pacbayes_jax.bounds._inequalities import after_search, certificate_of

LEVELS = {"delta": 0.025, "delta_mc": 0.01}


def root_of_kl(q, c):
    return optimize.brentq(
        lambda p: special.rel_entr([q, 1 - q], [p, 1 - p]).sum() - c, q, 1 - 1e-15, xtol=1e-15
    )


def estimate_of(counts, term_size):
    logs = special.log1p(-counts / term_size).sum()
    return RiskEstimate(len(counts), term_size, int(counts.sum()), int((counts**2).sum()), logs)


def test_charges_priors_and_candidates():
    estimate = RiskEstimate(150_000, 1, 15_000, 15_000)
    certificate = certificate_of(estimate, 6000.0, 50_000, num_priors=12, num_candidates=7, **LEVELS)
    upper = root_of_kl(0.1, math.log(7 / 0.01) / 150_000)
    bound = root_of_kl(upper, (6000 + math.log(2 * math.sqrt(50_000) * 12 / 0.025)) / 50_000)
    assert certificate.mc_method == "kl"
    assert certificate.empirical_risk_upper == pytest.approx(upper, rel=1e-10)
    assert certificate.bound == pytest.approx(bound, rel=1e-10)


@pytest.mark.parametrize(("priors", "candidates"), [(11, 8), (13, 6)])
def test_a_search_that_was_paid_for_cannot_be_restated_as_a_smaller_one(priors, candidates):
    paid = certificate_of(RiskEstimate(100, 1, 10, 10), 5.0, 100, num_priors=12, num_candidates=7, **LEVELS)
    with pytest.raises(ValueError, match="cannot be smaller"):
        after_search(paid, num_priors=priors, num_candidates=candidates)


def test_a_batch_is_one_term_of_the_bernstein_limit():
    rng = np.random.default_rng(0)
    counts = rng.binomial(128, rng.uniform(0.1, 0.5, 20_000))
    certificate = certificate_of(estimate_of(counts, 128), 0.0, 1000, num_candidates=3, **LEVELS)
    rates, log_term = counts / 128, math.log(6 * 3 / 0.01)  # It has a third of the level.
    slack = math.sqrt(2 * rates.var(ddof=1) * log_term / 20_000) + 7 * log_term / (3 * 19_999)
    assert (certificate.mc_method, certificate.mc_terms) == ("bernstein", 20_000)
    assert certificate.mc_variance == pytest.approx(rates.var(ddof=1))
    assert certificate.empirical_risk_upper == pytest.approx(rates.mean() + slack, rel=1e-12)


def test_batches_that_vary_little_get_the_geometric_limit():
    counts = np.random.default_rng(0).binomial(128, 0.15, 3000)
    estimate = estimate_of(counts[:1000], 128) + estimate_of(counts[1000:], 128)
    certificate = certificate_of(estimate, 0.0, 1000, num_candidates=3, **LEVELS)
    expected = 1 - stats.gmean(1 - counts / 128) * (0.01 / 3 / 3) ** (1 / 3000)
    assert 0 <= certificate.empirical_risk_upper - expected < 1e-11
    assert 0 <= estimate.upper(0.01 / 3) - expected < 1e-11
    assert expected < certificate.empirical_risk + 0.003


@pytest.mark.parametrize("limits", [1, 2])
def test_a_stored_certificate_keeps_its_own_limits(limits):
    counts = np.random.default_rng(0).binomial(128, 0.001, 2000)
    new = certificate_of(estimate_of(counts, 128), 0.0, 1000, **LEVELS)
    stored = dataclasses.replace(new, mc_limits=limits, mc_geometric=None)
    nats = math.log(limits / 0.01)
    bernstein = math.sqrt(2 * new.mc_variance * (nats + math.log(2)) / 2000) + 7 * (nats + math.log(2)) / 5997
    expected = (new.empirical_risk + bernstein, root_of_kl(new.empirical_risk, nats / 2000))[limits - 1]
    assert after_search(stored, num_priors=1, num_candidates=1).empirical_risk_upper == pytest.approx(
        expected
    )


@pytest.mark.parametrize("usual", [0, 13, 64])
def test_the_geometric_limit_covers_rare_bad_draws_and_the_geometric_mean_does_not(usual):
    """A draw errs on `usual` of its batch, or rarely on all but one. The number of those is binomial."""
    rare, chances = np.arange(201), np.geomspace(1e-4, 0.5, 400)
    estimates = [estimate_of(np.where(np.arange(200) < count, 127, usual), 128) for count in rare]
    risks = (usual + chances * (127 - usual)) / 128

    def worst_failure(limits):
        odds = stats.binom.pmf(rare, 200, chances[:, None])
        return (odds * (np.array(limits) < risks[:, None])).sum(axis=1).max()

    assert 0.002 < worst_failure([each.upper(0.01) for each in estimates]) <= 0.01
    assert worst_failure([each.geometric for each in estimates]) > 0.9


@pytest.mark.parametrize("term_size", [1, 128])
def test_the_monte_carlo_limit_fails_no_more_often_than_its_level(term_size):
    """Each draw errs on its whole batch or on none of it, the worst case, so the odds are binomial."""
    errors = np.arange(201)
    estimates = [RiskEstimate(200, term_size, k * term_size, k * term_size**2) for k in errors.tolist()]
    uppers = np.array(
        [certificate_of(estimate, 0.0, 100, **LEVELS).empirical_risk_upper for estimate in estimates]
    )
    failures = [
        stats.binom.pmf(errors, 200, risk)[uppers < risk].sum() for risk in np.linspace(0.001, 0.999, 999)
    ]
    assert 0 < max(failures) <= 0.01
    assert uppers.max() == 1


@pytest.mark.parametrize("term_size", [1, 8])
def test_the_lower_limit_fails_no_more_often_than_its_level(term_size):
    samples = np.random.default_rng(0).binomial(term_size, 0.3, (400, 2000))
    limits = np.array([estimate_of(counts, term_size).lower(0.05) for counts in samples])
    assert np.mean(limits > 0.3) <= 0.05
    assert np.mean(limits) > 0.27


@pytest.mark.parametrize(
    "change", [{"kl": math.nan}, {"kl": -1.0}, {"n": 0}, {"delta": 0}, {"delta": 0.995}, {"num_priors": 0}]
)
def test_refuses_what_would_void_the_bound(change):
    with pytest.raises(ValueError, match=r"must|needs"):
        certificate_of(**({"estimate": RiskEstimate(10, 1, 1, 1), "kl": 1.0, "n": 10} | LEVELS | change))


@pytest.mark.parametrize(("errors", "n"), [(0, 1), (0, 30_000), (126, 30_000), (25, 719), (9, 10)])
@pytest.mark.parametrize("num_priors", [1, 10**6])
def test_the_holdout_bound_is_the_exact_binomial_limit_rounded_up(errors, n, num_priors):
    def tail(risk):
        risk = mpmath.mpf(risk)
        return mpmath.fsum(mpmath.binomial(n, k) * risk**k * (1 - risk) ** (n - k) for k in range(errors + 1))

    bound = holdout_bound(errors, n, delta=0.035, num_priors=num_priors).bound
    with mpmath.workdps(50):
        assert tail(bound) <= 0.035 / num_priors < tail(bound * (1 - 1e-8))


def test_a_network_that_always_erred_has_the_holdout_bound_one():
    assert holdout_bound(5, 5, delta=0.035).bound == 1


@pytest.mark.parametrize(("errors", "n", "bits"), [(0, 100, 0), (12.5, 1000, 40), (5113, 60_000, 4264)])
def test_occams_bound_is_the_chernoff_limit_at_the_level_that_the_code_leaves(errors, n, bits):
    q = errors / n

    def excess(p):
        return n * (special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p)) - math.log(2**bits * 20)

    root = optimize.brentq(excess, q, 1 - 1e-12, xtol=1e-15)
    assert root - 1e-14 <= occam_bound(errors, n, bits, delta=0.05) <= root + 1e-9
