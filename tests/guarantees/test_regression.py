"""A regression's bound is on the clipped absolute error, in the target's units, through every interface."""

import io
import math

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from flax import linen
from guarantee_support import edit_json, fit, one_line
from scipy import optimize, special, stats
from support import pacbayes, read_json

import pacbayes_jax

LIMIT = 40.0
QUICK = ["model.hidden=(8,)", "prior.steps=200", "train.steps=20", "runtime.progress=False"]
line = linen.Dense(1)


def sample(size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(size, 3)).astype(np.float32)
    return x, 1000 + 30 * x[:, 0].astype(float) + 5 * rng.standard_t(2, size)


def regression(x, y, **options):
    return fit(line, x, y, **{"task": "regression", "max_error": LIMIT, "mc_terms": 2000} | options)


def clipped(predicted, y):
    return np.minimum(abs(predicted - y), LIMIT)


def chernoff_limit(mean, nats):
    def excess(p):
        return special.rel_entr(mean / LIMIT, p) + special.rel_entr(1 - mean / LIMIT, 1 - p) - nats

    return LIMIT * optimize.brentq(excess, mean / LIMIT, 1 - 1e-12)


def command(name, folder, *flags):
    own = [
        "data.task=regression",
        f"data.max_error={LIMIT}",
        f"data.path={folder / 'rows.csv'}",
        "data.label=price",
    ]
    fields = [f"--config.{each}" for each in (*own, *QUICK, "certificate.mc_terms=500")]
    return pacbayes(name, "--config=table", f"--workdir={folder / 'run'}", *fields, *flags)


@pytest.fixture
def rows(tmp_path):
    x, y = sample(400)
    frame = pd.DataFrame(x, columns=list("abc")).assign(price=y)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return frame


def test_the_bound_is_the_limit_on_the_errors_of_what_predict_returns(tmp_path):
    x, y = sample(1000)
    fitted = regression(x, y, workdir=tmp_path)
    rows = np.load(tmp_path / "weights.npz")["bound_indices"]
    mean = clipped(fitted.network.predict(x[rows]), y[rows]).mean()
    assert mean <= fitted.network.errors / 500 < mean * 1.0001
    assert fitted.network.bound == pytest.approx(chernoff_limit(mean, math.log(1 / 0.035) / 500), rel=1e-4)
    assert fitted.baseline == pytest.approx(clipped(np.median(y), y).mean(), rel=1e-4)
    assert fitted.network.bound < fitted.bound < fitted.baseline
    assert "predicting the median errs by" in one_line(fitted) and "misclassifies" not in one_line(fitted)

    centre, spread = fitted.network.target_scaling
    by_hand = centre + spread * np.float64(line.apply(fitted.network.variables, x)[:, 0])
    np.testing.assert_allclose(by_hand, fitted.network.predict(x), rtol=1e-6)
    again = pacbayes_jax.load(tmp_path, line)
    assert again.bound == fitted.bound and np.array_equal(again.network.predict(x), fitted.network.predict(x))


@pytest.mark.parametrize("factor", [2.0**-20, 2.0**30])
def test_other_units_change_the_bound_by_their_factor_alone(factor):
    x, y = sample(400)
    scaled = regression(x, y * factor, max_error=LIMIT * factor)
    assert scaled.bound / factor == pytest.approx(regression(x, y).bound, rel=1e-4)


@pytest.mark.parametrize("prior_fraction", [0.5, 0])
def test_a_bound_examples_target_never_shapes_the_prior(tmp_path, prior_fraction):
    x, y = sample(400)
    first = regression(x, y, prior_fraction=prior_fraction, workdir=tmp_path)
    y[np.load(tmp_path / "weights.npz")["bound_indices"]] += 500
    second = regression(x, y, prior_fraction=prior_fraction)
    assert first.network.target_scaling == second.network.target_scaling
    assert all(np.array_equal(each, second.prior.loc[name]) for name, each in first.prior.loc.items())


@pytest.mark.slow
def test_the_bounds_cover_the_risk_where_the_measured_error_does_not():
    new_x, new_y = sample(40_000, seed=999)
    misses = {"stochastic": 0, "network": 0, "measured": 0}
    for seed in range(40):
        fitted = regression(*sample(200, seed), seed=seed)
        risk = clipped(fitted.network.predict(new_x), new_y).mean()
        misses["stochastic"] += fitted.bound < clipped(fitted.predict(new_x, seed=0), new_y).mean()
        misses["network"] += fitted.network.bound < risk
        misses["measured"] += fitted.network.errors / fitted.network.n < risk
    is_covered = {name: stats.binom.sf(count - 1, 40, 0.035) > 0.01 for name, count in misses.items()}
    assert is_covered == {"stochastic": True, "network": True, "measured": False}


def test_a_table_is_trained_verified_predicted_and_exported(tmp_path, rows, capsys):
    assert command("train", tmp_path) == 0
    assert "absolute error" in one_line(capsys.readouterr().out)
    workdir = f"--workdir={tmp_path / 'run'}"
    assert pacbayes("verify", workdir) == 0
    capsys.readouterr()

    assert pacbayes("predict", workdir, f"--input={tmp_path / 'rows.csv'}") == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))["prediction"]
    arrays = np.load(tmp_path / "run" / "weights.npz")
    stated = read_json(tmp_path / "run" / "result.json")["network"]
    errors = clipped(predicted, rows.price)[arrays["bound_indices"]].sum()
    assert stated["errors"] == pytest.approx(errors, rel=1e-4)

    assert pacbayes("export", workdir, f"--output={tmp_path / 'model.onnx'}") == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [exported] = session.run(["prediction"], {name: rows[name].to_numpy(float) for name in "abc"})
    np.testing.assert_allclose(exported, predicted, rtol=1e-6)
    assert pacbayes("predict", workdir, f"--input={tmp_path / 'rows.csv'}", "--probabilities") == 2


@pytest.mark.parametrize(
    ("section", "key"),
    [
        ("network", "bound"),
        ("network", "errors"),
        ("certificate", "bound"),
        ("task", "scale"),
        ("task", "baseline"),
    ],
)
def test_verify_refutes_an_edited_figure(tmp_path, rows, section, key):
    assert command("train", tmp_path) == 0
    edit_json(
        tmp_path / "run" / "result.json",
        lambda result: result[section].update({key: result[section][key] * 0.9}),
    )
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 1


def test_a_sweep_pays_for_its_search_in_the_targets_units(tmp_path, rows):
    assert command("sweep", tmp_path, "--sweep=prior.scale=0.001,0.01,0.03") == 0
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 0
    best = pacbayes_jax.load(tmp_path / "run").best
    found, network = best.certificate, best.network
    nats = (found.kl + math.log(3 * 2 * math.sqrt(found.n) / 0.025)) / found.n
    assert found.bound == pytest.approx(chernoff_limit(found.empirical_risk_upper, nats))
    assert network.bound == pytest.approx(
        chernoff_limit(network.errors / network.n, math.log(3 / 0.035) / network.n)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": None}, "needs data.max_error"),
        ({"max_error": -1}, "max_error"),
        ({"task": "classification"}, "is for a regression"),
        ({"per_class": True}, "per_class"),
        ({"classes": [1, 2]}, "no classes"),
    ],
)
def test_settings_that_do_not_suit_a_regression_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        regression(*sample(100), **options)
