"""--workdir with no --config resumes a folder from what it stores."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from guarantee_support import edit_json, one_line
from support import contents, pacbayes, read_json, run_folders, saved, small_arguments, sweep_arguments

FIXTURES = Path(__file__).parent / "format_1"
OPTIMISER = "import optax\ndef build(rate): return optax.sgd(rate)\n"


def copied(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / name)


def unfinish(*folders):
    for folder in folders:
        (folder / "result.json").unlink()


@pytest.mark.parametrize("name", ["finished", "table", "raw_bfloat16"])
def test_a_finished_run_prints_even_without_its_data_or_its_code(name, tmp_path, capsys):
    folder = copied(name, tmp_path)
    before, bound = contents(folder), read_json(folder / "result.json")["certificate"]["bound"]
    assert pacbayes("train", f"--workdir={folder}", "--config.data.independent=true") == 0
    assert f"Risk certificate: {np.ceil(bound * 1e4) / 1e4:.4f}" in capsys.readouterr().out
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("command", "name", "flag", "message"),
    [
        ("train", "stopped", "--config.prior.scale=0.5", "prior.scale is 0.03 there and 0.5 here"),
        ("train", "table", "--config.prior.optimizer=adam", "prior.optimizer is 'sgd' there and 'adam' here"),
        ("sweep", "sweep", "--sweep=prior.scale=0.02,0.5", "to grow a grid, give --config too"),
        ("gp", "stopped", "--nodry_run", "a folder of pacbayes train"),
        ("train", "sweep", "--nodry_run", "a folder of pacbayes sweep"),
        ("train", "kernel_cache", "--nodry_run", "holds nothing to resume"),
    ],
)
def test_resuming_changes_no_setting(command, name, flag, message, tmp_path, capsys):
    folder = copied(name, tmp_path)
    before = contents(folder)
    assert pacbayes(command, f"--workdir={folder}", flag) == 2
    assert message in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize(("name", "message"), [("table", "Put them back"), ("raw_bfloat16", "from Python")])
def test_an_unfinished_run_says_what_it_lacks(name, message, tmp_path, capsys):
    unfinish(folder := copied(name, tmp_path))
    assert pacbayes("train", f"--workdir={folder}") == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_stopped_run_ends_as_the_unbroken_one_did(tmp_path):
    folder = copied("stopped", tmp_path)
    assert pacbayes("train", f"--workdir={folder}", "--config.runtime.progress=false") == 0
    for name, array in saved(FIXTURES / "finished").items():
        np.testing.assert_allclose(saved(folder)[name], array, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_a_stored_sweep_takes_its_operational_fields_from_its_runs(tmp_path):
    folder = copied("sweep", tmp_path)
    kept, lost = run_folders(folder)
    edit_json(kept / "config.json", lambda config: config["data"].update(independent=True, dir=str(tmp_path)))
    edit_json(folder / "sweep.json", lambda manifest: manifest.update(cells=["prior.scale"]))
    shutil.rmtree(lost)
    unfinish(folder)
    assert pacbayes("sweep", f"--workdir={folder}") == 0
    assert run_folders(folder) == [kept, lost]
    data = read_json(lost / "config.json")["data"]
    assert (data["independent"], data["dir"]) == (True, str(tmp_path))
    assert [best["scope"] for best in read_json(folder / "result.json")["best"]] == [
        "overall",
        "cell",
        "cell",
    ]


@pytest.mark.slow
def test_a_sweep_that_stopped_before_any_run_keeps_its_operational_fields(tmp_path):
    assert pacbayes(*sweep_arguments(tmp_path, {"prior.scale": "0.02,0.03"}, {"data.independent": True})) == 0
    names = run_folders(tmp_path)
    shutil.rmtree(tmp_path / "runs")
    unfinish(tmp_path)
    assert pacbayes("sweep", f"--workdir={tmp_path}") == 0
    assert run_folders(tmp_path) == names
    assert all(read_json(run / "config.json")["data"]["independent"] for run in names)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["gp", "sweep"])
def test_a_function_space_folder_resumes_but_never_says_where_to_write(command, tmp_path):
    sweep = copied("gp_sweep", tmp_path)
    run = run_folders(sweep)[0]
    for each in run_folders(sweep):
        edit_json(each / "config.json", lambda config: config["runtime"].update(kernel_cache=f"{tmp_path}/x"))
    folder, bound = sweep if command == "sweep" else run, read_json(run / "result.json")["bound"]
    unfinish(sweep, run)
    assert pacbayes(command, f"--workdir={folder}") == 0
    assert read_json(run / "result.json")["posterior_bound"] == pytest.approx(bound, abs=0.01)
    assert not (tmp_path / "x").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "sweep"])
def test_a_folders_code_runs_only_if_it_is_named_again(command, tmp_path, monkeypatch, capsys):
    module, folder = f"optimiser_of_{command}", tmp_path / "run"
    (tmp_path / f"{module}.py").write_text(OPTIMISER)
    monkeypatch.syspath_prepend(tmp_path)
    own = {"train.optimizer": f"{module}:build"}
    if command == "train":
        started, flag = small_arguments(folder, own), f"--config.train.optimizer={module}:build"
    else:
        started, flag = sweep_arguments(folder, own), f"--sweep=train.optimizer={module}:build"
    assert pacbayes(*started) == 0
    del sys.modules[module]

    assert pacbayes(command, f"--workdir={folder}") == 0
    unfinish(folder)
    assert pacbayes(command, f"--workdir={folder}") == 2
    assert f"name it again: {flag.rpartition('=')[0]}=" in one_line(capsys.readouterr().err)
    assert module not in sys.modules

    (tmp_path / f"{module}.py").write_text(OPTIMISER + "# Edited.\n")
    assert pacbayes(command, f"--workdir={folder}", flag) == 2
    assert "has changed since" in capsys.readouterr().err
    (tmp_path / f"{module}.py").write_text(OPTIMISER)
    assert pacbayes(command, f"--workdir={folder}", flag) == 0
    assert (folder / "result.json").exists()
