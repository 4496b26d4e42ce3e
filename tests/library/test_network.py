"""`.network` is the certified network: in its counts, its predictions and the user's own module."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import users_models
from flax import linen, nnx
from guarantee_support import QUICK, X, Y, edit_json, fit, linear, verify_fit
from scipy import special
from support import read_json, saved

import pacbayes_jax

pytestmark = pytest.mark.slow

IMAGES = np.random.default_rng(0).integers(0, 256, (200, 4, 4, 1), dtype=np.uint8)
LABELS = np.array([10, 2, -7])[IMAGES[:, 0, 0, 0] // 86]


class Mixed(linen.Module):
    """It has statistics, a collection of its own, and parameters in bfloat16."""

    @linen.compact
    def __call__(self, x, train):
        offset = self.variable("constants", "offset", lambda: jnp.full(3, 0.5)).value
        x = linen.BatchNorm(use_running_average=not train, momentum=0.5)(x.reshape(len(x), -1))
        return linen.Dense(3, param_dtype=jnp.bfloat16)(x) + offset


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    fitted = fit(Mixed(), IMAGES, LABELS, per_class=True, network_method="draw", prior_scale=0.1)
    fitted.save(folder := tmp_path_factory.mktemp("network"))
    return fitted, folder


def test_its_predictions_make_the_certified_errors_on_each_class(drawn):
    fitted, folder = drawn
    rows = saved(folder)["bound_indices"]
    for network in (fitted.network, pacbayes_jax.load(folder, Mixed()).network):
        labels, y = network.predict(IMAGES[rows]), LABELS[rows]
        assert (network.method, network.errors, network.n) == ("draw", np.sum(labels != y), len(y))
        assert network.per_class.keys() == {10, 2, -7}
        for label, each in network.per_class.items():
            assert (each.errors, each.n) == (np.sum(labels[y == label] != label), np.sum(y == label))
            assert each.errors / each.n < each.bound <= 1
        assert np.array_equal(network.classes[network.predict_proba(IMAGES[rows]).argmax(axis=1)], labels)
    assert np.array_equal(fitted.predict(IMAGES[rows], predictor="network"), labels)
    assert not np.array_equal(fitted.predict(IMAGES[rows], predictor="mean"), labels)


def test_its_bounds_can_be_read_without_the_model(drawn):
    fitted, folder = drawn
    network = pacbayes_jax.load(folder).network
    assert network.bound == read_json(folder / "result.json")["network"]["bound"]
    assert network.per_class == fitted.network.per_class
    assert "the fixed network" in repr(network) and "Assumption:" in repr(network)
    assert fitted._repr_html_().startswith("<h4>Fixed-network certificate")


def test_linen_variables_go_into_the_module_and_are_a_copy(drawn):
    network = drawn[0].network
    variables, own = (
        network.variables,
        jax.eval_shape(lambda: Mixed().init(jax.random.key(0), IMAGES / 255, False)),
    )
    kinds = [jax.tree.map(lambda array: (array.shape, array.dtype), each) for each in (variables, own)]
    assert kinds[0] == kinds[1]
    expected = special.softmax(Mixed().apply(variables, IMAGES / 255, train=False), axis=1)
    jax.tree.map(lambda array: array.delete(), variables)  # As donating them to a compiled function would.
    variables.clear()
    np.testing.assert_allclose(network.predict_proba(IMAGES), expected, atol=1e-5)
    assert network.variables.keys() == own.keys()


class Shifted(users_models.Normalised):
    def __init__(self, rngs):
        super().__init__((3,), 2, rngs)
        self.dropout, self.shift = nnx.Dropout(0.5, rngs=rngs), jax.random.normal(rngs(), (3,))

    def __call__(self, x):
        return super().__call__(self.dropout(x) + self.shift)


def test_nnx_variables_update_the_module():
    network, model = fit(Shifted, objective="sgd").network, Shifted(nnx.Rngs(5))
    nnx.update(model, network.variables)
    model.eval()
    expected = special.softmax(model(X), axis=1)
    model.out.kernel[...] = 0 * model.out.kernel[...]
    np.testing.assert_allclose(network.predict_proba(X), expected, atol=1e-5)
    assert (network.method, network.per_class, network.log_ratio) == ("holdout", {}, None)


def test_a_sweeps_network_pays_for_the_search_and_keeps_that_when_saved(tmp_path):
    grid, options = {"learning_rate": [0.001, 0.002]}, QUICK | {"prior_fraction": 0}
    sweep = pacbayes_jax.sweep(linear, X, Y, grid, workdir=tmp_path / "sweep", **options)
    alone = read_json(next((tmp_path / "sweep" / "runs").iterdir()) / "result.json")["network"]
    assert sweep.network.log_choices == pytest.approx(alone["log_choices"] + np.log(2))
    sweep.best.save(tmp_path / "best")
    assert pacbayes_jax.load(tmp_path / "best").network.bound == sweep.network.bound
    assert verify_fit(tmp_path / "best", "linear") == 0

    edit_json(tmp_path / "best" / "run.json", lambda header: header.update(in_sweep=True))
    moved = pacbayes_jax.load(tmp_path / "best", linear).network
    assert "NOT GUARANTEED" in repr(moved)
    for use in (lambda: moved.predict(X), lambda: moved.predict_proba(X), lambda: moved.variables):
        with pytest.warns(UserWarning, match="NOT CERTIFIED"):
            use()
