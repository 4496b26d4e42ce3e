import jax
import numpy as np
import pytest
import users_models
from flax import linen, nnx
from gp_support import digits
from sklearn.datasets import load_digits
from support import pacbayes, read_json, saved

import pacbayes_jax

pytestmark = pytest.mark.slow

QUICK = {"prior_steps": 30, "steps": 30, "mc_terms": 50, "batch_size": 32, "progress": False}
X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
Y = np.where(X[:, 0] > 0, "up", "down")


def normalised(seed=0):
    return users_models.Normalised((3,), 2, nnx.Rngs(seed))


def fitted_arrays(folder, *arguments, **options):
    pacbayes_jax.fit(*arguments, **(QUICK | options)).save(folder)
    return saved(folder)


def verified(folder, x, y, model, *flags):
    np.savez(folder / "data.npz", x=x, y=y)
    supplied = [f"--config.data.path={folder / 'data.npz'}", f"--config.model.name=users_models:{model}"]
    return pacbayes("verify", f"--workdir={folder}", *supplied, *flags) == 0


def test_a_linen_cnn_with_batch_norm_is_certified_saved_and_verified(tmp_path, capsys):
    data = load_digits()
    x, y = data.images[..., None] / 16, data.target
    fitted = pacbayes_jax.fit(
        users_models.ConvNet(10), x, y, prior_steps=200, steps=50, mc_terms=1000, test_fraction=0.2
    )
    assert fitted.test_error["stochastic"] < fitted.certificate.bound < 0.25
    assert fitted.certificate.mc_method == "bernstein"
    assert np.mean(fitted.predict(x[:200]) != y[:200]) < fitted.certificate.bound
    fitted.save(tmp_path)
    assert np.all(saved(tmp_path)["fixed/batch_stats/BatchNorm_0/var"] != 1)
    assert verified(tmp_path, x, y, "ConvNet")
    assert pacbayes("verify", f"--workdir={tmp_path}") == 2
    assert "a folder's code is never run" in capsys.readouterr().err


def test_an_nnx_transformer_is_certified_saved_and_verified(tmp_path):
    tokens = np.random.default_rng(0).integers(0, 5, (1500, 6))
    y = (tokens == 0).sum(axis=1) > 1
    model = users_models.Transformer(nnx.Rngs(0))
    fitted = pacbayes_jax.fit(model, tokens, y, prior_steps=300, steps=50, mc_terms=1000, batch_size=32)
    assert fitted.certificate.bound < min(y.mean(), 1 - y.mean())
    assert fitted.predict(tokens[:5], predictor="mean").tolist() == y[:5].tolist()
    fitted.save(tmp_path)
    assert verified(tmp_path, tokens, y, "Transformer")


def test_neither_the_bound_examples_nor_the_modules_own_weights_reach_the_prior(tmp_path):
    first = fitted_arrays(tmp_path / "first", normalised(), X, Y)
    x, y, trained = X.copy(), Y.copy(), normalised(seed=5)
    x[first["bound_indices"]], y[first["bound_indices"]] = 7, "up"
    nnx.update(trained, jax.tree.map(lambda array: array + 3, nnx.state(trained)))
    before = jax.tree.map(np.array, nnx.state(trained))
    second = fitted_arrays(tmp_path / "second", trained, x, y, independent=True)
    changed = {name for name in first if first[name].tobytes() != second[name].tobytes()}
    assert changed == {name for name in first if name.startswith("posterior/")}
    assert {"fixed/norm/mean", "fixed/norm/var", "posterior/scale/norm/scale"} <= first.keys()
    np.testing.assert_equal(jax.tree.leaves(nnx.state(trained)), jax.tree.leaves(before))
    assert not trained.norm.use_running_average


def test_pretrained_weights_are_the_centre_and_frozen_layers_stay_out_of_the_kl(tmp_path):
    (x, y), module = digits(100), users_models.ConvNet(2)
    variables = jax.jit(lambda: module.init(jax.random.key(9), x[:1], train=False))()
    options = {"pretrained": True, "trainable": "Dense", "prior_fraction": 0}
    arrays = fitted_arrays(tmp_path, module.bind(variables), x, y, **options)
    assert np.array_equal(arrays["prior/loc/Dense_0/kernel"], variables["params"]["Dense_0"]["kernel"])
    assert np.array_equal(arrays["fixed/Conv_0/kernel"], variables["params"]["Conv_0"]["kernel"])
    assert saved(tmp_path, "posterior/scale/").keys() == {"Dense_0/kernel", "Dense_0/bias"}
    result = read_json(tmp_path / "result.json")
    assert result["initialisation"] == "pretrained" and "user's word" in result["data"]["notes"][0]
    np.save(tmp_path / "new.npy", x[:3])
    assert (
        pacbayes(
            "predict",
            f"--workdir={tmp_path}",
            f"--input={tmp_path / 'new.npy'}",
            "--config.model.name=users_models:ConvNet",
        )
        == 0
    )


