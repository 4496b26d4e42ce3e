"""A stored run keeps its own encoding, though a new run reads its dates and units as numbers."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from guarantee_support import edit_json
from support import pacbayes, read_json, run_folders, saved
from table_support import table_arguments

import pacbayes_jax

pytestmark = pytest.mark.slow

FIXTURE = Path(__file__).parent / "format_1" / "dated"  # Made by commit 83f3439.
DATA = FIXTURE / "visits.csv"
SETTINGS = ["model.hidden=(8,)", "prior.steps=200", "train.steps=20", "certificate.mc_terms=500"]
COMMAND = [
    "train",
    "--config=table",
    *(f"--config.{each}" for each in (*SETTINGS, f"data.path={DATA}", "data.label=outcome")),
]


@pytest.fixture
def run(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "run")
    edit_json(
        tmp_path / "run" / "config.json", lambda config: config["data"].update(path=str(DATA.resolve()))
    )
    return tmp_path / "run"


def test_it_verifies_and_predicts_as_it_did(run, capsys):
    assert pacbayes("verify", f"--workdir={run}") == 0
    capsys.readouterr()
    assert pacbayes("predict", f"--workdir={run}", f"--input={DATA}", "--probabilities") == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(
        found["probability of no"][:3], [0.0081341721, 0.0091489448, 0.0070711694], rtol=1e-4
    )
    assert found.label.tolist() == pd.read_csv(DATA).outcome.tolist()


@pytest.mark.parametrize("command", [COMMAND, ["train"]], ids=["same command", "no config"])
def test_it_resumes_with_its_own_encoding(run, command):
    for name in ("result.json", "weights.npz"):
        (run / name).unlink()
    assert pacbayes(*command, f"--workdir={run}") == 0
    np.testing.assert_equal(saved(run, "fixed/preprocessing/"), saved(FIXTURE, "fixed/preprocessing/"))


def test_it_can_be_saved_to_its_own_folder(run):
    bound = pacbayes_jax.load(run).bound
    pacbayes_jax.load(run).save(run)
    assert pacbayes_jax.load(run).bound == bound
    assert pacbayes("verify", f"--workdir={run}") == 0


def test_a_new_run_reads_them_as_numbers(tmp_path):
    assert pacbayes(*COMMAND, f"--workdir={tmp_path}") == 2  # Its dates are ambiguous.
    assert pacbayes(*COMMAND, f"--workdir={tmp_path}", "--config.data.date_order=day_first") == 0
    result = read_json(tmp_path / "result.json")
    assert result["inputs"]["shape"] == [3]
    assert result["data"]["fingerprint"] == read_json(FIXTURE / "result.json")["data"]["fingerprint"]


def test_a_stored_sweep_grows_under_its_own_rules(tmp_path):
    arguments = table_arguments(tmp_path, DATA, {"certificate.num_priors": 2}, "sweep")
    assert pacbayes(*arguments, "--sweep=prior.scale=0.01", "--config.data.rules=1") == 0
    edit_json(tmp_path / "sweep.json", lambda manifest: manifest.pop("operational"))
    edit_json(run_folders(tmp_path)[0] / "config.json", lambda config: config["data"].pop("rules"))
    assert pacbayes(*arguments, "--sweep=prior.scale=0.01,0.03") == 0
    assert [read_json(each / "result.json")["inputs"]["shape"] for each in run_folders(tmp_path)] == [
        [11]
    ] * 2
    assert pacbayes("verify", f"--workdir={tmp_path}") == 0
