"""The user's own hyper-parameters, from a config and from Python, and the callback."""

import json
import subprocess
import sys

import numpy as np
import own_parts
import pytest
from guarantee_support import QUICK, X, Y, fit, linear
from support import pacbayes, read_json, run_folders, saved, small_run, sweep_arguments

import pacbayes_jax

CONFIG = """
from pacbayes_jax.configs import quickstart

def get_config():
    config = quickstart.get_config()
    config.model.name, config.objective = "own_parts:Bottleneck", "own_parts:weighted_kl"
    config.model.args.rank = 2
    config.objective_args = {"weight": 1.0}
    config.prior.steps, config.train.steps, config.certificate.mc_terms = 30, 30, 100
    return config
"""
CODE = ["--config.model.name=own_parts:Bottleneck"]


@pytest.fixture
def command(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    (tmp_path / "ranked.py").write_text(CONFIG)
    config = [f"--config={tmp_path / 'ranked.py'}", f"--config.data.path={tmp_path / 'data.npz'}"]
    return lambda name, *flags: pacbayes(name, *config, f"--workdir={tmp_path / 'run'}", *flags)


def test_a_flag_sets_what_the_config_declares(command, tmp_path, capsys):
    assert command("train", "--config.model.args.depth=3") == 2
    assert "does not declare model.args.depth" in capsys.readouterr().err
    assert command("train", "--config.model.args.rank=5") == 0
    assert saved(tmp_path / "run", "prior/loc/")["Dense_0/kernel"].shape == (5, 2)
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}", *CODE) == 0
    assert pacbayes_jax.load(tmp_path / "run", own_parts.Bottleneck).predict(X).shape == (200,)
    assert command("train") == 2
    assert "model.args.rank is 5 there and 2 here" in capsys.readouterr().err


def test_a_models_values_count_as_priors_and_an_objectives_as_candidates(command, tmp_path):
    assert command("sweep", "--sweep=model.args.rank=1,3", "--sweep=objective_args.weight=0.001,1,10") == 0
    [best] = read_json(tmp_path / "run" / "result.json")["best"]
    assert (best["certificate"]["num_priors"], best["certificate"]["num_candidates"]) == (2, 6)
    runs = pacbayes_jax.load(tmp_path / "run").runs.values()
    kl = {
        (run.config["model.args.rank"], run.config["objective_args.weight"]): run.certificate.kl
        for run in runs
    }
    assert kl[3, 0.001] > kl[3, 1] > kl[3, 10]
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}", *CODE) == 0


@pytest.mark.parametrize("model", [own_parts.Bottleneck, own_parts.Bottleneck(), own_parts.Narrow])
def test_a_python_grid_names_them_by_their_paths(model):
    found = pacbayes_jax.sweep(model, X, Y, {"model.args.rank": [1, 4]}, **QUICK)
    assert list(found.table["model.args.rank"]) == [1, 4]
    for run in found.runs.values():
        assert (3, run.config["model.args.rank"]) in [each.shape for each in run.prior.loc.values()]
        assert run.certificate.num_priors == 2 and run.predict(X).shape == (200,)


def test_a_python_sweep_over_objects_keeps_their_values(tmp_path):
    grid = {"model": [own_parts.Bottleneck(1), own_parts.Bottleneck(4)]}
    found = pacbayes_jax.sweep(None, X, Y, grid, workdir=tmp_path, **QUICK)
    for table in (found.table, pacbayes_jax.load(tmp_path).table):
        assert list(table["model"]) == ["Bottleneck(rank=1)", "Bottleneck(rank=4)"]


def test_an_argument_that_the_code_does_not_take_is_refused():
    with pytest.raises(ValueError, match="depth"):
        fit(own_parts.Bottleneck, model_args={"depth": 2})
    with pytest.raises(ValueError, match="heat"):
        fit(linear, objective=own_parts.weighted_kl, objective_args={"weight": 1, "heat": 2})


def test_a_config_imports_and_names_the_file_beside_it(tmp_path):
    (tmp_path / "beside.py").write_text("from flax import linen\nSTEPS = 7\nmodel = linen.Dense(10)\n")
    (tmp_path / "importing.py").write_text(
        "import beside\nfrom pacbayes_jax.configs import quickstart\n"
        "def get_config():\n    config = quickstart.get_config()\n"
        "    config.train.steps = config.prior.steps = beside.STEPS\n"
        "    config.model.name, config.certificate.mc_terms = 'beside:model', 10\n    return config\n"
    )
    np.savez(tmp_path / "data.npz", x=X, y=np.arange(200) % 10)
    flags = [f"--config={tmp_path / 'importing.py'}", f"--config.data.path={tmp_path / 'data.npz'}"]
    subprocess.run(
        [sys.executable, "-m", "pacbayes_jax", "train", *flags, f"--workdir={tmp_path / 'run'}"], check=True
    )
    assert read_json(tmp_path / "run" / "config.json")["train"]["steps"] == 7


def stored_rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_the_callback_gets_every_row_and_changes_no_result(tmp_path):
    rows = []
    watched = fit(linear, callback=rows.append, log_every=5)
    assert watched.bound == fit(linear, workdir=tmp_path, log_every=5).bound
    assert rows == stored_rows(tmp_path) and {row["stage"] for row in rows} == {"prior", "train"}
    assert fit(linear, workdir=tmp_path, callback=print).bound == watched.bound


def test_a_config_names_the_callback_and_a_sweep_names_each_rows_run(tmp_path):
    named = {"runtime.callback": "own_parts:keep_row"}
    own_parts.ROWS.clear()
    small_run(tmp_path / "run", named)
    assert stored_rows(tmp_path / "run") == own_parts.ROWS
    own_parts.ROWS.clear()
    assert pacbayes(*sweep_arguments(tmp_path / "sweep", {"prior.scale": "0.01,0.03"}, named)) == 0
    for folder in run_folders(tmp_path / "sweep"):
        expected = [row | {"run": folder.name} for row in stored_rows(folder)]
        assert len(expected) == 3 and [row for row in own_parts.ROWS if row["run"] == folder.name] == expected
