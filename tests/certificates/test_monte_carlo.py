import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import reference_draw, reference_logits

from pacbayes_jax._base import compiling
from pacbayes_jax._methods.pac_bayes import measuring
from pacbayes_jax._methods.pac_bayes.method import PacBayes
from pacbayes_jax._methods.pac_bayes.protocol import Stream, stream_key
from pacbayes_jax._methods.pac_bayes.settings import Model
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax._methods.source import Source
from pacbayes_jax.certificates import (
    GAUSSIAN,
    LAPLACE,
    Distribution,
    _monte_carlo,
    _network,
    estimate_risk,
    zero_one,
)
from pacbayes_jax.certificates._distributions import FAMILIES
from pacbayes_jax.certificates._network import Examples
from pacbayes_jax.certificates._per_example import per_example_outputs
from pacbayes_jax.data._dataset import Dataset, Labelled
from pacbayes_jax.models import _shipped, shipped

KEY = stream_key(0, Stream.CERTIFICATE)
SHAPES = {"mlp": (3,), "cnn": (8, 6, 1)}
MODELS = ["mlp", pytest.param("cnn", marks=pytest.mark.slow)]


def noisy_network(name):
    network = shipped(name, np.zeros((1, *SHAPES[name])), hidden=(4,), outputs=3)
    rng, shapes = np.random.default_rng(1), jax.eval_shape(network.init, KEY)
    loc = {name: np.float32(rng.normal(0, 0.3, w.shape)) for name, w in shapes.items()}
    return network, Distribution(
        loc, {name: np.float32(rng.uniform(0.05, 0.5, w.shape)) for name, w in loc.items()}
    )


def threshold_network(bias_scale, family=GAUSSIAN):
    """Predicts class 1 where x + noise > 0, and the noise is one bias's."""
    loc = {"layers/0/kernel": jnp.array([[0.0, 1.0]]), "layers/0/bias": jnp.zeros(2)}
    scale = {"layers/0/kernel": jnp.full((1, 2), 1e-9), "layers/0/bias": jnp.array([1e-9, bias_scale])}
    return shipped("mlp", np.zeros((1, 1)), hidden=(), outputs=2), Distribution(loc, scale, family)


def positives_at(x):
    return Examples(jnp.float32(x)[:, None], jnp.ones(len(x), jnp.int32))


@pytest.mark.parametrize("name", MODELS)
def test_per_example_sampling_matches_plain_weight_draws(name):
    network, posterior = noisy_network(name)
    # On a flat image every position sees the same filter response, which independent noise would not give.
    example, draws, rng = np.full((1, *SHAPES[name]), 2, np.float32), 3000, np.random.default_rng(2)
    sampled = jax.jit(per_example_outputs, static_argnames="network")
    ours = np.asarray(sampled(KEY, network, posterior, example.repeat(draws, axis=0)))
    plain = np.vstack(
        [
            reference_logits(reference_draw(rng, "gaussian", posterior.loc, posterior.scale), example)
            for _ in range(draws)
        ]
    )
    for direction in [*np.eye(3), np.array([1, -1, 0]), np.array([1, 1, -2])]:
        assert stats.ks_2samp(ours @ direction, plain @ direction).pvalue > 1e-3
    assert abs(np.corrcoef(ours[1:, 0], ours[:-1, 0])[0, 1]) < 4 / np.sqrt(draws)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("noise", "terms"), [("gaussian", 6000), ("laplace", 600)])
def test_an_estimate_matches_the_error_of_plain_weight_draws(name, noise, terms):
    network, posterior = noisy_network(name)
    posterior = Distribution(
        posterior.loc, {name: scale / 4 for name, scale in posterior.scale.items()}, FAMILIES[noise]
    )
    rng = np.random.default_rng(3)
    x = np.float32(rng.normal(size=(20, *SHAPES[name])))
    y = reference_logits(posterior.loc, x).argmax(axis=1)
    plain = [
        np.mean(
            reference_logits(reference_draw(rng, noise, posterior.loc, posterior.scale), x).argmax(1) != y
        )
        for _ in range(1000)
    ]
    estimate = estimate_risk(KEY, network, posterior, x, np.int32(y), terms=terms)
    assert 0.05 < np.mean(plain) < 0.6
    variance = estimate.mean * (1 - estimate.mean) if noise == "gaussian" else estimate.variance
    assert abs(estimate.mean - np.mean(plain)) < 4 * np.sqrt(variance / estimate.terms + np.var(plain) / 1000)


