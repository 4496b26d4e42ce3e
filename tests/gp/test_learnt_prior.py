"""The function-space bound with a prior that is learnt on the first examples."""

import json
import math

import numpy as np
import pytest
from gp_support import running_on
from scipy import stats
from support import pacbayes, read_json

import pacbayes_jax
from pacbayes_jax import gp
from pacbayes_jax.gp import _learnt_prior, _tiles
from pacbayes_jax.gp._certificate import certificate_from, restated
from pacbayes_jax.gp._kernels.gram import Gram
from pacbayes_jax.gp._marginal import methods, orthant
from pacbayes_jax.gp._marginal.methods import Inference
from pacbayes_jax.gp._solving import solved

LEVELS = {"delta": 0.01, "gamma": 0.01, "delta_mc": 0.01, "num_priors": 1}


def kernel(a, b):
    return np.exp(-((a[:, None] - b) ** 2).sum(axis=2) / 2)


def sample(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    return x, np.where(x[:, 0] + x[:, 1] * x[:, 2] > 0, 1.0, -1.0)


def learnt(x, y, size, likelihood="step"):
    return _learnt_prior.learnt_on(orthant.orthant_of(kernel(x, x), y, likelihood, 1e-8), size, False)


def textbook_posterior(x, y, points, noise=0.0):
    """Sequential EP, as in Rasmussen and Williams's Algorithm 3.5, and its predictions at the points."""
    prior, (tau, nu) = kernel(x, x), np.zeros((2, len(y)))
    for _ in range(30):
        for i in range(len(y)):
            sigma = np.linalg.solve(np.eye(len(y)) + prior * tau, prior)
            variance = 1 / (1 / sigma[i, i] - tau[i])
            mean = variance * (sigma[i] @ nu / sigma[i, i] - nu[i])
            z = y[i] * mean / math.sqrt(variance + noise)
            ratio = stats.norm.pdf(z) / stats.norm.cdf(z)
            new_mean = mean + y[i] * variance * ratio / math.sqrt(variance + noise)
            new_variance = variance - variance**2 * ratio * (z + ratio) / (variance + noise)
            tau[i], nu[i] = 1 / new_variance - 1 / variance, new_mean / new_variance - mean / variance
    gain = np.linalg.solve(prior + np.diag(1 / tau), kernel(x, points)).T
    return gain @ (nu / tau), kernel(points, points) - gain @ kernel(x, points)


@pytest.mark.parametrize("path", ["host", pytest.param("device", marks=pytest.mark.slow)])
@pytest.mark.parametrize("likelihood", ["step", "probit"])
def test_the_prior_is_textbook_ep_and_p_is_its_orthant_probability(monkeypatch, likelihood, path):
    monkeypatch.setattr(_tiles, "TILE", 4)
    (x, y), noise = sample(27), float(likelihood == "probit")
    with running_on(path):
        _, found = learnt(x, y, 18, likelihood)
    mean, covariance = textbook_posterior(x[:18], y[:18], x[18:], noise)
    np.testing.assert_allclose(found.centre / found.scale, mean, atol=0.01)
    np.testing.assert_allclose(found.kernel[:, :], covariance, atol=0.005)

    signed = covariance * np.outer(y[18:], y[18:]) + noise * np.eye(9)
    exact = stats.multivariate_normal(-y[18:] * mean, signed, seed=0).logcdf(np.zeros(9))
    for method, leeway in (("ep", 0.03), *[("laplace", 0.3)] * (likelihood == "probit")):
        assert methods.approximated(found, method, False).log_estimate == pytest.approx(exact, abs=leeway)
    guide, inference = (
        methods.approximated(found, "smc", False),
        Inference("smc", likelihood, 1e-8, 20_000, 0),
    )
    assert methods.sampled(found, guide, inference, 0, False).log_estimate == pytest.approx(exact, abs=0.03)


def test_the_prior_is_bit_identical_whatever_the_bound_examples_are():
    (x, y), (other_x, other_y) = sample(60), sample(60, 1)
    other_x[:40], other_y[:40] = x[:40], y[:40]
    first, second = (np.array(learnt(*each, 40)[0]) for each in ((x, y), (other_x, other_y)))
    assert first.tobytes() == second.tobytes()
    other_y[0] *= -1
    assert not np.allclose(learnt(other_x, other_y, 40)[0], first)


def test_the_bound_is_the_sharper_form_on_the_other_examples():
    (x, y), (x_test, y_test) = sample(300), sample(500, 1)
    options = {"x_test": x_test, "y_test": y_test, "num_priors": 3, "progress": False}
    found, plain = (gp.certify(kernel, x, y, prior_fraction=share, **options) for share in (0.4, 0))
    assert (found.m, found.prior_size, plain.m, plain.prior_size) == (180, 120, 300, 0)
    nats = -found.log_estimate + math.log(3 / 0.01) + math.log(3 / 0.02)
    assert found.posterior_bound == pytest.approx(1 - math.exp(-nats / 180), rel=1e-9)
    # Both have learnt from every example.
    assert found.posterior_test_error == pytest.approx(plain.posterior_test_error, abs=0.01)
    assert not found.assumptions


@pytest.mark.parametrize(
    ("fraction", "message"), [(1.0, "below 1"), (1e-4, "gives the prior 0"), (0.995, "the bound two")]
)
def test_what_would_give_no_bound_is_refused(fraction, message):
    with pytest.raises(ValueError, match=message):
        gp.certify(kernel, *sample(200), prior_fraction=fraction)


@pytest.mark.slow
def test_coverage_and_a_prior_that_saw_the_bound_examples_is_caught():
    """The labels are coins and the test set is the whole population, so the true error is known."""
    levels, rng = LEVELS | {"delta": 0.05, "gamma": 0.05, "delta_mc": 0.05}, np.random.default_rng(0)
    points, failures = 3 * rng.normal(size=(400, 3)), {"honest": 0, "leaking": 0}
    whole, truth = kernel(points, points), rng.integers(0, 2, 400)
    for trial in range(60):
        rows, inference = rng.integers(0, 400, 50), Inference("smc", "step", 1e-8, 200, trial, 0.5)
        for name, used in (("honest", rows), ("leaking", np.tile(rows[25:], 2))):
            gram = Gram(whole[np.ix_(used, used)], whole[used], np.ones(400))
            found = certificate_from(
                gram, solved(gram.train, truth[used], 2, inference), truth, inference, levels
            )
            failures[name] += found.test_error > found.bound
    assert failures["honest"] <= stats.binom.isf(1e-3, 60, 0.15)
    assert failures["leaking"] >= 50


@pytest.mark.slow
def test_the_command_a_sweep_and_verify(tmp_path, capsys):
    settings = ("data.name=digits", "kernel.name=fc", "data.train_size=300", "runtime.progress=false")
    common = ["--config=gp_mnist", *(f"--config.{each}" for each in settings)]
    assert pacbayes("sweep", *common, f"--workdir={tmp_path}/sweep", "--sweep=gp.prior_fraction=0,0.5") == 0
    assert pacbayes("verify", f"--workdir={tmp_path}/sweep") == 0
    [taught] = (
        run.certificate
        for run in pacbayes_jax.load(tmp_path / "sweep").runs.values()
        if run.certificate.m == 150
    )
    nats = -taught.log_estimate + math.log(2 / 0.01) + math.log(2 / 0.02)
    assert taught.posterior_bound == pytest.approx(1 - math.exp(-nats / 150), rel=1e-9)

    assert pacbayes("gp", *common, f"--workdir={tmp_path}/run", "--config.gp.prior_fraction=0.5") == 0
    assert pacbayes("verify", f"--workdir={tmp_path}/run") == 0
    assert "learnt again, on its 150 examples alone" in " ".join(capsys.readouterr().out.split())
    result = read_json(tmp_path / "run" / "result.json")
    forged = restated(
        pacbayes_jax.load(tmp_path / "run").certificate, log_estimate=result["log_estimate"] + 12
    )
    for changes in (vars(forged), {"m": 300}, {"prior_size": 0}):
        (tmp_path / "run" / "result.json").write_text(json.dumps(result | changes))
        assert pacbayes("verify", f"--workdir={tmp_path}/run") == 1


@pytest.mark.slow
def test_the_reference_value_on_mnist(real_data):
    (x, y), _ = pacbayes_jax.data.load("mnist", real_data("mnist"))
    rows = np.argsort(np.random.RandomState(0).permutation(3000))  # The seed's shuffle then undoes this.
    found = gp.certify("fc", x[rows] / 255, y[rows] >= 5, depth=1, prior_fraction=2 / 3, progress=False)
    assert found.log_approximation == pytest.approx(-212.3, abs=0.2)
    assert found.posterior_bound == pytest.approx(0.20, abs=0.005)
