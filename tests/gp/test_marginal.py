import math

import numpy as np
import pytest
from gp_support import digits, fc_kernel
from scipy import stats

from pacbayes_jax import gp
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.gp import _tiles
from pacbayes_jax.gp._marginal import ep, laplace, methods, orthant, smc
from pacbayes_jax.gp._marginal.gaussian import Sites, predict, with_sites


def ln_p(kernel, y, method, **options):
    return gp.log_marginal_likelihood(kernel, y, method=method, **options).value


def exchangeable(m):
    return (np.eye(m) + 1) / 2


@pytest.mark.parametrize("method", ["ep", "smc"])
def test_a_diagonal_kernel_gives_a_coin_for_each_label(method):
    kernel = np.diag(np.logspace(-20, 20, 150))
    assert ln_p(kernel, np.arange(150) % 2, method) == pytest.approx(-150 * math.log(2), abs=1e-6)


@pytest.mark.parametrize("m", [10, 100, 400])
def test_an_exchangeable_kernel_gives_one_in_m_plus_one(m):
    assert 0.01 < -math.log(m + 1) - ln_p(exchangeable(m), np.ones(m), "ep") < 0.05
    assert ln_p(exchangeable(m), np.ones(m), "smc") == pytest.approx(-math.log(m + 1), abs=0.1)


@pytest.mark.parametrize("likelihood", ["step", "probit"])
def test_small_problems_agree_with_scipys_multivariate_normal(likelihood):
    x, y = digits(7)
    kernel, signs = fc_kernel(x, sigma_w=3, sigma_b=0.5), 2.0 * y - 1
    covariance = (kernel + np.eye(7) * (likelihood == "probit")) * np.outer(signs, signs)
    normal = stats.multivariate_normal(cov=covariance, abseps=1e-7, releps=1e-4, seed=0)
    exact = math.log(normal.cdf(np.zeros(7)))
    assert ln_p(kernel, y, "ep", likelihood=likelihood) == pytest.approx(exact, rel=0.02)  # An approximation.
    assert ln_p(kernel, y, "smc", likelihood=likelihood, particles=20_000) == pytest.approx(exact, abs=0.01)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["ep", "laplace"])
def test_probit_estimates_and_predictions_agree_with_gpy(method):
    import GPy

    x, y = digits(140)
    flat, peer_kernel = x.reshape(140, -1), GPy.kern.RBF(64, variance=30.0, lengthscale=3.0)
    inference = GPy.inference.latent_function_inference
    peer = GPy.core.GP(
        flat[:100],
        y[:100, None] * 1.0,
        peer_kernel,
        GPy.likelihoods.Bernoulli(),
        inference_method=inference.EP(epsilon=1e-10) if method == "ep" else inference.Laplace(),
    )
    kernel = peer_kernel.K(flat)
    assert ln_p(kernel[:100, :100], y[:100], method, likelihood="probit") == pytest.approx(
        float(np.squeeze(peer.log_likelihood())), abs=2e-3
    )
    problem = orthant.orthant_of(kernel[:100, :100], orthant.signs(y[:100]), "probit", 1e-8)
    ours = with_sites(problem, methods.approximated(problem, method, False).sites, problem.new_work())
    mean, variance = predict(problem, ours, kernel[:100, 100:], np.diag(kernel)[100:])
    peer_mean, peer_variance = peer.predict_noiseless(flat[100:])
    np.testing.assert_allclose(mean, peer_mean[:, 0], atol=0.02)
    np.testing.assert_allclose(variance, peer_variance[:, 0] + 1, rtol=0.01)


@pytest.mark.parametrize(
    ("m", "sigma", "likelihood", "by_ep", "by_smc"),
    [(1000, 1, "step", -382.0, -381.4), (2000, 10, "probit", -621.98, None)],
)
def test_the_reference_values_on_mnist(real_data, m, sigma, likelihood, by_ep, by_smc):
    x, y = catalogue.load("mnist", real_data("mnist")).train
    kernel, labels = fc_kernel(x[:m] / 255, sigma_w=sigma, sigma_b=sigma), y[:m] >= 5
    assert ln_p(kernel, labels, "ep", likelihood=likelihood) == pytest.approx(by_ep, abs=0.05)
    assert by_smc is None or ln_p(kernel, labels, "smc") == pytest.approx(by_smc, abs=0.4)


@pytest.mark.parametrize(("block", "tile"), [(128, 128), (3, 128), (2, 5)])
def test_smc_is_unbiased_and_properly_weighted_even_with_three_particles_and_poor_sites(
    monkeypatch, block, tile
):
    """Short blocks and tiles make resampling cross borders. Three wrong uses show the test's power."""
    m, rng, resamplings = 8, np.random.default_rng(0), []
    systematic = smc._systematic
    monkeypatch.setattr(smc, "_BLOCK", block)
    monkeypatch.setattr(_tiles, "TILE", tile)
    monkeypatch.setattr(smc, "_systematic", lambda *args: resamplings.append(1) or systematic(*args))
    problem = orthant.orthant_of(exchangeable(m), np.ones(m), "step", 1e-12)
    sites = Sites(np.linspace(0.05, 0.3, m), np.linspace(1, -2, m))
    runs = [smc.sample(with_sites(problem, sites, problem.new_work()), 3, rng, False) for _ in range(4000)]
    logs, particles = map(np.array, zip(*runs, strict=True))
    ratios = np.exp(logs) * (m + 1)
    error = stats.sem(ratios)
    assert abs(ratios.mean() - 1) < 3.5 * error < 0.08
    assert logs.mean() + math.log(m + 1) < -6 * error
    assert ratios.reshape(-1, 4).max(axis=1).mean() > 1 + 20 * error  # The best of four runs.
    assert len(resamplings) > 500

    # Each coordinate is (t + e) / sqrt(2), and given the common t their signs are independent.
    normal = stats.norm()
    of_t = normal.expect(lambda t: normal.cdf(t) ** (m - 1) * (t * normal.cdf(t) + normal.pdf(t)))
    exact, weighted = of_t * (m + 1) / math.sqrt(2), ratios[:, None] * particles
    assert np.all(particles > 0)
    assert np.all(np.abs(weighted.mean(axis=0) - exact) < 3.5 * stats.sem(weighted))
    assert abs(particles.mean() - exact) > 6 * stats.sem(particles.mean(axis=1))  # Without its Z.


