import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from pacbayes_jax._methods.pac_bayes.protocol import Stream, stream_key
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.certificates._distributions import FAMILIES
from pacbayes_jax.training._noise import noise_pool, pooled_noise

LAWS = {"gaussian": stats.norm, "laplace": stats.laplace}

pytestmark = pytest.mark.parametrize("noise", FAMILIES)


def test_the_sampler_follows_its_distribution_into_the_tails(noise):
    size, law = 2_000_000, LAWS[noise](0.5, 0.03)
    posterior = Distribution(
        {name: jnp.full(size, 0.5) for name in "ab"},
        {name: jnp.full(size, 0.03) for name in "ab"},
        FAMILIES[noise],
    )
    drawn = jax.device_get(jax.jit(Distribution.sample)(posterior, stream_key(0, Stream.CERTIFICATE)))
    assert stats.kstest(drawn["a"], law.cdf).pvalue > 1e-3
    for beyond in (drawn["a"] > law.isf(2e-5), drawn["a"] < law.ppf(2e-5)):
        assert stats.binomtest(int(beyond.sum()), size, 2e-5).pvalue > 1e-3
    assert abs(np.corrcoef(drawn["a"], drawn["b"])[0, 1]) < 4 / np.sqrt(size)


def test_training_noise_follows_the_family_for_each_weight(noise):
    like = {"a": jnp.zeros((3, 2)), "b": jnp.zeros(2)}
    pool = noise_pool(Distribution.around(like, 0.03, FAMILIES[noise]))
    drawn = jax.vmap(lambda key: pooled_noise(key, pool, like))(jax.random.split(jax.random.key(0), 10_000))
    columns = np.hstack([np.reshape(array, (10_000, -1)) for array in drawn.values()]).T
    assert min(stats.kstest(column, LAWS[noise].cdf).pvalue for column in columns) > 1e-4
    assert np.abs(np.corrcoef(columns) - np.eye(8)).max() < 0.05


def test_the_training_kl_and_its_gradient_match_the_exact_kl(noise):
    family, rng, h = FAMILIES[noise], np.random.default_rng(0), 1e-6
    d, t = rng.normal(size=200), rng.normal(size=200)
    by_d, by_t = family.kl_gradient(jnp.float32(d), jnp.float32(t))
    exact = family.exact_kl
    np.testing.assert_allclose(family.kl(jnp.float32(d), jnp.float32(t)), exact(d, t), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(by_d, (exact(d + h, t) - exact(d - h, t)) / (2 * h), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(by_t, (exact(d, t + h) - exact(d, t - h)) / (2 * h), rtol=1e-4, atol=1e-5)
