"""The prior depends on nothing that it must not, or the statement says that it may."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from guarantee_support import X, Y, fit, identity, one_line, verify_fit
from scipy import stats
from support import pacbayes, read_json
from table_support import HEADER, people, table_arguments, write_csv

import pacbayes_jax

pytestmark = pytest.mark.slow


def long_tail(seed, size, classes=300):
    """A pretrained model that is right on every class, and a sample that lacks most of them."""
    centres = np.float32(np.random.default_rng(0).normal(size=(classes, 32)))
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    share = 1 / np.arange(1, classes + 1) ** 1.1
    y = np.random.default_rng([1, seed]).choice(classes, size, p=share / share.sum())
    model = linen.Dense(classes, use_bias=False).bind({"params": {"kernel": 20 * centres.T}})
    return model, centres, share / share.sum(), y


@pytest.mark.filterwarnings("ignore:.*exact copies")
def test_certificates_of_a_pretrained_model_cover_classes_that_the_sample_lacks():
    gaps = []
    for seed in range(6):
        model, centres, share, y = long_tail(seed, 400)
        fitted = fit(
            model, centres[y], y, pretrained=True, prior_fraction=0, mc_terms=400, seed=seed, independent=True
        )
        draws = np.reshape(fitted.predict(np.tile(centres, (3, 1))), (3, -1))
        gaps.append(fitted.certificate.bound - share @ np.mean(draws != np.arange(300), axis=0))
        assert 1 - share[np.unique(y)].sum() > fitted.certificate.bound  # Dropped outputs would break it.
    assert stats.binom.sf(np.sum(np.array(gaps) < 0) - 1, 6, 0.035) > 0.01
    assert max(gaps) < 0.15
    assert "read from the data" not in one_line(fitted)


def test_the_command_keeps_every_output_too(tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x=X, y=np.where(X[:, 0] > 0, 4, 1))
    fields = {"data.label": "y", "data.encode": False, "model.name": "guarantee_support:five_outputs"}
    fields["prior.steps"] = 600  # The prior must learn the task, for its labels to show the outputs' order.
    assert pacbayes(*table_arguments(tmp_path / "run", tmp_path / "data.npz", fields)) == 0
    assert read_json(tmp_path / "run" / "result.json")["inputs"]["classes"] == list("01234")
    supplied = [f"--workdir={tmp_path / 'run'}", "--config.model.name=guarantee_support:five_outputs"]
    assert pacbayes("verify", *supplied) == 0
    capsys.readouterr()
    assert pacbayes("predict", *supplied, f"--input={tmp_path / 'data.npz'}") == 0
    labels = [line.split(",")[1] for line in capsys.readouterr().out.split()[1:]]
    assert np.mean(np.array(labels) == np.where(X[:, 0] > 0, "4", "1")) > 0.85


def test_declared_classes_set_the_order_of_the_logits_and_need_not_occur():
    model = linen.Dense(3, use_bias=False).bind(
        {"params": {"kernel": np.float32([[9, 0, -9], [0] * 3, [0] * 3])}}
    )
    options = {"pretrained": True, "prior_fraction": 0}
    fitted = fit(model, X, Y, classes=["up", "level", "down"], **options)
    assert fitted.predict(X, predictor="mean").tolist() == Y.tolist()
    assert "read from the data" not in one_line(fitted)
    with pytest.raises(ValueError, match="'down' is not among the declared classes"):
        fit(model, X, Y, classes=["up", "level", "flat"], **options)


def test_classes_that_were_read_from_the_data_are_an_assumption(tmp_path, capsys):
    rows = people()
    rows[5][3], rows[9][3] = "rare", "rarer"
    data = write_csv(tmp_path / "people.csv", [HEADER, *rows])
    assert pacbayes(*table_arguments(tmp_path / "read", data)) == 0
    printed = one_line(capsys.readouterr().out)
    assert "covers only examples of those 4 classes: '=yes', 'no', 'rare', 'rarer'" in printed
    assert "single example (2 here)" in printed and "0.67%" in printed

    assert (
        pacbayes(*table_arguments(tmp_path / "declared", data, {"data.classes": "no,=yes,rarer,rare"})) == 0
    )
    assert "Assumption" not in capsys.readouterr().out
    assert read_json(tmp_path / "declared" / "result.json")["inputs"]["classes"] == [
        "no",
        "=yes",
        "rarer",
        "rare",
    ]
    assert pacbayes("verify", f"--workdir={tmp_path / 'declared'}") == 0


TRAINED = np.float32(np.random.default_rng(1).normal(size=(3, 16)))


def returns_trained(rngs):
    first = nnx.Linear(3, 16, kernel_init=lambda *_: jnp.asarray(TRAINED), rngs=rngs)
    return nnx.Sequential(first, nnx.Linear(16, 2, rngs=rngs))


def test_an_array_in_the_models_code_is_named_and_not_refused():
    with pytest.warns(UserWarning, match="neither constant nor drawn"):
        fitted = fit(linen.Sequential([lambda x: x @ TRAINED, linen.Dense(2)]), prior_fraction=0)
    assert "from the seed: an array of shape (3, 16) in the model's code. The bound" in one_line(fitted)


def test_a_builder_that_returns_trained_weights_is_refused():
    with pytest.raises(ValueError, match="'layers/0/kernel' start from many distinct values"):
        fit(returns_trained, prior_fraction=0)


def test_verify_finds_such_arrays_for_itself(tmp_path, capsys):
    with pytest.warns(UserWarning):
        fit(identity, prior_fraction=0).save(tmp_path)
    result = (tmp_path / "result.json").read_text()
    (tmp_path / "result.json").write_text(result.replace("These arrays are neither constant", "Nothing"))
    assert verify_fit(tmp_path, "identity") == 0
    assert "neither constant nor drawn afresh from the seed: kernel" in one_line(capsys.readouterr().out)


def test_a_kernels_module_with_trained_weights_is_named_too():
    with pytest.warns(UserWarning, match="layers/0/kernel"):
        certificate = pacbayes_jax.gp.certify(returns_trained, X[:12], Y[:12] == "up", progress=False)
    assert "layers/0/kernel" in certificate.assumptions[0]


def test_an_ordinary_model_on_ordinary_data_gets_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert not fit(linen.Dense(2), mc_terms=5000).notes  # With few draws, it loses to guessing.


def test_exact_copies_are_counted_and_kept(tmp_path, capsys):
    data = write_csv(tmp_path / "people.csv", [HEADER, *people(30) * 10])
    assert pacbayes(*table_arguments(tmp_path / "run", data, {"data.independent": True})) == 0
    assert "270 of the 300 examples are exact copies" in one_line(capsys.readouterr().out)
    assert read_json(tmp_path / "run" / "result.json")["certificate"]["n"] == 135
    with pytest.warns(UserWarning, match="100 of the 200 examples are exact copies"):
        fit(linen.Dense(2), np.tile(X[:100], (2, 1)), np.tile(Y[:100], 2), independent=True)
    with pytest.warns(UserWarning, match="1 of the 200 examples is an exact copy .* so 199 are distinct"):
        fit(linen.Dense(2), X[np.arange(200) % 199], Y[np.arange(200) % 199])
    with pytest.warns(UserWarning, match="20 of the 40 examples are exact copies"):
        pacbayes_jax.gp.certify(
            "fc", np.tile(X[:20], (2, 1)), np.tile(X[:20, 0] > 0, 2), independent=True, progress=False
        )


@pytest.mark.parametrize("ddof", [0, 1])
def test_inputs_that_were_standardised_on_the_sample_get_a_warning(ddof):
    with pytest.warns(UserWarning, match="3 of the columns .* standardised on these examples"):
        fit(linen.Dense(2), (X - X.mean(axis=0)) / X.std(axis=0, ddof=ddof))
