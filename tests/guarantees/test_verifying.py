"""`verify` says all that qualifies a bound, catches a small understatement, and refutes no honest run."""

import math
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx
from guarantee_support import (
    Attending,
    X,
    coarse,
    edit_json,
    fit,
    frozen_bfloat16,
    linear,
    one_line,
    verify_fit,
)
from scipy import stats
from support import pacbayes, read_json, saved, small_arguments

from pacbayes_jax.bounds import kl_inverse

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verifying") / "run"
    assert pacbayes(*small_arguments(folder, {"certificate.mc_terms": 3_000_000, "data.shuffle": False})) == 0
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def restate(run, **changes):
    """Redoes the arithmetic, so that only the changed figure is false."""

    def change(result):
        stated = result["certificate"]
        stated.update(changes)
        upper = kl_inverse(stated["empirical_risk"], -math.log(stated["delta_mc"]) / stated["mc_terms"])
        nats = stated["kl"] + math.log(2 * math.sqrt(stated["n"]) / stated["delta"])
        stated.update(empirical_risk_upper=upper, bound=kl_inverse(upper, nats / stated["n"]))

    edit_json(run / "result.json", change)


def test_it_prints_the_confidence_and_the_notes_even_if_they_were_removed(run, capsys):
    edit_json(run / "config.json", lambda config: config["certificate"].update(delta=0.98))
    edit_json(run / "result.json", lambda result: result.update(holdout=None, network=None))
    edit_json(run / "result.json", lambda result: result["data"].update(notes=[]))
    restate(run, delta=0.98)
    assert pacbayes("verify", f"--workdir={run}") == 0
    printed = capsys.readouterr().out
    assert printed.splitlines()[0].endswith("at a confidence of 1%, which is LOW")
    assert "the data's own order is random" in one_line(printed)


def test_a_count_of_draws_that_the_config_contradicts_is_refuted(run, capsys):
    restate(run, mc_terms=10**9)
    assert pacbayes("verify", f"--workdir={run}") == 1
    assert "mc_terms is 1000000000, but should be 3000000" in capsys.readouterr().err


def test_a_small_understatement_is_refuted(run, capsys):
    restate(run, empirical_risk=read_json(run / "result.json")["certificate"]["empirical_risk"] - 0.003)
    assert pacbayes("verify", f"--workdir={run}") == 1
    assert "refutes the stated limit" in capsys.readouterr().err


@pytest.mark.parametrize("trained_with", [True, False])
def test_jaxs_random_settings_do_not_matter(tmp_path, trained_with):
    with jax.threefry_partitionable(trained_with):
        assert pacbayes(*small_arguments(tmp_path, {"prior.fraction": 0.0})) == 0
    with jax.threefry_partitionable(not trained_with):
        assert pacbayes("verify", f"--workdir={tmp_path}") == 0


def test_a_frozen_bfloat16_array_is_saved_verified_and_used(tmp_path):
    fit(frozen_bfloat16, trainable="layers_1", prior_fraction=0).save(tmp_path)
    assert saved(tmp_path)["fixed/layers_0/kernel"].dtype == np.float32
    assert verify_fit(tmp_path, "frozen_bfloat16") == 0
    flags = [f"--input={tmp_path / 'data.npz'}", "--config.model.name=guarantee_support:frozen_bfloat16"]
    assert pacbayes("predict", f"--workdir={tmp_path}", *flags) == 0


@pytest.mark.parametrize(("model", "name", "status"), [(coarse, "coarse", 0), (linear, "linear", 1)])
def test_a_near_tie_may_fall_either_way_in_bfloat16_alone(tmp_path, model, name, status):
    """Another device is stood in for by the count that it would state if one near tie fell the other way."""
    x = X.copy()
    x[::3] *= 1e-3  # These lie close to a boundary that goes nearly through 0.
    fit(model, x, prior_steps=1, prior_learning_rate=1e-6, prior_scale=0.1).save(tmp_path)

    def one_fewer(result):
        errors, n = result["holdout"]["errors"] - 1, result["holdout"]["n"]
        result["holdout"].update(errors=errors, bound=stats.beta.isf(0.035, errors + 1, n - errors))

    edit_json(tmp_path / "result.json", one_fewer)
    assert verify_fit(tmp_path, name, x) == status


def test_a_built_modules_attention_starts_as_flax_would_start_it(tmp_path):
    flax_own = Attending(nnx.Rngs(0))
    fit(flax_own, prior_fraction=0, steps=0, mc_terms=2).save(tmp_path)
    for name in ("query", "value", "out"):
        ours = saved(tmp_path)[f"prior/loc/attention/{name}/kernel"]
        assert ours.std() == pytest.approx(
            float(getattr(flax_own.attention, name).kernel[...].std()), rel=0.06
        )


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("other_threefry", "guarantee_support:linear"),
        ("raw_bfloat16", "guarantee_support:frozen_bfloat16"),
        ("small_attention", "users_models:Transformer"),
        ("picked_outputs", "guarantee_support:five_outputs"),
    ],
)
def test_the_first_releases_folders_verify_and_predict(tmp_path, capsys, name, model):
    folder = Path(__file__).parents[1] / "experiment" / "format_1" / name
    flags = [f"--workdir={folder}", f"--config.model.name={model}"]
    assert pacbayes("verify", *flags, f"--config.data.path={folder / 'data.npz'}") == 0
    assert "covers only examples of those 2 classes" in one_line(capsys.readouterr().out)
    assert pacbayes("predict", *flags, f"--input={folder / 'data.npz'}") == 0
    labels = {line.split(",")[1] for line in capsys.readouterr().out.splitlines()[1:]}
    assert labels <= set(read_json(folder / "result.json")["inputs"]["classes"])