@pytest.mark.parametrize("n", [1, 7, 1024, 1500])
def test_every_example_counts_equally_and_padding_not_at_all(n):
    wrong = np.arange(n) < (n + 2) // 3
    estimate = estimate_risk(KEY, *threshold_network(1e-9), *positives_at(np.where(wrong, -1, 1)), terms=2500)
    passes = -(-2500 // n)
    assert (estimate.terms, estimate.term_size, estimate.total) == (passes * n, 1, passes * wrong.sum())


def assert_terms_are_fair_coins(network, posterior, data, **options):
    """Randomness that terms share would inflate the variance of their mean beyond the binomial's."""
    estimates = [
        estimate_risk(key, network, posterior, *data, **options) for key in jax.random.split(KEY, 150)
    ]
    statistic = sum((estimate.mean - 0.5) ** 2 / (0.25 / estimate.terms) for estimate in estimates)
    assert stats.chi2.ppf(1e-4, 150) < statistic < stats.chi2.isf(1e-4, 150)


@pytest.mark.parametrize(
    ("family", "terms", "micro_batch"), [(GAUSSIAN, 8192, None), (LAPLACE, 128, None), (GAUSSIAN, 1024, 128)]
)
def test_terms_are_independent(family, terms, micro_batch):
    network, posterior = threshold_network(1.0, family)
    network = dataclasses.replace(network, micro_batch=micro_batch)
    assert_terms_are_fair_coins(network, posterior, positives_at(np.zeros(4)), terms=terms)


def test_each_term_picks_its_groups_row_afresh():
    data = positives_at([-1, 1, -1, 1])
    assert_terms_are_fair_coins(*threshold_network(1e-9), data, groups=[0, 0, 1, 1], terms=8192)


def test_layers_of_one_shape_have_independent_noise():
    """Both layers pass their input on and add unit noise. Shared noise would have a deviation of 2."""
    network = shipped("mlp", np.zeros((1, 2)), hidden=(2,), outputs=2)
    loc = {f"layers/{index}/kernel": jnp.eye(2) for index in (0, 1)}
    scale = {f"layers/{index}/bias": jnp.ones(2) for index in (0, 1)}
    posterior = Distribution(loc | dict.fromkeys(scale, jnp.zeros(2)), scale)
    outputs = per_example_outputs(KEY, network, posterior, jnp.full((2000, 2), 10.0))
    assert stats.kstest(np.ravel(outputs), stats.norm(10, np.sqrt(2)).cdf).pvalue > 1e-3


def test_no_key_serves_both_a_terms_weights_and_its_batch(monkeypatch):
    """A shared key would tie the batch to the weights too faintly for a test of the mean to see."""
    keys = []

    def recording(draw, position):
        def recorded(*arguments):
            jax.debug.callback(
                lambda key: keys.append(tuple(key.tolist())), jax.random.key_data(arguments[position])
            )
            return draw(*arguments)

        return recorded

    monkeypatch.setattr(Distribution, "sample", recording(Distribution.sample, 1))
    monkeypatch.setattr(_monte_carlo, "uniform_indices", recording(_monte_carlo.uniform_indices, 0))
    with jax.disable_jit():
        estimate = estimate_risk(KEY, *threshold_network(1.0, LAPLACE), *positives_at([-1, 1]), terms=2)
    jax.effects_barrier()
    assert len(set(keys)) == len(keys) >= 2 * estimate.terms


def test_a_batch_is_sampled_with_replacement_and_is_one_term():
    network, posterior = threshold_network(1e-9, LAPLACE)
    estimate = estimate_risk(KEY, network, posterior, *positives_at([-1, 1, 1, 1]), terms=2001)
    assert estimate.terms == 2001
    assert estimate.mean == pytest.approx(0.25, abs=0.004)
    assert estimate.variance == pytest.approx(0.25 * 0.75 / estimate.term_size, rel=0.15)


def test_indices_are_uniform_where_a_plain_remainder_is_not():
    n = 3 * 2**29  # A remainder of 32 bits would put 3/8 of the draws in each of the first two thirds.
    thirds = np.asarray(_monte_carlo.uniform_indices(KEY, n, 30_000)) // 2**29
    assert stats.chisquare(np.bincount(thirds, minlength=3)).pvalue > 1e-3


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
def test_ties_and_nans_are_mistakes(library):
    logits = [[2, 1, 0], [1, 1, 0], [np.nan, 0, 0], [2, np.nan, 0], [np.inf, np.inf, 0], [0, 1, 0], [2, 1, 1]]
    mistakes = zero_one(library.array(logits), library.zeros(7, np.int32))
    assert mistakes.tolist() == [False, True, True, True, True, True, False]


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
@pytest.mark.parametrize("name", SHAPES)
def test_errors_are_counted_at_full_precision_without_float64(name, platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: {"cuda": "gpu"}.get(platform, platform))
    monkeypatch.setattr(_shipped, "shipped_network", _shipped.shipped_network.__wrapped__)
    monkeypatch.setattr(compiling, "_program", compiling._program.__wrapped__)  # Nothing traced here is kept.
    network, posterior = noisy_network(name)
    data = Examples(np.zeros((5, *SHAPES[name]), np.uint8), np.zeros(5, np.int32))
    loss = _monte_carlo.frozen_loss(network, zero_one, posterior.loc, data)
    laplace = dataclasses.replace(posterior, family=LAPLACE)

    def lowered(function, static, *arguments):
        traced = jax.jit(functools.partial(function, network, *static)).trace(*arguments)
        return traced.lower(lowering_platforms=(platform,))

    with jax.default_matmul_precision("bfloat16"):
        programs = [
            lowered(_monte_carlo._example_terms, [loss], KEY, 0, posterior, data, 0),
            lowered(_monte_carlo._batch_terms, [loss], KEY, 0, laplace, data, 0),
            lowered(_network.block_of_outputs, [], posterior.loc, data.x, 0),
        ]
    for text in (program.as_text() for program in programs):
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
        assert len(products) >= len(network.layers)
        assert all(product.count("HIGHEST") == 2 for product in products)
        assert "f64" not in text


def test_the_three_predictors_have_their_own_errors():
    _, posterior = threshold_network(1.0)
    train = Labelled(np.float32([[0.3], [-0.2], [0.7], [-0.9]]), np.int32([1, 0, 1, 0]))
    test = Labelled(*jax.device_get(positives_at([1.0, 1.0, 1.0, -1.0])))
    settings = Settings(PacBayes(model=Model(hidden=())))
    problem = settings.method.prepare(Source(settings, Dataset(train, test, 2)))
    expected = (3 * stats.norm.cdf(-1) + stats.norm.cdf(1)) / 4
    assert measuring.test_errors(problem, posterior)._asdict() == {
        "stochastic": pytest.approx(expected, abs=0.007),
        "mean": 0.25,
        "ensemble": 0.25,
    }
