"""A user's frozen backbone runs once for each example, and the network is still the same function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from support import pacbayes

import pacbayes_jax
from pacbayes_jax import certificates, models
from pacbayes_jax.certificates._network import Examples, outputs_of, past_fixed_layers

X = np.random.default_rng(0).normal(size=(600, 6)).astype(np.float32)
Y = np.int32(X[:, 0] > 0)
passes = []


def counted(features):
    passes.append(features.size // 16)
    return features


class Model(nn.Module):
    """Its head also reads the raw input and a mask, and shares a frozen array with the backbone."""

    is_counted: bool = False

    @nn.compact
    def __call__(self, x, train=False):
        shared = 1 + self.param("shared", nn.initializers.normal(), (16,))
        features = jnp.tanh(nn.Dense(16, name="backbone")(x)) * shared
        if self.is_counted:
            features = jax.pure_callback(counted, features, features, vmap_method="expand_dims")
        hidden = nn.Dense(16, name="head_0")(nn.Dropout(0.1, deterministic=not train)(features)) * shared
        hidden = jnp.where(features > 0, hidden, 0.5 * hidden)
        return nn.Dense(1, name="head_1")(jnp.concatenate([hidden, x], axis=1))


def test_the_head_on_the_backbone_s_outputs_is_the_module_for_any_head_weights():
    network = models.from_flax(Model(), X, trainable="head")
    weights, others = (network.init(jax.random.key(seed)) for seed in (0, 1))
    head, (x, _) = past_fixed_layers(network, weights, network.trainable, Examples(X, None))
    assert x.shape == (600, 16 + 16 + 6)
    weights |= {name: others[name] for name in network.trainable}
    expected = Model().apply(network.variables(weights), X)
    np.testing.assert_allclose(outputs_of(head, weights, x), expected, atol=1e-5)
    # One random array in the backbone leaves nothing to compute ahead.
    assert past_fixed_layers(network, weights, ["backbone/kernel"], Examples(X, None))[0] is network


@pytest.mark.slow
def test_the_monte_carlo_estimate_is_that_of_whole_draws():
    network = models.from_flax(Model(), X, trainable="head")
    loc = network.init(jax.random.key(0))
    posterior = certificates.Distribution(loc, dict.fromkeys(network.trainable, 0.2))

    def loss(output, y):
        return jnp.float32((output[:, 0] > 0) != y)

    estimate = certificates.estimate_risk(jax.random.key(1), network, posterior, X, Y, loss=loss, terms=4000)
    draws = jax.vmap(lambda key: Model().apply(network.variables(posterior.sample(key)), X))
    reference = np.mean((draws(jax.random.split(jax.random.key(2), 4000))[..., 0] > 0) != Y)
    assert estimate.mean == pytest.approx(float(reference), abs=0.012)


@pytest.mark.slow
@pytest.mark.parametrize("fraction", [0.0, 0.5])
def test_the_backbone_s_work_does_not_grow_with_steps_or_draws(tmp_path, fraction):
    options = {"trainable": "head", "prior_fraction": fraction, "log_every": 25, "progress": False}
    counts = []
    for steps in (25, 200):
        passes.clear()
        effort = {
            "steps": steps,
            "prior_steps": steps,
            "mc_terms": 4 * steps,
            "workdir": tmp_path / str(steps),
        }
        pacbayes_jax.fit(Model(is_counted=True), X, Y, test_fraction=0.25, **options, **effort)
        counts.append(sum(passes))
    # Beside the examples there are a few made-up probes, and the prior's curves meet the test set.
    assert len(X) <= counts[0] == counts[1] <= len(X) + 150 + 80


@pytest.mark.slow
def test_a_run_with_a_frozen_backbone_learns_and_verifies(tmp_path, monkeypatch):
    fitted = pacbayes_jax.fit(Model(), X, Y, trainable="head", workdir=tmp_path / "run", progress=False)
    assert fitted.network.bound < 0.1
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    monkeypatch.setattr("users_models.frozen", Model(), raising=False)
    supplied = ("--config.model.name=users_models:frozen", f"--config.data.path={tmp_path}/data.npz")
    assert pacbayes("verify", f"--workdir={tmp_path}/run", *supplied) == 0
