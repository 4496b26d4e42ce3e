"""Where rows come in groups, every group counts the same, in the Monte Carlo step and in training."""

import jax
import numpy as np
import pytest
from scipy import stats

from pacbayes_jax import certificates, models
from pacbayes_jax.bounds._groups import example_weights
from pacbayes_jax.certificates._network import examples_of
from pacbayes_jax.training._sampling import minibatch, weighted

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("family", [certificates.GAUSSIAN, certificates.LAPLACE])
def test_a_term_picks_a_group_and_then_a_row(family):
    # The network is always wrong on the rows marked 1: a huge group, and the last row of each group of three.
    groups = np.array(["huge"] * 500 + [f"trio {index % 9}" for index in range(27)] + list("abcdefghij"))
    y = np.r_[np.ones(500), np.zeros(18), np.ones(9), np.zeros(10)].astype(np.int32)
    order = np.random.default_rng(0).permutation(len(y))
    x = np.zeros((len(y), 1), np.float32)
    network = models.shipped("mlp", x, hidden=(), outputs=2)
    weights = {"layers/0/kernel": np.zeros((1, 2), np.float32), "layers/0/bias": np.float32([1, 0])}
    prior = certificates.Distribution.around(weights, 1e-3, family)
    terms = 40_010 if family is certificates.GAUSSIAN else 400
    found = certificates.certify(
        jax.random.key(0), network, prior, prior, x, y[order], groups=groups[order], terms=terms
    )
    assert (found.n, found.mc_terms) == (20, 40_020 if terms > 400 else 400)
    assert found.empirical_risk == pytest.approx((1 + 9 / 3) / 20, abs=0.008)
    with pytest.raises(ValueError, match="each of the 537 examples"):
        certificates.certify(jax.random.key(0), network, prior, prior, x, y, groups=groups[1:])


@pytest.mark.parametrize(
    ("groups", "balances", "expected"),
    [
        (None, True, [1, 1, 1, 1, 4]),
        ([0, 0, 0, 1, 2], False, [1, 1, 1, 3, 3]),
        ([0, 0, 0, 1, 2], True, [1, 1, 1, 3, 6]),
    ],
)
def test_minibatches_weigh_groups_and_classes_evenly(groups, balances, expected):
    y = np.int32([0, 0, 0, 0, 2])
    data = weighted(examples_of(np.arange(5), y), example_weights(y, groups and np.array(groups), balances))
    rows = jax.vmap(lambda key: minibatch(key, data, 5).x)(jax.random.split(jax.random.key(0), 4000))
    assert (
        stats.chisquare(np.bincount(rows.ravel()), np.divide(expected, sum(expected)) * 20_000).pvalue > 1e-3
    )
