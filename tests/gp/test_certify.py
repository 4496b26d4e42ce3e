import importlib.util
import math
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from gp_support import digits, fc_kernel
from scipy import stats
from sklearn.metrics.pairwise import rbf_kernel

from pacbayes_jax import gp
from pacbayes_jax.data import _catalogue as catalogue

IMAGES, Y = digits(120)
X = IMAGES.reshape(120, -1)


class LinenClassifier(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.relu(linen.BatchNorm(use_running_average=not train)(linen.Dense(512)(x)))
        return linen.Dense(1)(linen.Dropout(0.5, deterministic=not train)(x))[:, 0]


class NnxClassifier(nnx.Module):
    def __init__(self, rngs):
        self.hidden, self.out = nnx.Linear(64, 512, rngs=rngs), nnx.Linear(512, 10, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(512, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.out(self.dropout(nnx.relu(self.norm(self.hidden(x)))))


class Centring(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.relu(linen.Dense(64)(x - x.mean(axis=0)))


def test_every_confidence_term_is_charged():
    levels = {"delta": 0.02, "gamma": 0.03, "delta_mc": 0.04}
    result = gp.certify("fc", IMAGES, Y, depth=1, num_priors=5, seed=3, **levels)
    log_z = gp.log_marginal_likelihood(fc_kernel(X), Y, method="smc", seed=3).value
    nats = -log_z + math.log(5 / 0.04) + math.log(120) + math.log(5 / 0.02) + math.log(1 / 0.03)
    assert result.rigorous
    assert result.posterior_bound == pytest.approx(1 - math.exp(-nats / 119), abs=1e-6)
    assert result.bound == pytest.approx(1 - math.exp((log_z - math.log(5 / 0.09)) / 120), abs=1e-6)


def test_a_kernel_fn_a_numpy_function_and_a_matrix_give_their_kernels_bound():
    stax = gp.load_stax()
    kernel_fn = stax.serial(stax.Dense(1, 1.0, 1.0), stax.Relu(), stax.Dense(1, 1.0, 1.0))[2]
    assert gp.certify(kernel_fn, X, Y).bound == pytest.approx(gp.certify(fc_kernel(X), X, Y).bound, abs=1e-6)
    assert gp.certify(rbf_kernel, X, Y).bound == pytest.approx(
        gp.certify(rbf_kernel(X), X, Y).bound, abs=1e-6
    )


@pytest.mark.parametrize(
    "build", [LinenClassifier, lambda: NnxClassifier(nnx.Rngs(0)), lambda: NnxClassifier]
)
def test_a_modules_kernel_is_that_of_its_last_hidden_layer(build):
    result = gp.certify(build(), X, Y, sigma_b=0.0, draws=32)
    assert result.bound == pytest.approx(gp.certify(fc_kernel(X, sigma_b=0), X, Y).bound, abs=0.005)
    assert 0 < result.sampling_error < 0.05


def test_no_weight_or_statistic_that_a_module_arrives_with_is_read_or_changed():
    trained = NnxClassifier(nnx.Rngs(1))
    nnx.update(trained, jax.tree.map(lambda array: array + 3, nnx.state(trained, (nnx.Param, nnx.BatchStat))))
    before = np.array(trained.hidden.kernel[...])
    assert gp.certify(trained, X, Y).bound == gp.certify(NnxClassifier(nnx.Rngs(0)), X, Y).bound
    assert np.array_equal(trained.hidden.kernel[...], before)
    assert type(trained.out) is nnx.Linear
    assert not trained.dropout.deterministic


@pytest.mark.parametrize("likelihood", ["step", "probit"])
def test_the_test_error_is_that_of_exact_posterior_draws(likelihood):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(66, 2))
    y, kernel = x[:, 0] > 0, 4 * rbf_kernel(x, gamma=0.2)
    noise = 1e-8 * np.diag(kernel) + (likelihood == "probit")
    draws = rng.normal(size=(200_000, 66)) @ np.linalg.cholesky(kernel + np.diag(noise)).T
    is_right = (draws > 0) == y
    exact = 1 - is_right[is_right[:, :6].all(axis=1), 6:].mean()
    result = gp.certify(
        lambda a, b: 4 * rbf_kernel(a, b, gamma=0.2),
        x[:6],
        y[:6],
        x_test=x[6:],
        y_test=y[6:],
        likelihood=likelihood,
    )
    assert result.posterior_test_error == pytest.approx(exact, abs=0.01)


def test_the_bound_holds_as_often_as_it_says_where_the_true_error_is_known():
    """Half-planes on a circle: the posterior is uniform on an arc, and the error is an angle."""
    rng, failures, trials, slack = np.random.default_rng(0), 0, 100, []
    for seed in range(trials):
        angles = rng.uniform(-np.pi, np.pi, 40)
        folded = (angles + np.pi / 2) % np.pi - np.pi / 2
        error = abs(rng.uniform(folded.max() - np.pi / 2, folded.min() + np.pi / 2)) / np.pi
        kernel, levels = np.cos(angles[:, None] - angles), {"delta": 0.05, "gamma": 0.05, "delta_mc": 0.05}
        result = gp.certify(
            kernel, angles, np.cos(angles) > 0, seed=seed, particles=30, progress=False, **levels
        )
        failures += result.posterior_bound < error
        slack.append(math.log((np.pi - np.ptp(folded)) / (2 * np.pi)) - result.log_marginal)
    assert failures <= stats.binom.ppf(0.999, trials, 0.15)
    assert np.mean(np.array(slack) < 0) <= 0.05  # The lower limit is one,
    assert np.median(slack) < math.log(20) + 1  # and is close.


def test_the_papers_cnn_gives_the_reference_values(real_data):
    x, y = catalogue.load("mnist", real_data("mnist")).train
    result = gp.certify("cnn", x[:1000] / 255, y[:1000] >= 5)
    assert result.log_approximation == pytest.approx(-301.5, abs=0.05)
    assert result.log_estimate == pytest.approx(-300.9, abs=0.4)


def test_contradictory_rows_are_named_and_probit_accepts_them():
    x, y = np.vstack([X, X[[17]]]), np.append(Y, not Y[17])
    with pytest.raises(ValueError, match=r"Rows 17 and 120 .* identical inputs with opposite labels.*probit"):
        gp.certify(rbf_kernel, x, y)
    assert gp.certify(rbf_kernel, x, y, likelihood="probit").bound < 0.6


@pytest.mark.parametrize(
    ("kernel", "options", "cause"),
    [
        (lambda a, b: a @ b.T + a[:, [20]], {}, "asymmetric"),
        (lambda a, b: 1 - jnp.abs(a[:, None] - b).sum(axis=2), {}, "not positive semidefinite"),
        (lambda a, b: jnp.log(a @ b.T - 9), {}, "NaN"),
        (lambda a, b: rbf_kernel(a, b, gamma=1 / (64 * a.var())), {}, "depend on the data"),
        (lambda a, b: (a * b).sum(axis=1), {}, "one number for each pair"),
        (lambda a: a, {}, "kernel function failed"),
        (Centring(), {}, "depend on the data"),
        (linen.Sequential([lambda x: x @ np.ones((3, 3)), linen.Dense(2)]), {}, "Cannot run"),
        (Centring(), {"draws": 1}, "too few .* full rank.* at least 2"),
        ("cnn", {}, "needs images"),
        ("cnn", {"x": IMAGES}, "at least 9 x 9"),
        ("alexnet", {}, "vgg16"),
        (None, {}, "Cannot use a NoneType"),
        ("fc", {"y": X[:, 20]}, "fractions or missing"),
        ("fc", {"y": np.full(120, 7)}, "only one class"),
        ("fc", {"y": np.arange(120) % 3, "classes": [0, 1]}, "y holds 2, which is none of the classes"),
        ("fc", {"classes": [0, 1, 1]}, "different labels"),
        ("fc", {"kind": "ntk", "draws": 4}, "have an NTK"),
        (rbf_kernel, {"kind": "ntk"}, "have an NTK"),
        ("fc", {"kind": "tangent"}, "nngp, ntk"),
        ("histograms", {}, "needs images"),
        ("colour_histograms", {"x": IMAGES}, "3 channels"),
        ("fc", {"y": Y[:5]}, "one example for each"),
        ("fc", {"x": np.where(np.arange(120)[:, None] == 4, np.nan, X)}, "NaN or infinity, first in row 4"),
        ("fc", {"x_test": X}, "both"),
        ("fc", {"delta": 0.99}, "no confidence"),
        ("fc", {"num_priors": 0}, "num_priors"),
        ("fc", {"x": np.arange(1e6), "y": np.ones(10**6), "likelihood": "probit"}, "GB of memory"),
    ],
)
def test_bad_input_is_named(kernel, options, cause):
    with pytest.raises(ValueError, match=cause):
        gp.certify(kernel, **({"x": X, "y": Y} | options))


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "neural_tangents.stax", None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    for name in ("fc", "vgg16"):
        with pytest.raises(ValueError, match=r"pip install '\.\[gp\]'"):
            gp.certify(name, IMAGES, Y)
