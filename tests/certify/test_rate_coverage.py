"""Each kind of statement covers a known risk, and each shortcut that it avoids does not."""

import numpy as np
import pytest
from certify_support import as_given, sample, true_rates
from scipy import special, stats

from pacbayes_jax import certify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TRIALS, DELTA = 150, 0.2
ALLOWED = stats.binom.isf(1e-3, TRIALS, DELTA)


def failures(trial):
    return sum(map(trial, range(TRIALS)))


def is_false(bound, limits, truth):
    return bound < truth["error"] or any(truth[name] < limits[name] for name in truth if name != "error")


@pytest.mark.parametrize(
    "asked",
    [{"threshold": 0.5}]
    + [{"at_least": {name: 0.8}} for name in ("sensitivity", "specificity")]
    + [{"at_least": {"precision": 0.6}}, {"at_least": {"npv": 0.8}}],
    ids=str,
)
def test_all_the_rates_hold_together_overall_and_in_each_subgroup(asked):
    def trial(seed):
        scores, y = sample(seed, 600)
        found = certify(as_given, scores, y, by=np.arange(600) % 2, confidence=1 - DELTA, **asked)
        truth = true_rates(found.threshold)
        assert all(found.limits[name] >= level for name, level in asked.get("at_least", {}).items())
        stated = [(found.bound, found.limits), *((each["error"], each) for each in found.subgroups.values())]
        return any(is_false(*each, truth) for each in stated)

    assert failures(trial) <= ALLOWED


def test_a_threshold_that_is_picked_without_paying_fails():
    """Scores that know nothing have a precision of 0.3 at every threshold."""

    def scores_and_labels(seed):
        return np.random.default_rng([seed, 1]).random(600), sample(seed, 600)[1]

    def unpaid(seed):
        scores, y = scores_and_labels(seed)
        right = np.cumsum(y[np.argsort(-scores)])
        return np.nanmax(stats.beta.ppf(DELTA, right, np.arange(1, 601) - right + 1)) > 0.301

    def paid(seed):
        try:
            return bool(
                certify(as_given, *scores_and_labels(seed), confidence=0.8, at_least={"precision": 0.301})
            )
        except ValueError as error:
            assert "too few" in str(error) or "No threshold" in str(error)
            return False

    assert failures(paid) <= ALLOWED < failures(unpaid)


def test_rates_hold_for_groups_and_fail_when_their_rows_are_counted():
    def trial(seed, is_grouped):
        scores, y = sample(seed, 150)
        groups = np.repeat(np.arange(150), 12)
        options = {"groups": groups} if is_grouped else {"independent": True}
        found = certify(
            as_given, scores[groups], y[groups], confidence=0.8, at_least={"sensitivity": 0.7}, **options
        )
        return is_false(found.bound, found.limits, true_rates(found.threshold))

    assert failures(lambda seed: trial(seed, True)) <= ALLOWED < failures(lambda seed: trial(seed, False))


def test_with_groups_a_rate_is_for_a_random_row_and_not_a_mean_of_the_groups_rates():
    """One group in ten is all positive and missed. Each other has one positive row in ten, which is found."""
    is_bad = np.repeat(np.arange(2000) % 10 == 0, 10)
    y = is_bad | (np.arange(20_000) % 10 == 0)
    found = certify(as_given, y & ~is_bad, y, groups=np.arange(20_000) // 10)
    assert 0.4 < found.limits["sensitivity"] < 0.09 / 0.19


def test_the_error_among_the_answered_holds():
    def trial(seed):
        scores, y = sample(seed, 800)
        found = certify(as_given, scores, y, confidence=1 - DELTA, at_least={"accuracy": 0.9})
        edge = special.logit(found.threshold)
        wrong, right = stats.norm.sf(edge + 1), stats.norm.sf(edge - 1)
        assert found.bound <= 0.1
        return wrong / (wrong + right) > found.bound or wrong + right < found.limits["answered"]

    assert failures(trial) <= ALLOWED


def test_a_regressions_interval_and_error_hold_where_the_plain_quantile_does_not():
    clipped = 2 * (stats.norm.pdf(0) - stats.norm.pdf(2)) + 4 * stats.norm.sf(2)
    options = {"task": "regression", "max_error": 2, "confidence": 1 - DELTA, "at_least": {"coverage": 0.9}}

    def trial(seed):
        x, noise = np.random.default_rng(seed).normal(size=(2, 200))
        found = certify(as_given, x, x + noise, **options)
        assert found.threshold < 2.4
        return found.bound < clipped or 1 - 2 * stats.norm.sf(found.threshold) < found.limits["coverage"]

    def plain(seed):
        return np.quantile(np.abs(np.random.default_rng(seed).normal(size=200)), 0.9) < stats.norm.isf(0.05)

    assert failures(trial) <= ALLOWED < failures(plain)
