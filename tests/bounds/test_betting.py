"""The betting limit, against its definition in exact arithmetic and against known means."""

import mpmath
import numpy as np
import pytest

from pacbayes_jax import bounds


def wealth(losses, mean):
    """The usual form: bets b in [0, 1 / (1 - m)], each multiplying by 1 + b (m - loss)."""
    mean = mpmath.mpf(mean)
    bets = [mpmath.mpf(2) ** -k / (1 - mean) for k in range(20) if 4**k <= len(losses)]
    return sum(mpmath.fprod(1 + b * (mean - mpmath.mpf(each)) for each in losses) for b in bets) / len(bets)


@pytest.mark.parametrize("n", [1, 5, 64, 300])
@pytest.mark.parametrize("shape", [(1, 9), (0.1, 0.3), (50, 50)])
def test_the_limit_is_where_the_wealth_reaches_one_over_delta(n, shape):
    losses = np.random.default_rng(n).beta(*shape, n)
    limit = bounds.betting_limit(losses, delta=0.05)
    with mpmath.workdps(40):
        assert limit == 1 or wealth(losses, limit) >= 20
        assert wealth(losses, limit * (1 - 1e-5)) < 20
    assert bounds.betting_limit(losses[::-1], delta=0.05) == pytest.approx(limit, rel=1e-9)


def test_it_covers_a_skewed_mean_where_the_normal_limit_does_not():
    draws = np.random.default_rng(0).beta(0.02, 1, (400, 40))
    mean = 0.02 / 1.02
    assert np.mean([bounds.betting_limit(each, delta=0.1) < mean for each in draws]) <= 0.1
    assert np.mean(draws.mean(1) + 1.29 * draws.std(1) / 40**0.5 < mean) > 0.2


def test_it_beats_the_kl_limit_where_losses_vary_little():
    losses = np.random.default_rng(0).normal(0.3, 0.02, 1000)
    by_kl = bounds.kl_inverse(losses.mean(), np.log(20) / 1000)
    assert bounds.betting_limit(losses, delta=0.05) - losses.mean() < (by_kl - losses.mean()) / 5


def test_edges_and_bad_input():
    assert bounds.betting_limit([1.0] * 9, delta=0.1) == bounds.betting_limit([], delta=0.1) == 1
    assert 0 < bounds.betting_limit([0.0] * 1000, delta=0.1) < 0.005
    for losses, delta in (([1.1], 0.1), ([np.nan], 0.1), ([0.5], 0)):
        with pytest.raises(ValueError):
            bounds.betting_limit(losses, delta=delta)
