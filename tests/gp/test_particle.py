"""The particle's bound, on any number of classes, and the predictor that it covers."""

import dataclasses
import itertools
import json
import math
import pickle
import tracemalloc

import numpy as np
import pytest
from flax import linen
from gp_support import digit_classes
from scipy import stats
from scipy.spatial.distance import cdist

from pacbayes_jax import gp
from pacbayes_jax.bounds._realizable import log_trees
from pacbayes_jax.gp import _predictor, _tiles, _tree
from pacbayes_jax.gp._certificate import certificate_from
from pacbayes_jax.gp._kernels.gram import Gram
from pacbayes_jax.gp._marginal import smc
from pacbayes_jax.gp._marginal.gaussian import Sites, with_sites
from pacbayes_jax.gp._marginal.methods import Inference
from pacbayes_jax.gp._marginal.orthant import orthant_of
from pacbayes_jax.gp._posterior import Regression
from pacbayes_jax.gp._solving import solved

X, DIGIT = digit_classes(700)
TEN = {"classes": range(10), "particles": 100, "progress": False}
LEVEL = 0.3
LEVELS = dict.fromkeys(("delta", "gamma", "delta_mc"), LEVEL / 3) | {"num_priors": 1}


def bell(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean") / 8)


def certificates(kernel, truth, m, trials, prior_fraction):
    """The test set is the whole population, so each test error is the true error."""
    rng = np.random.default_rng(0)
    for seed in range(trials):
        rows = rng.integers(0, len(truth), m)
        gram = Gram(kernel[np.ix_(rows, rows)], kernel[rows], kernel.diagonal())
        inference = Inference("smc", "step", 1e-8, 5, seed, prior_fraction)
        solution = solved(gram.train, truth[rows], truth.max() + 1, inference)
        yield certificate_from(gram, solution, truth, inference, LEVELS)


@pytest.mark.parametrize("prior_fraction", [0, 0.4])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_bound_holds_as_often_as_it_says_for_arcs_of_a_circle(classes, prior_fraction):
    angles = (np.arange(300) + 0.5) * math.tau / 300
    kernel, truth = np.cos(angles[:, None] - angles) + classes - 2, np.arange(300) * classes // 300
    found = list(certificates(kernel, truth, 25, 100, prior_fraction))
    assert sum(each.test_error > each.bound for each in found) <= stats.binom.isf(1e-3, 100, LEVEL)
    assert np.median([each.bound for each in found]) < {2: 0.2, 3: 0.4}[classes]


@pytest.mark.parametrize("classes", [2, 3])
def test_the_bound_is_close_for_the_particle_and_false_for_the_mean(classes):
    """Points of one class are slightly anticorrelated, so the mean is wrong wherever there is no example."""
    truth = np.arange(600) % classes
    kernel = np.eye(600) - 0.9 * (truth[:, None] == truth) * classes / 600
    found = list(certificates(kernel, truth, 40, 40, 0))
    assert sum(each.test_error > each.bound for each in found) <= stats.binom.isf(1e-3, 40, LEVEL)
    assert np.median([each.bound - each.test_error for each in found]) < 0.07
    assert sum(each.mean_test_error > each.bound for each in found) >= 38


def all_trees(leaves):
    if len(leaves) == 1:
        return 1
    first, *others = leaves
    splits = (side for size in range(len(others)) for side in itertools.combinations(others, size))
    return sum(all_trees((first, *side)) * all_trees(tuple(set(others) - set(side))) for side in splits)


def test_a_tree_costs_the_logarithm_of_how_many_there_are():
    for classes in range(2, 8):
        assert log_trees(classes) == pytest.approx(math.log(all_trees(tuple(range(classes)))))


@pytest.mark.parametrize(("prior_fraction", "m", "trees"), [(0, 200, 34_459_425), (0.25, 150, 1)])
def test_every_choice_is_charged(prior_fraction, m, trees):
    levels = {"delta": 0.02, "gamma": 0.03, "delta_mc": 0.04, "num_priors": 5}
    found = gp.certify(bell, X[:200], DIGIT[:200], prior_fraction=prior_fraction, **levels, **TEN)
    assert found.bound == pytest.approx(1 - math.exp((found.log_estimate - math.log(5 * trees / 0.09)) / m))
    lower = found.log_estimate - math.log(5 / 0.04)
    rate = (math.log(m * 5 * trees / 0.02 / 0.03) - lower) / (m - 1)
    rate = (math.log(5 / 0.05) - lower) / m if prior_fraction else rate
    assert found.bound < found.posterior_bound == pytest.approx(1 - math.exp(-rate))


@pytest.mark.parametrize("likelihood", ["step", "probit"])
def test_p_and_the_errors_of_three_classes_are_scipys_and_those_of_rejection_sampling(likelihood):
    rng, m = np.random.default_rng(0), 6
    x = 2 * rng.normal(size=(m + 30, 2))
    y, kernel = np.digitize(x[:, 0], np.quantile(x[:m, 0], [0.3, 0.7])), 4 * bell(x, x)
    gram, inference = Gram(kernel[:m, :m], kernel[:m, m:], np.full(30, 4.0)), (likelihood, 1e-8, 300)
    runs = [solved(gram.train, y[:m], 3, Inference("smc", *inference, seed)) for seed in range(100)]

    noisy = kernel + np.eye(m + 30) * (4e-8 + (likelihood == "probit"))
    factor, log_p, is_right = np.linalg.cholesky(noisy), 0, np.ones(30)
    for sides in runs[0].posterior.tree:
        fits = (rng.normal(size=(200_000, m + 30)) @ factor.T) * sides[y] >= 0
        is_right *= fits[fits[:, :m].all(axis=1), m:].mean(axis=0)
        below = np.flatnonzero(signs := sides[y[:m]])
        signed = (noisy[:m, :m] * np.outer(signs, signs))[np.ix_(below, below)]
        log_p += stats.multivariate_normal(cov=signed, seed=0).logcdf(np.zeros(len(below)))
    assert np.mean([each.log_estimate for each in runs]) == pytest.approx(log_p, abs=0.02)
    smc_only = Inference("smc", *inference, 0)
    errors = [certificate_from(gram, each, y[m:], smc_only, LEVELS).test_error for each in runs]
    assert np.mean(errors) == pytest.approx(1 - is_right.mean(), abs=3 * stats.sem(errors))
    assert stats.sem(errors) < 0.01


@pytest.mark.parametrize("likelihood", ["step", "probit"])
@pytest.mark.parametrize("size", [0, 20])
def test_the_predictor_is_the_prior_given_the_particle(monkeypatch, size, likelihood):
    """A large jitter shows whether it scales with the learnt prior's variance, as it does in P."""
    monkeypatch.setattr(_tiles, "TILE", 16)
    kernel, labels, jitter, unit = bell(X[:60], X[:60]), DIGIT[:50] // 5, 0.1, float(likelihood == "probit")
    posterior = solved(kernel[:50, :50], labels, 2, Inference("smc", likelihood, jitter, 50, 0, size / 50))[0]
    [node] = posterior.nodes
    assert np.all(node.particle > 0) and np.array_equal(node.scale > 0, labels)

    noise = jitter + unit + 1 / (node.precision * node.scale**2)[:size]
    gain = np.linalg.solve(kernel[:size, :size] + np.diag(noise), kernel[:size, size:]).T
    mean, prior = gain @ (node.mean / node.scale)[:size], kernel[size:, size:] - gain @ kernel[:size, size:]
    prior += np.diag(jitter * prior.diagonal() + unit)
    gain = np.linalg.solve(prior[:-10, :-10], prior[:-10, -10:]).T
    expected = mean[-10:] + gain @ (node.particle / node.scale[size:] - mean[:-10])
    deviation = np.sqrt(np.diag(prior[-10:, -10:] - gain @ prior[:-10, -10:]))
    found = Regression(kernel[:50, :50], posterior, 0, True).at(kernel[:50, 50:], np.ones(10), np.arange(10))
    np.testing.assert_allclose(found, [expected, deviation], atol=1e-9)


@pytest.mark.parametrize("prior_fraction", [0, 0.5])
def test_predict_errs_as_often_as_the_certificate_says(prior_fraction):
    names = np.array(list("abcdefghij"))[DIGIT]
    tested = {"x_test": X[300:], "y_test": names[300:], "prior_fraction": prior_fraction}
    with pytest.warns(UserWarning, match="list of classes was read"):
        found = gp.certify(bell, X[:300], names[:300], particles=100, progress=False, **tested)
    assert "those 10 classes" in found.assumptions[0]
    wrong = found.predict(np.tile(X[300:], (20, 1)), seed=0) != np.tile(names[300:], 20)
    assert wrong.mean() == pytest.approx(found.test_error, abs=3.5 * stats.sem(wrong))
    assert np.mean(found.predict(X[300:], predictor="mean") != names[300:]) == found.mean_test_error
    assert found.mean_test_error < found.test_error < found.bound < 0.6
    assert prior_fraction or np.array_equal(found.predict(X[:300]), names[:300])
    assert np.array_equal(found.predict(X, seed=1), found.predict(X, seed=1))
    assert not np.array_equal(found.predict(X), found.predict(X))


def test_a_modules_sampled_kernel_predicts_and_caches_no_new_example(tmp_path):
    module, y = linen.Sequential([linen.Dense(64), linen.relu]), np.where(DIGIT < 5, -1, 1)
    found = gp.certify(module, X[:99], y[:99], x_test=X[99:], y_test=y[99:], cache_dir=tmp_path, particles=50)
    cached = set(tmp_path.rglob("*.npz"))
    assert np.mean(found.predict(X[99:][::-1], predictor="mean") != y[99:][::-1]) == found.mean_test_error
    assert set(tmp_path.rglob("*.npz")) == cached


def test_memory_does_not_grow_with_the_new_examples(monkeypatch):
    monkeypatch.setattr(_predictor, "_BATCH", 256)
    found, peaks = gp.certify(bell, X[:200], DIGIT[:200], **TEN), []
    found.predict(X[:1])
    for copies in (1, 12):
        new = np.tile(X, (copies, 1))
        tracemalloc.start()
        found.predict(new)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 32 * len(new) < peaks[0] + 8 * 200 * len(new) / 10  # The answers alone grow.


def test_the_tree_beats_the_digits_own_order_and_a_learnt_prior_chooses_it_alone(monkeypatch):
    kernel, by_ep = bell(X[:400], X[:400]), Inference("ep", "step", 1e-8, 1, 0)
    chosen = solved(kernel, DIGIT[:400], 10, by_ep)
    assert _tree.is_tree(chosen.posterior.tree, 10)

    others = np.r_[0:200, 400:600]
    shuffled = np.r_[DIGIT[:200], np.random.default_rng(0).permutation(DIGIT[400:600])]
    first, second = (
        solved(matrix, labels, 10, by_ep._replace(prior_fraction=0.5)).posterior
        for matrix, labels in ((kernel, DIGIT[:400]), (bell(X[others], X[others]), shuffled))
    )
    assert np.array_equal(first.tree, second.tree)
    for sides, ours, theirs in zip(first.tree, first.nodes, second.nodes, strict=True):
        size = np.count_nonzero(sides[DIGIT[:200]])
        assert np.array(ours[:3])[:, :size].tobytes() == np.array(theirs[:3])[:, :size].tobytes()

    monkeypatch.setattr(_tree, "_easiest_split", lambda *given: np.arange(len(given[2])) < len(given[2]) / 2)
    assert chosen.log_estimate > solved(kernel, DIGIT[:400], 10, by_ep).log_estimate + log_trees(10)


@pytest.mark.parametrize(
    "tree",
    [
        [[-1, 1, 1], [0, 0, 0]],
        [[-1, 1, 1], [-1, 1, 0]],
        [[-1, 1, 0], [0, -1, 1]],
        [[-1, 1, 1], [0, 1, 1]],
        [[-1, 1, 1]],
    ],
)
def test_what_leaves_a_class_undecided_is_no_tree(tree):
    assert _tree.is_tree(np.array([[-1, 1, 1], [0, -1, 1]]), 3)
    assert not _tree.is_tree(np.array(tree), 3)


@pytest.mark.parametrize("prior_fraction", [0, 0.5, 0.9])
def test_declared_classes_may_have_few_examples_or_none(prior_fraction):
    options = TEN | {"classes": range(13), "prior_fraction": prior_fraction}
    y_test = np.r_[DIGIT[30:90], 10, 11, 12]
    found = gp.certify(bell, X[:30], DIGIT[:30], x_test=X[30:93], y_test=y_test, **options)
    wrong = found.predict(np.tile(X[30:93], (60, 1)), seed=0) != np.tile(y_test, 60)
    assert wrong.mean() == pytest.approx(found.test_error, abs=3.5 * stats.sem(wrong))
    assert found.test_error < found.bound and not found.assumptions


def test_particles_keep_up_with_ep_on_a_kernel_of_low_rank_only_if_strong_sites_go_first():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 60))
    y = np.sign(x[:, 0])
    found = solved(x @ x.T, (y > 0) * 1, 2, Inference("smc", "step", 1e-8, 1000, 0))
    assert abs(found.log_estimate - found.log_approximation) < 5

    problem, [node] = orthant_of(x @ x.T, y, "step", 1e-8), found.posterior.nodes
    as_given = with_sites(problem, Sites(node.precision, node.mean), problem.new_work())
    assert smc.sample(as_given, 1000, rng, False)[0] < found.log_approximation - 100


def test_a_certificate_is_still_plain_numbers_and_refuses_what_it_cannot_predict():
    width = [8.0]

    def kernel(a, b):
        return np.exp(-cdist(a, b, "sqeuclidean") / width[0])

    found = gp.certify(kernel, X[:40], DIGIT[:40] > 4, progress=False)
    assert json.loads(json.dumps(dataclasses.asdict(found)))["bound"] == found.bound
    assert found.predict(X[:3]).dtype == bool
    for numbers_only in (
        pickle.loads(pickle.dumps(found)),
        gp.certify(bell(X[:40], X[:40]), X[:40], DIGIT[:40] > 4),
    ):
        assert numbers_only.bound == pytest.approx(found.bound)
        with pytest.raises(ValueError, match="holds only numbers"):
            numbers_only.predict(X[:3])
    for new, options, cause in (
        (X[:3, :5], {}, r"shape \(64,\) in x"),
        (X[:3] * np.nan, {}, "NaN"),
        (X[:3], {"predictor": "network"}, "particle, mean"),
    ):
        with pytest.raises(ValueError, match=cause):
            found.predict(new, **options)
    width[0] = 8.1
    with pytest.raises(ValueError, match="other values than the one that was certified"):
        found.predict(X[:3], predictor="mean")