def test_a_users_objective_and_family_give_a_kl_that_is_marked_unchecked(tmp_path, capsys):
    options = {"objective": users_models.mcallester, "noise": users_models.wide_gaussian, "prior_fraction": 0}
    fitted = pacbayes_jax.fit(normalised(), X, Y, **QUICK, **options)
    fitted.save(tmp_path)
    loc, scale, centre = (
        np.concatenate([np.float64(array).ravel() for _, array in sorted(saved(tmp_path, prefix).items())])
        for prefix in ("posterior/loc/", "posterior/scale/", "prior/loc/")
    )
    ratio, distance = scale / np.float32(0.01), (loc - centre) / (2 * np.float32(0.01))
    assert fitted.certificate.kl == pytest.approx(
        np.sum(ratio**2 + distance**2 - 1 - 2 * np.log(ratio)) / 2, rel=1e-5
    )
    assert "UNCHECKED" in str(fitted) and read_json(tmp_path / "result.json")["kl_checked"] is False
    assert verified(tmp_path, X, Y, "Normalised", "--config.noise=users_models:wide_gaussian")
    assert "noise family has the KL" in capsys.readouterr().out


def test_a_loop_of_ones_own_equals_fit_and_pays_for_each_candidate(tmp_path):
    model = linen.Dense(2)
    trainer = pacbayes_jax.Trainer(model, X, Y, num_candidates=2, **QUICK)
    state = trainer.init()
    for _ in range(QUICK["steps"]):
        state, objective = trainer.step(state)
    ours, whole = trainer.certify(state), pacbayes_jax.fit(model, X, Y, **QUICK)
    assert (ours.certificate.kl, ours.certificate.empirical_risk) == (
        whole.certificate.kl,
        whole.certificate.empirical_risk,
    )
    assert ours.certificate.bound > whole.certificate.bound

    _, on_lies = trainer.step(state, (X[:10], np.where(X[:10, 0] > 0, "down", "up")))
    assert on_lies > objective
    assert trainer.certify(state).certificate.empirical_risk != ours.certificate.empirical_risk
    with pytest.raises(ValueError, match="declare num_candidates"):
        trainer.certify(state)
    ours.save(tmp_path)
    ours.save(tmp_path)
    with pytest.raises(ValueError, match="already holds a run"):
        whole.save(tmp_path)


def test_a_module_cannot_let_one_prediction_depend_on_another_example():
    class Centring(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.Dense(2)(x - x.mean(axis=0))

    fitted = pacbayes_jax.fit(Centring(), X, Y, **QUICK)
    assert fitted.certificate.empirical_risk > 0.3  # Alone, every example is centred to 0.
    assert len(set(fitted.predict(X, predictor="mean"))) == 1


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("vit", {}, "one of: mlp, cnn"),
        (3, {}, "Cannot use a int"),
        (linen.Dense(5), {}, r"shape \(1, 5\), but the labels have 2 classes"),
        (linen.Sequential([lambda x: x @ np.ones((4, 4)), linen.Dense(2)]), {}, "Cannot run the model"),
        (linen.Dense(2), {"pretrained": True}, "bind"),
        (linen.Dense(2), {"trainable": "head"}, "matches no parameter.*kernel"),
        (linen.Dense(2), {"objective": "pb_cubic"}, "pb_quad"),
        (linen.Dense(2), {"objective": lambda loss: loss}, r"\(loss, kl, n\)"),
        (
            linen.Dense(2),
            {"noise": pacbayes_jax.NoiseFamily(jax.random.normal, lambda d, t: 0 * d)},
            "positive",
        ),
        (linen.Dense(2), {"y": X[:, 0]}, "continuous"),
        (linen.Dense(2), {"x": X * np.nan}, "NaN"),
    ],
)
def test_bad_input_is_named(model, options, cause):
    with pytest.raises(ValueError, match=cause):
        pacbayes_jax.fit(model, **({"x": X, "y": Y} | QUICK | options))


def test_divergence_gives_no_certificate():
    with pytest.raises(RuntimeError, match="Lower prior_learning_rate"):
        pacbayes_jax.fit(linen.Dense(2), X, np.arange(200) % 2, **QUICK, prior_learning_rate=1e20)


def test_the_optimiser_is_the_one_that_is_named(tmp_path):
    # Adam's first step is as long as its learning rate, whatever the gradient.
    options = {"prior_fraction": 0.0, "optimizer": "adam", "learning_rate": 0.002, "steps": 1}
    arrays = fitted_arrays(tmp_path, linen.Dense(2), X, Y, **options)
    moves = np.abs(arrays["posterior/loc/kernel"] - arrays["prior/loc/kernel"])
    np.testing.assert_allclose(moves, 0.002, rtol=0.01)
