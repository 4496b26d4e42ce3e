import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import reference_draw, reference_logits

from pacbayes_jax._nets import estimates, monte_carlo
from pacbayes_jax._nets.families import FAMILIES, GAUSSIAN, LAPLACE
from pacbayes_jax._nets.keys import Stream, stream_key
from pacbayes_jax._nets.network import Examples, build_network
from pacbayes_jax.bounds._divergence import Distribution

KEY = stream_key(0, Stream.CERTIFICATE)
SHAPES = {"mlp": (3,), "cnn": (8, 6, 1)}


def noisy_network(name):
    network, rng = build_network(name, SHAPES[name], (4,), 3), np.random.default_rng(1)
    loc = {name: np.float32(rng.normal(0, 0.3, w.shape)) for name, w in network.init(KEY).items()}
    return network, Distribution(
        loc, {name: np.float32(rng.uniform(0.05, 0.5, w.shape)) for name, w in loc.items()}
    )


def threshold_network(bias_scale):
    """Predicts class 1 where x + noise > 0, and the noise is one bias's."""
    loc = {"layers/0/kernel": jnp.array([[0.0, 1.0]]), "layers/0/bias": jnp.zeros(2)}
    scale = {"layers/0/kernel": jnp.full((1, 2), 1e-9), "layers/0/bias": jnp.array([1e-9, bias_scale])}
    return build_network("mlp", (1,), (), 2), Distribution(loc, scale)


def positives_at(x):
    return Examples(jnp.float32(x)[:, None], jnp.ones(len(x), jnp.int32))


@pytest.mark.parametrize("name", SHAPES)
def test_per_example_sampling_matches_plain_weight_draws(name):
    network, posterior = noisy_network(name)
    # On a flat image every position sees the same filter response, which independent noise would not give.
    example, draws, rng = np.full((1, *SHAPES[name]), 2, np.float32), 3000, np.random.default_rng(2)
    ours = np.asarray(monte_carlo.per_example_logits(KEY, network, posterior, example.repeat(draws, axis=0)))
    plain = np.vstack(
        [reference_logits(reference_draw(rng, "gaussian", *posterior), example) for _ in range(draws)]
    )
    for direction in [*np.eye(3), np.array([1, -1, 0]), np.array([1, 1, -2])]:
        assert stats.ks_2samp(ours @ direction, plain @ direction).pvalue > 1e-3
    assert abs(np.corrcoef(ours[1:, 0], ours[:-1, 0])[0, 1]) < 4 / np.sqrt(draws)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(("noise", "terms"), [("gaussian", 6000), ("laplace", 600)])
def test_a_tally_estimates_the_error_of_plain_weight_draws(name, noise, terms):
    network, posterior = noisy_network(name)
    posterior = Distribution(posterior.loc, {name: scale / 4 for name, scale in posterior.scale.items()})
    rng = np.random.default_rng(3)
    x = np.float32(rng.normal(size=(20, *SHAPES[name])))
    y = reference_logits(posterior.loc, x).argmax(axis=1)
    plain = [
        np.mean(reference_logits(reference_draw(rng, noise, *posterior), x).argmax(1) != y)
        for _ in range(1000)
    ]
    tally = monte_carlo.tally_errors(
        KEY, network, FAMILIES[noise], posterior, Examples(x, np.int32(y)), terms
    )
    assert 0.05 < np.mean(plain) < 0.6
    assert abs(tally.mean - np.mean(plain)) < 4 * np.sqrt(tally.variance / tally.terms + np.var(plain) / 1000)


@pytest.mark.parametrize("n", [1, 7, 1024, 1500])
def test_every_example_counts_equally_and_padding_not_at_all(n):
    wrong = np.arange(n) < (n + 2) // 3
    tally = monte_carlo.tally_errors(KEY, *_sure(positives_at(np.where(wrong, -1, 1))), 2500)
    passes = -(-2500 // n)
    assert (tally.terms, tally.term_size, tally.errors) == (passes * n, 1, passes * wrong.sum())


def _sure(data):
    network, posterior = threshold_network(1e-9)
    return network, GAUSSIAN, posterior, data


@pytest.mark.parametrize(("family", "terms"), [(GAUSSIAN, 8192), (LAPLACE, 128)])
def test_terms_are_independent(family, terms):
    """On equal examples a draw shared between terms would inflate the variance beyond the binomial's."""
    network, posterior = threshold_network(1.0)
    data = positives_at(np.zeros(4))
    tallies = [
        monte_carlo.tally_errors(key, network, family, posterior, data, terms)
        for key in jax.random.split(KEY, 150)
    ]
    statistic = sum((tally.mean - 0.5) ** 2 / (0.25 / tally.terms) for tally in tallies)
    assert stats.chi2.ppf(1e-4, 150) < statistic < stats.chi2.isf(1e-4, 150)


def test_a_batch_is_sampled_with_replacement_and_is_one_term():
    network, posterior = threshold_network(1e-9)
    tally = monte_carlo.tally_errors(KEY, network, LAPLACE, posterior, positives_at([-1, 1, 1, 1]), 2001)
    assert tally.terms == 2001
    assert tally.mean == pytest.approx(0.25, abs=0.004)
    assert tally.variance == pytest.approx(0.25 * 0.75 / tally.term_size, rel=0.15)


def test_indices_are_uniform_where_a_plain_remainder_is_not():
    n = 3 * 2**29  # A remainder of 32 bits would put 3/8 of the draws in each of the first two thirds.
    thirds = np.asarray(monte_carlo.uniform_indices(KEY, n, 30_000)) // 2**29
    assert stats.chisquare(np.bincount(thirds, minlength=3)).pvalue > 1e-3


def test_ties_and_nans_are_mistakes():
    logits = [[2, 1, 0], [1, 1, 0], [np.nan, 0, 0], [2, np.nan, 0], [np.inf, np.inf, 0], [0, 1, 0], [2, 1, 1]]
    mistakes = monte_carlo.misclassified(jnp.array(logits), jnp.zeros(7, jnp.int32))
    assert mistakes.tolist() == [False, True, True, True, True, True, False]


@pytest.mark.parametrize("name", SHAPES)
def test_errors_are_counted_at_full_precision_without_float64(name):
    network, posterior = noisy_network(name)
    data = Examples(np.zeros((5, *SHAPES[name]), np.uint8), np.zeros(5, np.int32))
    with jax.default_matmul_precision("bfloat16"):
        programs = [
            monte_carlo._example_terms.lower(KEY, network, posterior, data, 0),
            monte_carlo._batch_terms.lower(KEY, network, LAPLACE, posterior, data),
            monte_carlo._block_logits.lower(network, posterior.loc, data, 0),
        ]
    for text in (program.as_text() for program in programs):
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
        assert len(products) >= len(network.layers)
        assert all(product.count("HIGHEST") == 2 for product in products)
        assert "f64" not in text


def test_the_three_predictors_have_their_own_errors():
    network, posterior = threshold_network(1.0)
    data = positives_at([1.0, 1.0, 1.0, -1.0])
    expected = (3 * stats.norm.cdf(-1) + stats.norm.cdf(1)) / 4
    assert estimates.stochastic_error(KEY, network, GAUSSIAN, posterior, data, 50_000) == pytest.approx(
        expected, abs=0.007
    )
    assert estimates.plain_error(network, posterior.loc, data) == 0.25
    assert estimates.ensemble_error(KEY, network, GAUSSIAN, posterior, data) == 0.25
