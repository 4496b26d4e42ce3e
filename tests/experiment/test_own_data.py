"""A user's file and code, from the command line: train, sweep, gp and predict."""

import csv
import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import pacbayes, read_json, reference_draw, reference_logits, run_folders, saved
from table_support import HEADER, as_csv, people, table_arguments, write_csv

pytestmark = pytest.mark.slow

ROWS = people()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    data = write_csv(folder / "people.csv", [HEADER, *ROWS])
    assert pacbayes(*table_arguments(folder / "run", data, {"prior.scale": 0.2})) == 0
    data.unlink()  # Predicting needs the folder alone.
    return folder / "run"


def predicted(capsys, workdir, path, *flags):
    capsys.readouterr()
    assert pacbayes("predict", f"--workdir={workdir}", f"--input={path}", *flags) == 0
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    return header[1], [label for _, label in rows]


def encoded(run, rows):
    fitted = saved(run, "fixed/preprocessing/")
    numbers = (np.array([[float(row[0]), float(row[2] or "nan")] for row in rows]) - fitted["mean"]) / fitted[
        "spread"
    ]
    return np.hstack(
        [np.nan_to_num(numbers), np.array([row[1] for row in rows])[:, None] == fitted["vocabulary/0"]]
    )


def test_a_table_is_described_certified_and_never_stale(tmp_path, capsys):
    data = write_csv(
        tmp_path / "people.csv", [["id", *HEADER], *([str(index), *row] for index, row in enumerate(ROWS))]
    )
    arguments = table_arguments(tmp_path / "run", data, {"data.ignore": "ID"})
    assert pacbayes(*arguments) == 0
    described = capsys.readouterr().err
    for line in (
        "Numbers: 'age', 'income'",
        "Categories (how many): 'city' (3)",
        "Ignored: 'id'",
        "Label: 'outcome'",
    ):
        assert line in described
    result = read_json(tmp_path / "run" / "result.json")
    assert result["certificate"]["bound"] < result["majority_class_error"]

    bound = [
        "gp",
        "--config=table",
        f"--workdir={tmp_path / 'gp'}",
        f"--config.data.path={data}",
        "--config.data.label=-1",
    ]
    assert pacbayes(*bound) == 0
    assert read_json(tmp_path / "gp" / "result.json")["m"] == 270 - 20  # Some rows fit the encoding.
    data.write_text(data.read_text(encoding="utf-8").replace("Oslo", "Bergen"), encoding="utf-8")
    assert (pacbayes(*arguments), pacbayes(*bound)) == (2, 2)
    assert capsys.readouterr().err.count("different data") == 2


def test_the_mean_predictor_is_the_stored_network_whatever_the_files_form(run, tmp_path, capsys):
    expected = np.array(["'=yes", "no"])[
        reference_logits(saved(run, "posterior/loc/"), encoded(run, ROWS)).argmax(axis=1)
    ]
    reordered = [[row[2].replace(".", ","), "x", row[0].replace(".", ","), row[1]] for row in ROWS]
    (tmp_path / "new.csv").write_text(
        as_csv([["Income", "note", "Age", "City"], *reordered], ";"), encoding="utf-16"
    )
    assert predicted(capsys, run, tmp_path / "new.csv", "--predictor=mean") == (
        "label (not certified)",
        expected.tolist(),
    )
    title, labels = predicted(capsys, run, tmp_path / "new.csv", "--predictor=ensemble")
    assert title == "label (not certified)" and np.mean(expected == labels) > 0.9


