"""A draw is what its bound says: from the posterior, with its log-ratio, and with its choice paid for."""

import hashlib
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy import optimize, special, stats

from pacbayes_jax.bounds._draw_plans import PLANS, Choice, Plan, log_choices
from pacbayes_jax.bounds._inequalities import draw_bound, grouped_holdout_bound
from pacbayes_jax.certificates import GAUSSIAN, LAPLACE, Distribution
from pacbayes_jax.certificates._draws import Draws

FAMILIES = pytest.mark.parametrize(("family", "law"), [(GAUSSIAN, stats.norm), (LAPLACE, stats.laplace)])


def pair(family, size=3000, seed=0):
    rng = np.random.default_rng(seed)
    centre = {"b": np.float32(rng.normal(size=(size // 3, 3))), "a": np.float32(rng.normal(size=7))}
    frozen = {"frozen": np.ones(2, np.float32)}
    loc = {name: np.float32(each + 0.1 * rng.normal(size=each.shape)) for name, each in centre.items()}
    scale = {name: np.float32(rng.uniform(0.05, 0.2, each.shape)) for name, each in centre.items()}
    prior = Distribution.around(centre | frozen, {"a": 0.3, "b": 0.1}, family)
    return Distribution(loc | frozen, scale, family), prior


def some_choice(plan, seed=0):
    return Choice(
        plan, tuple(np.random.default_rng(seed).integers(plan.candidates, size=plan.blocks).tolist())
    )


@FAMILIES
@pytest.mark.parametrize("plan", [PLANS[0], PLANS[3]])
def test_a_choice_is_a_draw_from_the_posterior_with_its_log_ratio(family, law, plan):
    posterior, prior = pair(family, size=30_000)
    draws = Draws(posterior, prior)
    noise = draws.noise(some_choice(plan))
    weights = draws.weights(noise)
    assert weights["frozen"].tobytes() == prior.loc["frozen"].tobytes()

    def joined(arrays):
        return np.concatenate([np.broadcast_to(arrays[name], prior.loc[name].shape).ravel() for name in "ab"])

    loc, scale, centre, spread = (
        np.float64(joined(part)) for part in (posterior.loc, posterior.scale, prior.loc, prior.scale)
    )
    unit = (joined(weights) - loc) / scale
    assert stats.kstest(unit, law.cdf).pvalue > 1e-3
    assert len(np.unique(noise)) == len(noise)  # No two weights share their noise.
    for lag in (1, plan.blocks, plan.blocks + 1):
        assert stats.pearsonr(unit[lag:], unit[:-lag]).pvalue > 1e-3
    exact = loc + scale * noise
    expected = math.fsum(law.logpdf(exact, loc, scale) - law.logpdf(exact, centre, spread))
    assert expected <= draws.log_ratio(noise) <= expected + 1e-6


def philox_words(key, counter):
    """Philox 4 x 64 with ten rounds, from "Parallel random numbers: as easy as 1, 2, 3"."""
    words, keys, mask = [counter, 0, 0, 0], [key % 2**64, key >> 64], 2**64 - 1
    for _ in range(10):
        first, second = 0xD2E7470EE14C6C93 * words[0], 0xCA5A826395121157 * words[2]
        words = [
            second >> 64 ^ words[1] ^ keys[0],
            second & mask,
            first >> 64 ^ words[3] ^ keys[1],
            first & mask,
        ]
        keys = [(keys[0] + 0x9E3779B97F4A7C15) & mask, (keys[1] + 0xBB67AE8584CAA73B) & mask]
    return words


def test_the_noise_is_what_the_manual_describes():
    """Stored runs are verified by this stream, so it may never change."""
    loc, scale = np.float32([0.5, -1, 2, 0, 3, 1]), np.float32([1, 2, 3, 4, 5, 6])
    posterior = Distribution({"w": loc}, {"w": scale})
    digest = hashlib.sha256(loc.tobytes() + scale.tobytes()).digest()
    choice = some_choice(plan := PLANS[2])
    for place, found in enumerate(Draws(posterior, posterior).noise(choice)):
        block = place % plan.blocks
        key = hashlib.sha256(digest + f"{plan.blocks} {plan.candidates} {block}".encode()).digest()[:16]
        counter, word = divmod(choice.chosen[block] + place // plan.blocks, 4)
        bits = philox_words(int.from_bytes(key, "little"), counter + 1)[word]
        uniform = Fraction(2 * (bits >> 12) + 1, 2**53)
        assert found == pytest.approx(
            float(mpmath.sqrt(2) * mpmath.erfinv(float(2 * uniform - 1))), abs=1e-13
        )


def test_the_last_bit_of_the_posterior_changes_all_the_noise():
    posterior, prior = pair(GAUSSIAN)
    before = Draws(posterior, prior).noise(some_choice(PLANS[2]))
    for arrays in (posterior.loc, posterior.scale):
        arrays["a"][0] = np.nextafter(arrays["a"][0], np.float32(9))
        before, after = Draws(posterior, prior).noise(some_choice(PLANS[2])), before
        assert stats.pearsonr(before, after).pvalue > 1e-3


def test_all_the_choices_share_one_level():
    assert math.fsum(
        math.exp(plan.blocks * math.log(plan.candidates) - log_choices(plan)) for plan in PLANS
    ) == pytest.approx(1)
    assert log_choices(PLANS[1], 5) == pytest.approx(log_choices(PLANS[1]) + math.log(5))
    assert some_choice(PLANS[2]).is_offered
    candidates = PLANS[0].candidates
    for plan, chosen in (
        (Plan(1, 3), (0,)),
        *((PLANS[0], each) for each in ((candidates,), (-1,), (0, 0), ())),
    ):
        assert not Choice(plan, chosen).is_offered


def inverse(q, c):
    return optimize.brentq(
        lambda p: special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) - c, q, 1 - 1e-15, xtol=1e-15
    )


def test_the_bounds_follow_their_formulas():
    found = draw_bound(120, 1000, 35.0, delta=0.035, num_priors=7)
    assert 0 <= found - inverse(0.12, (35 + math.log(2 * math.sqrt(1000) * 7 / 0.035)) / 1000) < 1e-10
    assert draw_bound(120, 1000, -50.0, delta=0.035) == pytest.approx(0.12)
    found = grouped_holdout_bound(12.5, 200, delta=0.035, num_priors=3).bound
    assert 0 <= found - inverse(12.5 / 200, math.log(3 / 0.035) / 200) < 1e-10
    with pytest.raises(ValueError, match="finite"):
        draw_bound(1, 10, math.nan, delta=0.035)
