"""The settings behind the tightest certificates, from the command line."""

import sys

import numpy as np
import pytest
from scipy import optimize, stats
from support import (
    assert_close_runs,
    pacbayes,
    read_json,
    run_folders,
    saved,
    small_arguments,
    sweep_arguments,
)

from pacbayes_jax._runs.config.fields import DEFAULTS, pinned
from pacbayes_jax._runs.sweep.chunks import centre_fields
from pacbayes_jax._runs.sweep.kinds import prior_id
from pacbayes_jax.models._histograms import histogram_features

pytestmark = pytest.mark.slow

BRIEFLY = ["data.name=digits", "train.steps=150", "certificate.mc_terms=50000", "runtime.progress=false"]


def test_a_data_free_record_follows_from_its_arrays_and_verifies(tmp_path, capsys):
    from sklearn.datasets import load_digits

    run = tmp_path / "run"
    flags = [f"--config.{setting}" for setting in BRIEFLY]
    assert pacbayes("train", "--config=mnist_data_free_best:binary", f"--workdir={run}", *flags) == 0
    stated, arrays, digits = read_json(run / "result.json")["certificate"], saved(run), load_digits()
    assert not np.any(arrays["prior/loc/layers/0/kernel"])
    assert not np.any(arrays["fixed/layers/0/bias"])

    # With two classes, the error has a closed form.
    images = np.float32(digits.images[arrays["bound_indices"], ..., None] / 16)
    x, signs = np.float64(histogram_features(images, aligns=True)), np.where(digits.target >= 5, 1, -1)
    loc, scale = (np.float64(arrays[f"posterior/{part}/layers/0/kernel"]) for part in ("loc", "scale"))
    rows, columns = (arrays[f"posterior/{side}/layers/0/kernel"] for side in ("rows", "columns"))
    deviation = np.sqrt((x @ rows) ** 2 @ scale**2 @ (columns[1] - columns[0]) ** 2)
    margins = signs[arrays["bound_indices"]] * (x @ (loc[:, 1] - loc[:, 0])) / deviation
    assert stated["empirical_risk"] == pytest.approx(stats.norm.sf(margins).mean(), abs=0.005)
    kl = np.sum(loc**2 + scale**2 - 1 - 2 * np.log(scale)) / 2
    q, c = stated["empirical_risk_upper"], (kl + np.log(2 * np.sqrt(len(x)) * 1e12 / 0.025)) / len(x)
    bound = optimize.brentq(lambda p: stats.entropy([q, 1 - q], [p, 1 - p]) - c, q, 1 - 1e-9)
    assert stated["bound"] == pytest.approx(bound, rel=1e-6)
    assert bound < 0.45

    assert pacbayes("verify", f"--workdir={run}") == 0
    np.save(tmp_path / "new.npy", images[:5])
    capsys.readouterr()
    assert pacbayes("predict", f"--workdir={run}", f"--input={tmp_path}/new.npy") == 0
    assert len(capsys.readouterr().out.split("\n")) == 7


def test_runs_with_different_fixed_layers_train_side_by_side_as_they_do_alone(tmp_path):
    frozen = {"prior.scale_factors": "layers/0=0 1/bias=2", "prior.dropout": 0.1, "train.optimizer": "adam"}
    assert (
        pacbayes(*sweep_arguments(tmp_path / "sweep", {"seed": "0,1"}, frozen | {"sweep.chunk_runs": 2})) == 0
    )
    [second] = [run for run in run_folders(tmp_path / "sweep") if read_json(run / "config.json")["seed"] == 1]
    assert pacbayes(*small_arguments(tmp_path / "alone", frozen | {"seed": 1})) == 0
    assert_close_runs(second, tmp_path / "alone")
    scales = {name: set(array.flat) for name, array in saved(second, "prior/scale/").items()}
    assert scales == {"layers/1/kernel": {np.float32(0.03)}, "layers/1/bias": {np.float32(0.06)}}
    assert pacbayes("verify", f"--workdir={second}") == 0


def test_a_centre_is_shared_across_the_priors_spread_and_the_posteriors_settings():
    base = DEFAULTS | {"prior.fraction": 0.5}
    others = {"prior.scale": 1.0, "prior.scale_factors": "bias=0", "train.optimizer": "users_models:Small"}
    assert centre_fields(base | others | {"code": "abc"}) == centre_fields(base)
    assert centre_fields(base | {"prior.warp": 0.1}) != centre_fields(base)
    own = pinned(base | {"prior.optimizer": "optax:adam"})
    assert prior_id(own) != prior_id(own | {"code": "edited"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior.optimizer": "adan_"}, "the name of an optax optimiser"),
        ({"train.optimizer": "lbfgs"}, "needs only gradients and parameters"),
        ({"train.optimizer": "math:sqrt"}, "The optimiser math:sqrt failed"),
        ({"prior.schedule": "optax:adam"}, "The schedule failed"),
        ({"prior.scale_factors": "bias"}, "Write PATTERN=FACTOR"),
        ({"prior.scale_factors": "bias=-1"}, "Write PATTERN=FACTOR"),
        ({"prior.scale_factors": "bias=nan"}, "Write PATTERN=FACTOR"),
        ({"prior.scale_factors": "weight=2"}, "matches no parameter"),
        ({"prior.scale_factors": ".=0"}, "leaves no parameter random"),
        ({"train.loss": "gibbs_error", "noise": "laplace"}, "Use smoothed_error"),
        ({"train.loss": "gibbs_error", "prior.scale_factors": "layers/1=0"}, "Use smoothed_error"),
        ({"model.name": "cnn_bn"}, "at least 16 x 16"),
    ],
)
def test_a_bad_setting_gets_one_message_and_leaves_no_folder(tmp_path, capsys, settings, message):
    assert pacbayes(*small_arguments(tmp_path / "run", settings)) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_table_cannot_be_augmented(tmp_path, capsys):
    np.savez(tmp_path / "rows.npz", x=np.arange(2000.0).reshape(-1, 2), y=np.arange(1000) % 2)
    settings = {"data.path": tmp_path / "rows.npz", "prior.flip": True}
    assert pacbayes(*small_arguments(tmp_path / "run", settings)) == 2
    assert "need images" in capsys.readouterr().err


def test_checking_a_run_never_needs_its_optimisers_code(tmp_path, monkeypatch):
    (tmp_path / "passing_optimiser.py").write_text("import optax\ndef build(rate): return optax.sgd(rate)\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        assert (
            pacbayes(*small_arguments(tmp_path / "run", {"train.optimizer": "passing_optimiser:build"})) == 0
        )
    del sys.modules["passing_optimiser"]
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 0
    assert "passing_optimiser" not in sys.modules
