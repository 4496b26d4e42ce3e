import math

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pacbayes_jax.bounds._realizable import function_space_bound, realizable_bound

LEVELS = {"delta": 0.01, "gamma": 0.01, "delta_mc": 0.01}


def exact(log_marginal, m, delta, gamma):
    with mpmath.workdps(50):
        return -mpmath.expm1((log_marginal - mpmath.log(mpmath.mpf(m) / delta / gamma)) / (m - 1))


@given(st.floats(-1e5, 0), st.integers(2, 10**7), st.floats(1e-12, 1), st.floats(1e-12, 1))
def test_the_theorem_is_rounded_up_and_barely(log_marginal, m, delta, gamma):
    ours, true = (
        realizable_bound(log_marginal, m, delta=delta, gamma=gamma),
        exact(log_marginal, m, delta, gamma),
    )
    assert true <= ours <= min(1, true * (1 + 1e-12))


def test_a_rigorous_bound_pays_for_the_estimate_and_a_choice_divides_both_deltas():
    alone = function_space_bound(-1412.7, 10_000, rigorous=True, num_priors=1, **LEVELS)
    assert alone.bound == pytest.approx(0.134, abs=5e-4)
    chosen = function_space_bound(-50.0, 200, rigorous=True, num_priors=7, **LEVELS)
    assert chosen.log_marginal == pytest.approx(-50 - math.log(700))
    assert chosen.bound == pytest.approx(float(exact(-50 - math.log(700), 200, 0.01 / 7, 0.01)))
    assert function_space_bound(-50.0, 200, rigorous=False, num_priors=7, **LEVELS).log_marginal == -50


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((5.0, 100, 0.01, 0.01), "at most 0"),
        ((math.nan, 100, 0.01, 0.01), "at most 0"),
        ((-5.0, 1, 0.01, 0.01), "from 2 up"),
        ((-5.0, 100, 0.0, 0.01), "delta"),
        ((-5.0, 100, 0.01, 1.5), "gamma"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        realizable_bound(*arguments[:2], delta=arguments[2], gamma=arguments[3])
