"""Noise in a Kronecker basis, against a dense multivariate normal. The bases are not quite orthogonal."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax import linen
from scipy import stats

from pacbayes_jax import certificates, models, training
from pacbayes_jax.bounds._draw_plans import PLANS, Choice
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.certificates._bases import Basis
from pacbayes_jax.certificates._draws import Draws
from pacbayes_jax.certificates._monte_carlo import term_size

SIDES = [(True, True), (True, False), (False, True)]


def nearly_orthogonal(rng, size):
    return np.float32(
        np.linalg.qr(rng.normal(size=(size, size)))[0] + 0.3 * rng.normal(size=(size, size)) / size
    )


def rotated(rng, shape, sides=(True, True)):
    """A posterior over a kernel, in a basis, and a bias, in none."""
    sizes = (np.prod(shape[:-1]), shape[-1])
    basis = Basis(
        *(nearly_orthogonal(rng, size) if side else None for size, side in zip(sizes, sides, strict=True))
    )
    shapes = {"bias": shape[-1:], "kernel": shape}
    loc = {name: np.float32(rng.normal(size=each)) for name, each in shapes.items()}
    scale = {name: np.float32(np.exp(rng.uniform(-3, 0, each))) for name, each in shapes.items()}
    return Distribution(loc, scale, basis={"kernel": basis})


def dense_normal(distribution):
    """The mean and the covariance of the bias and the kernel, laid end to end."""
    loc = {name: np.float64(each) for name, each in distribution.loc.items()}
    scale = {name: np.broadcast_to(np.float64(distribution.scale[name]), loc[name].shape) for name in loc}
    sizes = (loc["kernel"].size // loc["bias"].size, loc["bias"].size)
    sides = zip(distribution.basis.get("kernel", (None, None)), sizes, strict=True)
    factor = np.eye(loc["bias"].size + loc["kernel"].size)
    factor[sizes[1] :, sizes[1] :] = np.kron(
        *(np.eye(size) if side is None else np.float64(side) for side, size in sides)
    )
    factor *= flat(scale)
    return flat(loc), factor @ factor.T


def flat(arrays):
    return np.concatenate([np.ravel(arrays[name]) for name in ("bias", "kernel")])


def dense_kl(posterior, prior):
    (mean, covariance), (prior_mean, prior_covariance) = dense_normal(posterior), dense_normal(prior)
    relative, gap = np.linalg.solve(prior_covariance, covariance), mean - prior_mean
    distance = gap @ np.linalg.solve(prior_covariance, gap)
    return (np.trace(relative) - len(mean) - np.linalg.slogdet(relative)[1] + distance) / 2


@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize("shape", [(5, 3), (2, 2, 2, 3)])
def test_the_kl_is_that_of_the_dense_normal_rounded_up(shape, sides):
    rng = np.random.default_rng(0)
    posterior, earlier = rotated(rng, shape, sides), rotated(rng, shape)
    isotropic = Distribution.around(earlier.loc, 0.7)
    for first, second in ((posterior, isotropic), (posterior, earlier), (isotropic, earlier)):
        assert dense_kl(first, second) <= first.kl(second) <= dense_kl(first, second) * (1 + 1e-7)


@pytest.mark.parametrize("sides", SIDES)
def test_a_draws_log_ratio_is_that_of_the_dense_normals(sides):
    rng = np.random.default_rng(1)
    posterior = rotated(rng, (4, 3), sides)
    prior = Distribution.around(rotated(rng, (4, 3)).loc, 0.7)
    draws = Draws(posterior, prior)
    noise = draws.noise(Choice(PLANS[1], (5, 9)))
    ours, theirs = (
        stats.multivariate_normal(*dense_normal(each)).logpdf(draws.unrounded(noise))
        for each in (posterior, prior)
    )
    assert ours - theirs <= draws.log_ratio(noise) <= ours - theirs + 1e-5


def test_a_draws_noise_follows_from_the_bases_too():
    posterior = rotated(np.random.default_rng(1), (4, 3))
    prior, (rows, columns) = Distribution.around(posterior.loc, 0.7), posterior.basis["kernel"]
    others = [
        dataclasses.replace(posterior, basis={"kernel": each})
        for each in (Basis(-rows, columns), Basis(rows, -columns))
    ]
    assert len({Draws(each, prior).digest for each in (posterior, *others)}) == 3


@pytest.mark.parametrize(
    "basis",
    [Basis(np.ones((4, 4))), Basis(np.eye(5)), Basis(np.eye(2), np.eye(3)), Basis(np.full((4, 4), np.nan))],
)
def test_a_basis_that_is_singular_or_does_not_fit_gives_no_kl(basis):
    posterior = dataclasses.replace(rotated(np.random.default_rng(0), (4, 3)), basis={"kernel": basis})
    with pytest.raises(ValueError, match="basis"):
        posterior.kl(Distribution.around(posterior.loc, 1.0))


def test_a_subclass_is_never_certified_as_the_plain_distribution():
    class Narrow(Distribution):
        def sample(self, key):
            return self.loc

    x = np.ones((4, 2), np.float32)
    network = models.shipped("mlp", x, hidden=(), outputs=2)
    prior = Distribution.around(network.init(jax.random.key(0)), 1.0)
    with pytest.raises(ValueError, match="Posterior"):
        certificates.certify(
            jax.random.key(0), network, Narrow(prior.loc, prior.scale), prior, x, np.zeros(4, int)
        )


class Transposed(linen.Module):
    @linen.compact
    def __call__(self, x):
        kernel = self.param("kernel", linen.initializers.lecun_normal(), (128, 128))
        return jax.lax.dot_general(x, kernel, (((1,), (1,)), ((), ()))) + self.param(
            "bias", linen.initializers.zeros, 128
        )


@pytest.mark.parametrize(
    "model", ["shipped", linen.Dense(128), Transposed()], ids=["shipped", "dense", "transposed"]
)
def test_each_examples_draw_has_the_covariance_of_a_whole_draw(model):
    rng = np.random.default_rng(2)
    x, posterior = np.float32(rng.normal(size=(1, 128))), rotated(rng, (128, 128))
    rows, columns = posterior.basis["kernel"]
    scale = posterior.scale["kernel"] * np.float32(np.outer(*2 * [0.9 ** np.arange(128)]))
    posterior = dataclasses.replace(posterior, scale={"kernel": scale, "bias": posterior.scale["bias"] / 10})
    covariance = np.diag(posterior.scale["bias"] ** 2)
    if isinstance(model, Transposed):
        covariance = covariance + (rows * (scale**2 @ (x[0] @ columns) ** 2)) @ rows.T
    else:
        covariance = covariance + (columns * ((x[0] @ rows) ** 2 @ scale**2)) @ columns.T
    if model == "shipped":
        network = models.shipped("mlp", x, hidden=(), outputs=128)
        loc, scales, basis = (
            {f"layers/0/{name}": each for name, each in part.items()}
            for part in (posterior.loc, posterior.scale, posterior.basis)
        )
        posterior = Distribution(loc, scales, basis=basis)
    else:
        network = models.from_flax(model, x)
    assert term_size(network, posterior) == 1
    outputs = certificates.sample_outputs(jax.random.key(0), network, posterior, np.repeat(x, 2048, 0))
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (outputs - network.apply(posterior.loc, x)).T)
    assert np.abs(whitened @ whitened.T / 2048 - np.eye(128)).max() < 0.15


def test_whole_draws_have_the_dense_normals_covariance():
    posterior = rotated(np.random.default_rng(3), (2, 2, 1, 3))
    drawn = jax.vmap(posterior.sample)(jax.random.split(jax.random.key(0), 20_000))
    mean, covariance = dense_normal(posterior)
    gaps = np.hstack([drawn["bias"], drawn["kernel"].reshape(20_000, -1)]) - mean
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), gaps.T)
    assert np.abs(whitened @ whitened.T / 20_000 - np.eye(15)).max() < 0.04


def test_a_posterior_in_a_basis_can_be_the_next_prior():
    rng = np.random.default_rng(4)
    x, prior, optimizer = np.float32(rng.normal(size=(64, 4))), rotated(rng, (4, 3)), optax.adam(0.01)
    parts = {"network": models.from_flax(linen.Dense(3), x), "prior": prior, "optimizer": optimizer}
    step = jax.jit(
        lambda key, state: training.step(
            key, state, (x, x[:, :3].argmax(1)), objective=training.pb_quad(10**4), **parts
        )
    )
    state = training.init(prior, optimizer)
    for key in jax.random.split(jax.random.key(0), 30):
        before, (state, metrics) = state, step(key, state)
    assert (
        1 < float(metrics.kl) == pytest.approx(dense_kl(training.posterior(before, prior), prior), rel=1e-3)
    )
