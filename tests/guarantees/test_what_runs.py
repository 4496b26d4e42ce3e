"""What predicts is what was certified, or the difference is refused."""

import functools
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import linen
from guarantee_support import QUICK, X, Y, edit_json, fit
from support import pacbayes
from table_support import table_arguments

import pacbayes_jax
from pacbayes_jax import gp

pytestmark = pytest.mark.slow

FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def test_columns_are_matched_by_name(tmp_path, capsys):
    fitted = fit(linen.Dense(2), FRAME)
    expected = fitted.predict(X, predictor="mean").tolist()
    assert np.mean(expected == Y) > 0.9
    assert fitted.predict(FRAME[["c", "b", "a"]].assign(note="x"), predictor="mean").tolist() == expected
    with pytest.raises(ValueError, match="lacks the column 'a'"):
        fitted.predict(FRAME.rename(columns={"a": "d"}))

    fitted.save(tmp_path)
    FRAME[["c", "b", "a"]].to_csv(tmp_path / "new.csv", index=False)
    flags = [
        f"--input={tmp_path / 'new.csv'}",
        "--config.model.name=guarantee_support:linear",
        "--predictor=mean",
    ]
    assert pacbayes("predict", f"--workdir={tmp_path}", *flags) == 0
    assert [line.split(",")[1] for line in capsys.readouterr().out.splitlines()[1:]] == expected


def test_a_batch_and_a_test_set_are_matched_by_name_too():
    trainer = pacbayes_jax.Trainer(linen.Dense(2), FRAME, Y, **QUICK)
    first, second = (trainer.step(trainer.init(), (x, Y))[1] for x in (FRAME, FRAME[["c", "b", "a"]]))
    assert first == second
    errors = [
        gp.certify(
            "fc", FRAME[:40], X[:40, 0] > 0, x_test=x[40:], y_test=X[40:, 0] > 0, progress=False
        ).test_error
        for x in (FRAME, FRAME[["c", "b", "a"]])
    ]
    assert errors[0] == errors[1]


@pytest.mark.filterwarnings("ignore:.*exact copies")
def test_the_same_values_get_the_same_labels_in_any_type():
    x = np.uint8(X > 0)
    fitted = fit(
        linen.Dense(2),
        x,
        prior_optimizer="adam",
        prior_learning_rate=5.0,
        prior_steps=300,
        prior_scale=1e-3,
        steps=0,
    )
    assert fitted.predict(x, predictor="mean").tolist() == Y.tolist()
    for kind in (float, bool, int, jnp.bfloat16):
        assert fitted.predict(x.astype(kind), predictor="mean").tolist() == Y.tolist()
    with pytest.raises(ValueError, match="must hold bytes"):
        fitted.predict(x / 2)


@pytest.mark.filterwarnings("ignore:.*exact copies")
def test_floats_that_may_be_bytes_or_scaled_bytes_are_refused():
    x = np.uint8(255 * (X > 0))
    with pytest.raises(ValueError, match=r"1\.0 may mean 1 or 255"):
        fit(linen.Dense(2), x).predict(x / 255)


def test_inputs_on_another_scale_get_a_warning():
    with pytest.warns(UserWarning, match="scaled as those were"):
        fit(linen.Dense(2)).predict(255 * X)


def test_a_fitted_model_ignores_later_changes_to_what_its_code_reads():
    signs = np.ones(3, np.float32)
    fitted = fit(linen.Sequential([lambda x: x * signs, linen.Dense(2)]))
    signs *= -1
    assert np.mean(fitted.predict(X[:77]) == Y[:77]) > 0.9


MODEL = """
import jax.numpy as jnp
from flax import linen

model = linen.Sequential([lambda x: {}, linen.Dense(2)])
"""


def test_an_edited_model_is_refused_or_no_longer_called_certified(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    np.savez("data.npz", x=X, y=Y)

    def write(name, expression):
        (tmp_path / f"{name}.py").write_text(MODEL.format(expression))
        return f"--config.model.name={name}:model"

    def predict(flag):
        capsys.readouterr()
        return pacbayes("predict", "--workdir=run", "--input=data.npz", flag), capsys.readouterr()

    original = write("as_trained", "x * 2")
    assert (
        pacbayes(*table_arguments("run", "data.npz", {"data.label": "y", "data.encode": False}), original)
        == 0
    )
    status, printed = predict(write("renamed", "(x  *  2)"))
    assert (status, printed.out.splitlines()[0]) == (0, "example,label")
    negated = write("negated", "x * -2")
    status, printed = predict(negated)
    assert (status, printed.out) == (2, "") and "edited" in printed.err
    status, printed = predict(write("clipped", "jnp.minimum(x * 2, 1000)"))  # No probe is that large.
    assert (status, printed.out.splitlines()[0]) == (0, "example,label (not certified)")

    edit_json(tmp_path / "run" / "result.json", lambda result: result.pop("model", None))  # As at first.
    assert predict(original)[1].out.startswith("example,label\n")
    assert predict(negated)[1].out.startswith("example,label (not certified)")


def bell(a, b, weight, library):
    return library.exp(-((a[:, None] - b[None]) ** 2 * np.array([0.5, 0.5, weight])).sum(-1))


@pytest.mark.parametrize("library", [jnp, np], ids=["jax", "numpy"])
@pytest.mark.parametrize("alike", [40, 299])
def test_the_cache_never_serves_another_kernel(tmp_path, library, alike):
    x = np.random.default_rng(0).normal(size=(300, 3))
    x[:alike, 2] = 0  # The kernels agree on all of these examples.

    def bound(weight, cache):
        kernel = functools.partial(bell, weight=weight, library=library)
        return gp.certify(
            kernel, x, x[:, 0] > 0, jitter=1e-4, particles=50, cache_dir=cache, progress=False
        ).bound

    first, second, uncached = bound(0.01, tmp_path), bound(500.0, tmp_path), bound(500.0, None)
    assert first != second == uncached
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npz")}
    assert bound(500.0, tmp_path) == second
    assert written and written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npz")}


def test_the_cache_never_serves_another_modules_features(tmp_path):
    x = X[:30].copy()
    x[:10] = np.abs(x[:10])

    def bound(floor, cache):
        module = linen.Sequential([lambda x: jnp.maximum(x, floor), linen.Dense(32), linen.tanh])
        return gp.certify(
            module, x, x[:, 0] > 0.5, likelihood="probit", cache_dir=cache, progress=False
        ).bound

    assert bound(-9.0, tmp_path) != bound(-0.1, tmp_path) == bound(-0.1, None)
