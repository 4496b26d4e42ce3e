import dataclasses
import itertools

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from pacbayes_jax.certificates import GAUSSIAN, LAPLACE, Distribution


def distribution(loc, scale, family=GAUSSIAN):
    return Distribution({"w": np.atleast_1d(loc)}, {"w": np.atleast_1d(scale)}, family)


def log_gaussian(w, loc, scale):
    return -(((w - loc) / scale) ** 2) / 2 - np.log(scale * np.sqrt(2 * np.pi))


def log_laplace(w, loc, scale):
    return -abs(w - loc) / scale - np.log(2 * scale)


@pytest.mark.parametrize(("family", "log_density"), [(GAUSSIAN, log_gaussian), (LAPLACE, log_laplace)])
@given(
    loc=st.floats(-2, 2), scale=st.floats(0.05, 3), prior_loc=st.floats(-2, 2), prior_scale=st.floats(0.05, 3)
)
def test_matches_quadrature(family, log_density, loc, scale, prior_loc, prior_scale):
    def integrand(w):
        log_q = log_density(w, loc, scale)
        return np.exp(log_q) * (log_q - log_density(w, prior_loc, prior_scale))

    edges = sorted([loc - 45 * scale, loc, prior_loc, loc + 45 * scale])
    expected = sum(integrate.quad(integrand, a, b)[0] for a, b in itertools.pairwise(edges))
    actual = distribution(loc, scale, family).kl(distribution(prior_loc, prior_scale, family))
    assert actual == pytest.approx(expected, rel=1e-6, abs=1e-7)


def textbook_gaussian(m, s, m0, s0):
    return mpmath.log(s0 / s) + (s**2 + (m - m0) ** 2) / (2 * s0**2) - 0.5


def textbook_laplace(m, s, m0, s0):
    return mpmath.log(s0 / s) + abs(m - m0) / s0 + s / s0 * mpmath.exp(-abs(m - m0) / s) - 1


@pytest.mark.parametrize(("family", "textbook"), [(GAUSSIAN, textbook_gaussian), (LAPLACE, textbook_laplace)])
@pytest.mark.parametrize("shift", [1e-7, 1e-4, 0.5])
def test_a_million_float32_weights_near_the_prior_round_up(family, textbook, shift):
    values = np.float32([0.1 + 0.03 * shift, 0.03 * (1 - shift), 0.1, 0.03])
    with mpmath.workdps(60):
        expected = 1_200_000 * textbook(*map(mpmath.mpf, values.tolist()))
    loc, scale, prior_loc, prior_scale = (np.full(1_200_000, value) for value in values)
    actual = distribution(loc, scale, family).kl(distribution(prior_loc, prior_scale, family))
    assert 0 < expected <= actual <= expected * (1 + 1e-4)


@pytest.mark.parametrize(
    "posterior",
    [
        distribution(np.nan, 1.0),
        distribution(0.0, 0.0),
        distribution(0.0, np.inf),
        distribution([0.0, 0.0], 1.0),
        Distribution({"w": np.zeros(1), "outside": np.zeros(1)}, {"w": np.ones(1)}),
    ],
)
def test_refuses_a_posterior_that_the_prior_does_not_cover(posterior):
    with pytest.raises(ValueError, match=r"finite|shape|same parameters"):
        posterior.kl(distribution(0.0, 1.0))


def test_an_array_outside_the_kl_must_be_the_priors_to_the_last_bit():
    one = np.ones(3, np.float32)
    prior = Distribution({"random": one, "fixed": one}, {"random": one})
    moved = dataclasses.replace(prior, loc={"random": 2 * one, "fixed": one})
    assert moved.kl(prior) == pytest.approx(1.5)
    nudged = dataclasses.replace(prior, loc={"random": one, "fixed": np.nextafter(one, 2 * one)})
    with pytest.raises(ValueError, match="fixed is outside the KL"):
        nudged.kl(prior)
