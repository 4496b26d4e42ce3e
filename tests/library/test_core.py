"""The public core, used as a researcher would: no config, no folder, and references in NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from scipy import integrate, optimize, stats

from pacbayes_jax import bounds, certificates, models, training
from pacbayes_jax.certificates import LAPLACE, Distribution

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3)).astype(np.float32)
LABELS = np.int32(X[:, 0] + 0.3 * RNG.normal(size=400) > 0)
TARGETS = np.float32(X @ [1.0, -2.0, 0.0] + 0.1 * RNG.normal(size=400))
KEY = jax.random.key(0)
LINEAR = models.shipped("mlp", X, hidden=(), outputs=2)
KERNEL, BIAS = "layers/0/kernel", "layers/0/bias"


def kl_inverse(q, c):
    return optimize.brentq(lambda p: stats.entropy([q, 1 - q], [p, 1 - p]) - c, q, 1 - 1e-12)


def gaussian_kl(posterior, prior):
    total = 0.0
    for name in prior.scale:
        m, s, m0, s0 = (
            np.float64(part[name]) for part in (posterior.loc, posterior.scale, prior.loc, prior.scale)
        )
        total += np.sum(np.log(s0 / s) + (s**2 + (m - m0) ** 2) / (2 * s0**2) - 0.5)
    return total


def exact_error(weights, x, labels):
    """The margin of a linear classifier under Gaussian weights is Gaussian."""
    loc, scale = weights.loc, weights.scale
    margins = np.diff(x @ loc[KERNEL] + loc[BIAS]).ravel() * (2 * labels - 1)
    variances = (x**2 @ np.asarray(scale[KERNEL]) ** 2 + np.asarray(scale[BIAS]) ** 2).sum(axis=1)
    return stats.norm.sf(margins / np.sqrt(variances)).mean()


def trained(network, prior, batch, optimizer, steps=200, **options):
    options.setdefault("objective", training.pb_kl(len(batch[0])))

    def step(state, key):
        return training.step(key, state, batch, network=network, prior=prior, optimizer=optimizer, **options)

    state, metrics = jax.lax.scan(step, training.init(prior, optimizer), jax.random.split(KEY, steps))
    assert (int(state.step), int(state.diverged_at)) == (steps, 0)
    return training.posterior(state, prior), metrics


def test_a_prior_with_a_scale_for_each_weight_is_trained_and_certified():
    prior = Distribution.around(LINEAR.init(KEY), {KERNEL: [[2.0], [0.1], [0.1]], BIAS: 0.3})
    posterior, _ = trained(LINEAR, prior, (X, LABELS), optax.adam(0.05))
    found = certificates.certify(jax.random.key(1), LINEAR, posterior, prior, X, LABELS, terms=40_000)
    assert found.kl == pytest.approx(gaussian_kl(posterior, prior), rel=1e-9)
    assert found.empirical_risk == pytest.approx(exact_error(posterior, X, LABELS), abs=0.006)
    upper = kl_inverse(found.empirical_risk, np.log(100) / 40_000)
    assert found.bound == pytest.approx(kl_inverse(upper, (found.kl + np.log(2 * 20 / 0.025)) / 400))
    assert found.bound < 0.3


def test_a_posterior_can_be_the_next_prior():
    start = Distribution.around(LINEAR.init(KEY), 1.0)
    first, _ = trained(LINEAR, start, (X[:200], LABELS[:200]), optax.adam(0.05))
    second, _ = trained(LINEAR, first, (X[200:], LABELS[200:]), optax.adam(0.05))
    chained, direct = (
        certificates.certify(jax.random.key(1), LINEAR, second, prior, X[200:], LABELS[200:], terms=20_000)
        for prior in (first, start)
    )
    assert chained.kl == pytest.approx(gaussian_kl(second, first), rel=1e-9)
    assert chained.bound < direct.bound


def test_a_step_is_gradient_descent_on_the_objective():
    """With almost no noise and a KL of 0, the first step's gradient is the plain network's."""
    prior = Distribution.around(LINEAR.init(KEY), 1e-6)
    options = {"objective": lambda loss, kl: 3 * loss + kl, "loss": training.cross_entropy}
    posterior, metrics = trained(LINEAR, prior, (X, LABELS), optax.sgd(0.1), steps=1, **options)
    logits = np.float64(X @ prior.loc[KERNEL] + prior.loc[BIAS])
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    gradient = X.T @ (chances - np.eye(2)[LABELS]) / 400
    np.testing.assert_allclose(posterior.loc[KERNEL], prior.loc[KERNEL] - 0.3 * gradient, atol=1e-5)
    assert metrics.objective[0] == pytest.approx(-3 * np.log(chances[range(400), LABELS]).mean(), rel=1e-4)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(0.1, 100))),
        optax.MultiSteps(optax.adam(0.1), 2).gradient_transformation(),
        optax.polyak_sgd(5.0),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(5)),
    ],
    ids=["chain", "accumulating", "needs the value", "line search"],
)
def test_any_optax_transformation_trains(optimizer):
    prior = Distribution.around(jax.tree.map(jnp.zeros_like, LINEAR.init(KEY)), 0.5)
    options = {"loss": training.soft_error}
    posterior, _ = trained(LINEAR, prior, (X, LABELS), optimizer, steps=100, **options)
    assert exact_error(posterior, X, LABELS) < 0.3  # The prior's is one half.


def test_steps_can_be_vmapped_over_priors():
    priors = [Distribution.around(LINEAR.init(KEY), scale) for scale in (0.1, 1.0)]
    fixed = {"network": LINEAR, "optimizer": optax.sgd(0.1), "objective": training.pb_quad(400)}

    def first_step(prior):
        state, _ = training.step(KEY, training.init(prior, optax.sgd(0.1)), (X, LABELS), prior=prior, **fixed)
        return training.posterior(state, prior).loc[KERNEL]

    together = jax.jit(jax.vmap(first_step))(jax.tree.map(lambda *each: jnp.stack(each), *priors))
    np.testing.assert_allclose(together, list(map(jax.jit(first_step), priors)), atol=1e-6)
    assert not np.allclose(*together)


def test_a_regression_is_certified_with_its_own_loss():
    network, loss = models.from_flax(linen.Dense(1), X), certificates.clipped_absolute_error(2.0)
    prior = Distribution.around(network.init(KEY), 1.0, LAPLACE)
    posterior, _ = trained(network, prior, (X, TARGETS), optax.adam(0.1), loss=loss)
    found = certificates.certify(jax.random.key(1), network, posterior, prior, X, TARGETS, loss=loss)

    kernels, biases = (
        RNG.laplace(posterior.loc[name], posterior.scale[name], (4000, *posterior.loc[name].shape))
        for name in ("kernel", "bias")
    )
    risk = np.minimum(abs((X @ kernels)[..., 0] + biases - TARGETS) / 2, 1).mean()
    assert found.empirical_risk == pytest.approx(risk, abs=0.005)
    assert risk < found.empirical_risk_upper < found.bound < 0.4


def test_the_laplace_kl_is_the_integral():
    prior = Distribution({"w": np.float32([0.5])}, {"w": np.float32(2.0)}, LAPLACE)
    posterior = Distribution({"w": np.float32([-1.0])}, {"w": np.float32([0.25])}, LAPLACE)
    q, p = stats.laplace(-1, 0.25), stats.laplace(0.5, 2)
    exact, _ = integrate.quad(lambda w: q.pdf(w) * (q.logpdf(w) - p.logpdf(w)), -15, 15, points=[-1, 0.5])
    assert posterior.kl(prior) == pytest.approx(exact, rel=1e-7)


def test_a_nan_loss_counts_as_one_and_a_larger_one_is_refused():
    prior = Distribution.around(LINEAR.init(KEY), 0.1)

    def estimate(loss):
        return certificates.estimate_risk(KEY, LINEAR, prior, X, LABELS, loss=loss, terms=400)

    assert estimate(lambda logits, y: jnp.where(y == 1, jnp.nan, 0.0)).mean == pytest.approx(LABELS.mean())
    with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
        estimate(training.cross_entropy)


def test_a_loss_cannot_look_at_other_examples():
    prior = Distribution.around(LINEAR.init(KEY), 0.1)
    found = certificates.estimate_risk(
        KEY, LINEAR, prior, X, LABELS, loss=lambda logits, y: abs(y - y.mean()), terms=400
    )
    assert found.mean == 0


def test_an_array_outside_the_kl_must_not_move():
    prior = Distribution.around(LINEAR.init(KEY), {KERNEL: 0.1})
    moved = Distribution(prior.loc | {BIAS: prior.loc[BIAS] + 1}, prior.scale)
    with pytest.raises(ValueError, match="layers/0/bias is outside the KL"):
        certificates.certify(KEY, LINEAR, moved, prior, X, LABELS)
    with pytest.raises(ValueError, match="same noise family"):
        Distribution(prior.loc, prior.scale, LAPLACE).kl(prior)


@pytest.mark.parametrize(
    ("scale", "message"),
    [({"nothing": 1.0}, "the weights are"), (0.0, "positive"), ({KERNEL: np.ones(5)}, "does not fit")],
)
def test_a_bad_scale_is_explained(scale, message):
    with pytest.raises(ValueError, match=message):
        Distribution.around(LINEAR.init(KEY), scale)


def test_each_example_gets_a_draw_of_its_own():
    prior = Distribution.around(LINEAR.init(KEY), 0.5)
    outputs = certificates.sample_outputs(KEY, LINEAR, prior, np.repeat(X[:1], 3000, axis=0))
    deviation = 0.5 * np.sqrt(np.sum(X[0] ** 2) + 1)
    mean = (X[0] @ prior.loc[KERNEL])[0]
    assert stats.kstest(outputs[:, 0], stats.norm(mean, deviation).cdf).pvalue > 0.001


def test_the_holdout_bound_is_clopper_pearsons():
    assert bounds.holdout_bound(7, 200, delta=0.05).bound == pytest.approx(stats.beta.ppf(0.95, 8, 193))
