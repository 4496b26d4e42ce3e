"""The fixed network's bounds cover risks that are known exactly, and the wrong bounds beside them do not."""

import numpy as np
import pytest
from scipy import stats

import pacbayes_jax
from pacbayes_jax.bounds import holdout_bound, kl_inverse
from pacbayes_jax.bounds._draw_plans import Plan
from pacbayes_jax.certificates import _search

pytestmark = pytest.mark.slow

DELTA = 0.035
# Independent draws from a finite population repeat.
LINEAR = {"hidden": (), "progress": False, "mc_terms": 2000, "independent": True}


def are_covered(gaps):
    """False if there are more violations than a failure probability of DELTA can explain."""
    return stats.binom.sf(np.sum(np.array(gaps) < 0) - 1, len(gaps), DELTA) > 0.01


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_a_chosen_draw_is_covered_only_if_the_choice_is_paid_for(noise, monkeypatch):
    """Every network errs on half of all coin flips. The search finds draws that fit the sample's."""
    # Left to itself, the search would see that fitting noise does not pay, and would make few choices.
    monkeypatch.setattr(_search, "_LADDER", (Plan(blocks=4, candidates=2**14),))
    paid, unpaid = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x, y = np.float32(rng.normal(size=(100, 60))), rng.integers(2, size=100)
        settings = {"prior_fraction": 0.0, "prior_scale": 1.0, "steps": 0, "init_gain": 0.0}
        network = pacbayes_jax.fit("mlp", x, y, seed=seed, noise=noise, **settings, **LINEAR).network
        assert network.method == "draw"
        paid.append(network.bound - 0.5)
        nats = network.log_ratio + np.log(2 * np.sqrt(100) / DELTA)
        unpaid.append(kl_inverse(network.errors / 100, max(nats, 0) / 100) - 0.5)
    assert are_covered(paid) and max(paid) < 0.3  # A vacuous bound would cover too.
    assert not are_covered(unpaid)


def population(seed):
    """Returns 3,000 patients with up to 40 nearly equal rows each. The sick have more rows, and are 15%."""
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(3000, 3))
    is_sick = traits[:, 0] + 0.7 * rng.normal(size=3000) > 1.25
    sizes = rng.integers(10, np.where(is_sick, 41, 21))
    patients = np.repeat(np.arange(3000), sizes)
    x = np.float32(traits[patients] + 0.05 * rng.normal(size=(len(patients), 3)))
    return x, np.int32(is_sick[patients]), patients


def test_groups_are_covered_only_if_they_are_what_is_counted():
    x, y, patients = population(0)
    rows_of, sizes = np.split(np.arange(len(y)), np.cumsum(np.bincount(patients))[:-1]), np.bincount(patients)
    is_sick = np.bincount(patients, y) > 0
    gaps = {name: [] for name in ("network", "stochastic", "classes", "rows as groups")}
    for seed in range(12):
        sampled = [rows_of[each] for each in np.random.default_rng([1, seed]).integers(3000, size=240)]
        rows, groups = np.concatenate(sampled), np.repeat(np.arange(240), list(map(len, sampled)))
        settings = {"prior_steps": 100, "steps": 0, "per_class": True, "class_weight": "balanced"}
        fitted = pacbayes_jax.fit("mlp", x[rows], y[rows], groups=groups, seed=seed, **settings, **LINEAR)
        network, (loc, scale) = fitted.network, (fitted.posterior.loc, fitted.posterior.scale)
        assert (network.n, fitted.certificate.n) == (120, 120)

        signs, (kernel, bias) = 2 * y - 1, (f"layers/0/{name}" for name in ("kernel", "bias"))
        margins = signs * np.diff(x @ loc[kernel] + loc[bias]).ravel()
        deviations = np.sqrt((x**2 @ scale[kernel] ** 2 + scale[bias] ** 2).sum(axis=1))
        risks = np.bincount(patients, margins <= 0) / sizes  # With no steps, the posterior is the prior.
        chances = np.bincount(patients, stats.norm.cdf(-margins / deviations)) / sizes
        gaps["network"].append(network.bound - risks.mean())
        gaps["stochastic"].append(fitted.certificate.bound - chances.mean())
        gaps["classes"].append(min(network.per_class[k].bound - risks[is_sick == k].mean() for k in (0, 1)))
        by_rows = holdout_bound(round(network.errors / 120 * len(rows) / 2), len(rows) // 2, delta=DELTA)
        gaps["rows as groups"].append(by_rows.bound - risks.mean())
    assert {name: are_covered(each) for name, each in gaps.items()} == dict.fromkeys(gaps, True) | {
        "rows as groups": False
    }
    assert np.median(gaps["network"]) < 0.15  # A vacuous bound would cover too.


@pytest.mark.parametrize("method", ["holdout", "draw"])
def test_classes_are_covered_together_only_on_their_own_counts(method):
    rng = np.random.default_rng(0)
    y = rng.choice(6, 30_000, p=[0.7, *[0.06] * 5])
    x = np.float32(2 * np.eye(6)[y] + rng.normal(size=(len(y), 6)))
    own, borrowed, widths = [], [], []
    for seed in range(10):
        rows = np.random.default_rng([2, seed]).integers(len(y), size=1200)
        settings = {"prior_steps": 100, "steps": 0, "per_class": True, "network_method": method}
        network = pacbayes_jax.fit("mlp", x[rows], y[rows], seed=seed, **settings, **LINEAR).network
        risks = np.bincount(y, network.predict(x) != y) / np.bincount(y)
        classes = [network.per_class[label] for label in range(6)]
        assert sum(each.n for each in classes) == network.n == 600
        own.append(min(each.bound - risk for each, risk in zip(classes, risks, strict=True)))
        widths.append(classes[0].bound - risks[0])
        # The wrong bound gives each class the n of the whole sample.
        limits = [kl_inverse(each.errors / each.n, np.log(7 / DELTA) / 600) for each in classes]
        borrowed.append(min(limits - risks))
    assert are_covered(own)
    assert not are_covered(borrowed)
    assert np.median(widths) < 0.15