def test_the_stochastic_predictor_draws_fresh_weights_for_each_row(run, tmp_path, capsys):
    row, rng = ["51", "Oslo", "4000"], np.random.default_rng(0)
    posterior, x = (saved(run, "posterior/loc/"), saved(run, "posterior/scale/")), encoded(run, [row])
    share = np.mean(
        [reference_logits(reference_draw(rng, "gaussian", *posterior), x).argmax() for _ in range(2000)]
    )
    path = write_csv(tmp_path / "new.csv", [HEADER[:3], *[row] * 2000])
    title, labels = predicted(capsys, run, path, "--predictor=stochastic", "--seed=1")
    assert title == "label" and 0.1 < share < 0.9
    assert labels.count("no") / 2000 == pytest.approx(share, abs=0.05)
    again, unseeded = (
        predicted(capsys, run, path, "--predictor=stochastic", *seed)[1] for seed in (["--seed=1"], [])
    )
    assert again == labels != unseeded


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        ([["age", "city"], ["1", "Oslo"]], [], "lacks the column 'income'"),
        ([HEADER[:3], ["old", "Oslo", "1"]], [], "Line 2"),
        ([HEADER], [], "no rows"),
        ([HEADER, ROWS[0]], ["--predictor=best"], "stochastic, mean, ensemble"),
        ([HEADER, ROWS[0]], ["--config.prior.scale=1"], "comes from the folder"),
    ],
)
def test_bad_input_to_predict_is_named(run, tmp_path, capsys, rows, flags, cause):
    assert (
        pacbayes("predict", f"--workdir={run}", f"--input={write_csv(tmp_path / 'new.csv', rows)}", *flags)
        == 2
    )
    assert cause in capsys.readouterr().err


def test_images_are_labelled_alike_from_arrays_and_files(tmp_path, capsys):
    y = np.arange(200) % 2
    x = np.uint8(
        np.random.default_rng(0).integers(0, 100, (200, 4, 4)) + 150 * (np.arange(4) == y[:, None])[..., None]
    )
    np.savez(tmp_path / "data.npz", x=x, y=np.array(["cat", "dog"])[y])
    assert pacbayes(*table_arguments(tmp_path / "run", tmp_path / "data.npz", {"data.label": "y"})) == 0
    (tmp_path / "new").mkdir()
    for index in range(4):
        Image.fromarray(x[index]).save(tmp_path / "new" / f"{index}.png")
    np.save(tmp_path / "new.npy", x[:4] / 255)
    for name in ("new", "new.npy", "data.npz"):
        assert predicted(capsys, tmp_path / "run", tmp_path / name)[1][:4] == ["cat", "dog"] * 2


def test_a_users_model_and_objective_are_swept_and_an_edit_makes_new_runs(tmp_path, monkeypatch, capsys):
    shutil.copy(Path(__file__).parents[1] / "users_models.py", tmp_path / "my_layers.py")
    (tmp_path / "swept_parts.py").write_text("from my_layers import Normalised, mcallester\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    data = write_csv(tmp_path / "people.csv", [HEADER, *ROWS])
    fields = {
        "model.name": "swept_parts:Normalised",
        "objective": "swept_parts:mcallester",
        "certificate.mc_terms": 100,
    }
    arguments = [*table_arguments("sweep", data, fields, "sweep"), "--sweep=prior.scale=0.01,0.03"]
    assert pacbayes(*arguments) == 0
    [best] = read_json(tmp_path / "sweep" / "result.json")["best"]
    assert (best["certificate"]["num_priors"], best["certificate"]["mc_method"]) == (2, "bernstein")
    assert len(predicted(capsys, "sweep", data, "--config.model.name=swept_parts:Normalised")[1]) == 300

    with (tmp_path / "my_layers.py").open("a") as file:
        file.write("# An edit to a file that the named one imports.\n")
    assert pacbayes(*arguments) == 0
    [best] = read_json(tmp_path / "sweep" / "result.json")["best"]
    assert (len(run_folders(tmp_path / "sweep")), best["certificate"]["num_priors"], best["adaptive"]) == (
        4,
        4,
        True,
    )
    assert pacbayes("verify", "--workdir=sweep", "--config.model.name=swept_parts:Normalised") == 1
    assert "extended beyond its menu" in capsys.readouterr().err