def test_only_smc_has_a_lower_limit_and_it_is_markovs():
    kernel, y = exchangeable(20), np.ones(20)
    rigorous = gp.log_marginal_likelihood(kernel, y, method="smc", delta_mc=0.05)
    assert rigorous.rigorous and rigorous.converged
    assert rigorous.lower == pytest.approx(rigorous.value - math.log(20))
    assert rigorous.value == ln_p(kernel, y, "smc") != ln_p(kernel, y, "smc", seed=1)
    estimate = gp.log_marginal_likelihood(kernel, y, method="ep")
    assert (estimate.rigorous, estimate.lower) == (False, None)


@pytest.mark.parametrize("method", ["ep", "smc"])
def test_scale_label_coding_memory_order_and_repeats_change_nothing(method):
    x, y = digits(150)
    kernel = fc_kernel(x)
    before, value = kernel.copy(), ln_p(kernel, y, method)
    assert np.array_equal(kernel, before)
    assert ln_p(kernel * 1e-24, 2 * y - 1, method) == pytest.approx(value, abs=1e-4)
    assert ln_p(np.asfortranarray(kernel), y.tolist(), method) == pytest.approx(value, abs=1e-4)
    rows = np.r_[0:150, 0:40, [7] * 30]
    assert ln_p(fc_kernel(x[rows]), y[rows], method) == pytest.approx(
        value, abs=1e-3 if method == "ep" else 0.3
    )


def test_a_kernel_of_rank_two_gives_the_angle_that_its_examples_leave_free():
    angles = np.linspace(0, 2.5, 200)
    kernel = np.cos(angles[:, None] - angles)
    assert ln_p(kernel, np.ones(200), "smc") == pytest.approx(math.log((np.pi - 2.5) / (2 * np.pi)), abs=0.3)


def test_an_unconverged_estimate_is_refused_and_an_unconverged_guide_is_reported(monkeypatch):
    monkeypatch.setattr(ep, "MOST_SWEEPS", 2)
    monkeypatch.setattr(laplace, "MOST_STEPS", 2)
    kernel, y = 100 * exchangeable(10), np.ones(10)
    for method in ("ep", "laplace"):
        with pytest.raises(RuntimeError, match="did not converge"):
            ln_p(kernel, y, method, likelihood="probit")
    with pytest.warns(RuntimeWarning, match="did not converge"):
        result = gp.log_marginal_likelihood(kernel, y, method="smc")
    assert not result.converged
    assert result.value == pytest.approx(-math.log(11), abs=0.1)


def edited(*entries):
    kernel = exchangeable(200)
    for row, column, value in entries:
        kernel[row, column] = value
    return kernel


@pytest.mark.parametrize(
    ("kernel", "options", "cause"),
    [
        (edited((150, 3, 0.6)), {}, r"asymmetric: K\[150, 3\]"),
        (edited((3, 150, 0.6)) * 1e-24, {}, "asymmetric"),
        (edited((150, 3, np.nan)), {}, "NaN or infinity, first in row 150, column 3"),
        (edited((150, 3, -0.9), (3, 150, -0.9)), {}, "not positive semidefinite"),
        (edited((150, 3, -0.9), (3, 150, -0.9)) / 100, {"likelihood": "probit"}, "not positive semidefinite"),
        (edited((9, 9, -1)), {}, "not positive semidefinite.*row 9"),
        (edited((9, 9, 0)), {"likelihood": "probit"}, "not positive semidefinite.*row 9"),
        (np.diag(np.arange(200.0)), {}, "diagonal is 0 in row 0"),
        (edited((150, 3, 1), (3, 150, 1)), {}, "Rows 3 and 150 .*opposite labels.*probit"),
        (np.eye(3), {}, "200 x 200"),
        (edited(), {"y": np.arange(200) % 10}, "more than two classes"),
        (edited(), {"y": np.arange(200) % 2 + 1}, r"the labels \[1, 2\]"),
        (edited(), {"method": "laplace"}, "probit"),
        (edited(), {"method": "mcmc"}, "smc, ep, laplace"),
        (edited(), {"likelihood": "logit"}, "step, probit"),
        (edited(), {"jitter": 0}, "jitter"),
        (edited(), {"particles": 0}, "particles"),
    ],
)
def test_bad_input_is_named(kernel, options, cause):
    with pytest.raises(ValueError, match=cause):
        gp.log_marginal_likelihood(kernel, **({"y": np.arange(200) % 2, "method": "ep"} | options))
