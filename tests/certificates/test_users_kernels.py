"""A user's dense layers are sampled through their outputs, but only where that is an exact draw."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from guarantee_support import X, Y, edit_json, fit, verify_fit, wide
from scipy import stats

from pacbayes_jax.certificates import Distribution, estimate_risk, sample_outputs
from pacbayes_jax.models import _users, from_flax
from pacbayes_jax.models._logits import classifier

KEY = jax.random.key(0)


class Mixed(linen.Module):
    """Only `first`, `left` and `last` meet an example once."""

    @linen.compact
    def __call__(self, x):
        shared, tied = linen.Dense(4, name="shared"), self.param("tied", linen.initializers.normal(), (4, 4))
        x = shared(jnp.tanh(shared(linen.Dense(4, name="first")(x))))
        x = (x @ tied) @ tied.T
        x = linen.Dense(2, name="rows")(jnp.stack([x, x], axis=1)).reshape(-1, 4)
        x = jnp.einsum("oi,bi->bo", self.param("left", linen.initializers.normal(), (3, 4)), x)
        return linen.Dense(2, name="last")(x)


def mixed_in_numpy(w, x):
    def dense(name, x):
        return x @ w[f"{name}/kernel"] + w[f"{name}/bias"]

    x = dense("shared", np.tanh(dense("shared", dense("first", x)))) @ w["tied"] @ w["tied"].T
    return dense("last", w["left"] @ np.tile(dense("rows", x), 2))


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(_users, "_LEAST_KERNEL_WEIGHTS", 1)
    monkeypatch.setattr(_users, "_MOST_OTHER_WEIGHTS", 100)


@pytest.mark.parametrize("fixed", [(), ("first/kernel", "last/bias")])
def test_the_outputs_are_distributed_as_under_whole_draws(at_any_size, fixed):
    network, rng, draws = from_flax(Mixed(), X), np.random.default_rng(0), 20_000
    assert network.kernels == ("first/kernel", "last/kernel", "left")
    loc = {name: np.float32(rng.normal(0, 0.5, each.shape)) for name, each in network.template.items()}
    scale = {name: np.float32(rng.uniform(0.1, 0.6, loc[name].shape)) for name in loc if name not in fixed}
    ours = sample_outputs(KEY, network, Distribution(loc, scale), X[:1].repeat(draws, axis=0))
    whole = np.array(
        [
            mixed_in_numpy(loc | {name: rng.normal(loc[name], scale[name]) for name in scale}, X[0])
            for _ in range(draws)
        ]
    )
    for direction in ([1, 0], [0, 1], [1, -1], [1, 1]):
        assert stats.ks_2samp(ours @ direction, whole @ direction).pvalue > 1e-3
    assert abs(stats.spearmanr(ours[1:, 0], ours[:-1, 0]).statistic) < 4 / np.sqrt(draws)


def test_one_logit_errs_as_often_as_its_normal_distribution_says(at_any_size):
    network, _ = classifier(from_flax(nnx.Linear(3, 1, rngs=nnx.Rngs(0)), X), ("0", "1"), True)
    posterior = Distribution.around({"kernel": np.float32([[1], [0], [0]]), "bias": np.zeros(1, "f4")}, 0.5)
    estimate = estimate_risk(KEY, network, posterior, X, np.int32(X[:, 0] > 0))
    exact = stats.norm.cdf(-np.abs(X[:, 0]) / (0.5 * np.sqrt((X**2).sum(axis=1) + 1))).mean()
    assert (estimate.term_size, estimate.mean) == (1, pytest.approx(exact, abs=0.004))


@pytest.mark.parametrize(
    ("layers", "count"),
    [
        ([linen.Dense(200), linen.relu, linen.Dense(100), linen.Dense(2)], 3),
        ([linen.Dense(20), linen.Dense(2)], 0),
        ([linen.Dense(200, dtype=jnp.bfloat16), linen.Dense(100, dtype=jnp.bfloat16), linen.Dense(2)], 0),
        (
            [
                linen.Dense(200),
                lambda x: x.reshape(-1, 2, 100),
                linen.Dense(200),
                lambda x: x.sum(axis=1),
                linen.Dense(100),
            ],
            0,
        ),
    ],
    ids=["large", "small", "rounded", "mostly shared"],
)
def test_only_a_large_network_of_exact_dense_layers_is_sampled_so(layers, count):
    assert len(from_flax(linen.Sequential(layers), X).kernels) == count


@pytest.mark.slow
def test_draws_that_are_asked_for_meet_batches_and_either_kind_verifies(tmp_path):
    by_example, by_batch = (fit(wide, X, Y, prior_fraction=0, mc_terms=terms) for terms in (0, 10_000))
    assert (by_example.certificate.mc_method, by_example.certificate.mc_terms) == ("kl", 150_000)
    assert (by_batch.certificate.mc_method, by_batch.certificate.mc_terms) == ("bernstein", 10_000)
    assert by_example.bound == pytest.approx(by_batch.bound, abs=0.01)
    by_example.save(tmp_path / "new")
    by_batch.save(tmp_path / "first")
    # The first release drew 10,000 batches by default.
    edit_json(tmp_path / "first" / "config.json", lambda config: config["certificate"].update(mc_terms=0))
    assert [verify_fit(tmp_path / name, "wide") for name in ("new", "first")] == [0, 0]
