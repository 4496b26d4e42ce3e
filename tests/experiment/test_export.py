"""An exported file is the certified network, says what is true of it, and is otherwise not written."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import export_models
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from guarantee_support import X, Y, edit_json, fit, linear, one_line
from scipy import special, stats
from support import pacbayes, read_json, saved
from table_support import HEADER, people, table_arguments, write_csv

import pacbayes_jax
from pacbayes_jax.models._onnx import model as writer

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent / "format_1"
COLUMNS = ["patient", *HEADER]
ROWS = [[f"p{int(index**0.8)}", *row] for index, row in enumerate(people())]  # Groups of unequal sizes.
for _row in ROWS[::9]:
    _row[2], _row[4] = "n/a", "=yes"  # A missing category, and some errors.


class Exported:
    """A file, as someone without this package would use it."""

    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        self.text = self.session.get_modelmeta().custom_metadata_map

    def __getitem__(self, key):
        return json.loads(self.text[key])

    def logits(self, x):
        return self.session.run(["logits"], {"x": x})[0]

    def logits_of_rows(self, rows):
        """Feeds the columns as pandas reads them."""
        table, kinds = pd.DataFrame(rows), {each.name: each.type for each in self.session.get_inputs()}
        feed = {
            name: table[name].to_numpy(object)
            if kind == "tensor(string)"
            else pd.to_numeric(table[name].astype(str).str.replace(",", ""), errors="coerce").to_numpy(float)
            for name, kind in kinds.items()
        }
        return self.session.run(["logits"], feed)[0]


def export(folder, output, *flags):
    return pacbayes("export", f"--workdir={folder}", f"--output={output}", *flags)


def export_fit(fitted, tmp_path, model, x=X, y=Y):
    fitted.save(tmp_path / "run")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    flags = [f"--config.data.path={tmp_path / 'data.npz'}", f"--config.model.name={model}"]
    return export(tmp_path / "run", tmp_path / "model.onnx", *flags)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    data = write_csv(folder / "people.csv", [COLUMNS, *ROWS])
    fields = {"data.group": "patient", "certificate.per_class": True, "network.method": "draw"}
    assert pacbayes(*table_arguments(folder / "run", data, fields)) == 0
    return folder / "run"


def test_a_tables_file_makes_the_certified_errors_by_group_and_class(run, tmp_path):
    assert export(run, tmp_path / "model.onnx") == 0
    file, result = Exported(tmp_path / "model.onnx"), read_json(run / "result.json")
    rows = pd.DataFrame(ROWS, columns=COLUMNS).iloc[saved(run)["bound_indices"]]
    labels = np.array(file["classes"])[file.logits_of_rows(rows.to_dict("records")).argmax(axis=1)]
    rows, stated = rows.assign(wrong=labels != rows.outcome), result["network"]
    assert 0 < rows.groupby("patient").wrong.mean().sum() == pytest.approx(stated["errors"])
    for name, own in rows.groupby("outcome"):
        errors = own.groupby("patient").wrong.mean().sum()
        assert errors == pytest.approx(file["network"]["per_class"][name]["errors"])
    assert (file["bound"], file["confidence"]) == (stated["bound"], pytest.approx(1 - stated["delta"]))
    notes = file["notes"]
    if stated["bound"] >= result["majority_class_error"]:  # The draw's luck decides that.
        assert "does NOT beat always guessing" in notes.pop()
    assert (file["assumptions"], notes[:-1]) == (result["assumptions"], result["data"]["notes"])
    assert "an average over the groups that have that class" in notes[-1]
    assert file.text["statement"] == repr(pacbayes_jax.load(run).network)
    assert file.text["data_fingerprint"] == result["data"]["fingerprint"]
    assert file.text["weights_fingerprint"] == result["weights_fingerprint"]


def test_the_file_gives_predicts_probabilities_on_awkward_rows(run, tmp_path, capsys):
    text = """income,note,city,age
"1,234.5",x,Oslo,40
NA,x, Zu\u0308rich ,1e6
-1e9,x,Atlantis,?
,x,NULL,61.5
700,x,,<NA>
700,x,oslo,50
"""
    text += "700,x,Oslo,50\n" * 100  # With mostly awkward rows, the labels would not be certified.
    (tmp_path / "new.csv").write_text(text, encoding="utf-8")
    assert export(run, tmp_path / "model.onnx") == 0
    capsys.readouterr()
    flags = [f"--workdir={run}", f"--input={tmp_path / 'new.csv'}", "--probabilities"]
    assert pacbayes("predict", *flags, "--predictor=network") == 0
    printed = capsys.readouterr()
    header, *rows = csv.reader(io.StringIO(printed.out))
    logits = Exported(tmp_path / "model.onnx").logits_of_rows(csv.DictReader(io.StringIO(text)))
    assert header == ["example", "label", "probability of =yes", "probability of no"]
    assert [row[1] for row in rows] == [["'=yes", "no"][place] for place in logits.argmax(axis=1)]
    np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float), special.softmax(logits, 1), rtol=1e-4)
    assert "the fixed network, one draw" in one_line(printed.err) and "stochastic" not in printed.err

    assert pacbayes("predict", *flags, "--predictor=stochastic") == 0
    printed = capsys.readouterr()
    assert "the stochastic network" in one_line(printed.err) and "one draw" not in one_line(printed.err)
    for row in list(csv.reader(io.StringIO(printed.out)))[1:]:
        assert (row[1] == "no") == (float(row[3]) > 0.5)


def test_a_dataframes_columns_go_in_raw_or_encoded(tmp_path):
    frame = pd.DataFrame({"grade": pd.Categorical(np.resize([1.0, 2.0, np.nan], 200)), "a": X[:, 0]})
    frame["day"] = np.resize(pd.to_datetime(["2024-05-01 00:00", "2024-05-02 09:30"]), 200)
    fitted = fit("mlp", frame, hidden=(4,), objective="sgd")
    fitted.save(tmp_path / "run")
    frame.assign(label=Y).to_csv(data := tmp_path / "data.csv", index=False)
    assert export(tmp_path / "run", tmp_path / "model.onnx", f"--config.data.path={data}") == 0
    days = (frame.day - pd.Timestamp(0)) / pd.Timedelta(days=1)
    logits = Exported(tmp_path / "model.onnx").logits_of_rows(frame.assign(day=days, a=frame.a.astype(str)))
    np.testing.assert_allclose(special.softmax(logits, 1), fitted.network.predict_proba(frame), atol=1e-5)

    assert export(tmp_path / "run", tmp_path / "model.onnx", f"--config.data.path={data}", "--encoded") == 0
    file, gaps = Exported(tmp_path / "model.onnx"), frame.assign(a=np.nan)
    [_, day], [grade] = file["encoding"]["numbers"], file["encoding"]["categories"]
    one_hot = np.resize(["1", "2", ""], 200)[:, None] == grade["values"]
    logits = file.logits(np.float32(np.column_stack([gaps.a, (days - day["mean"]) / day["spread"], one_hot])))
    np.testing.assert_allclose(special.softmax(logits, 1), fitted.network.predict_proba(gaps), atol=1e-5)


def test_uint8_images_go_in_as_they_are_and_one_output_becomes_two(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (200, 4, 4, 1), dtype=np.uint8)
    y = images[:, 0, 0, 0] > 127
    fitted = fit(export_models.one_output, images, y, objective="sgd")
    assert export_fit(fitted, tmp_path, "export_models:one_output", images, y) == 0
    file = Exported(tmp_path / "model.onnx")
    assert file["classes"] == ["False", "True"] and "encoding" not in file.text
    probabilities = special.softmax(file.logits(images), 1)
    np.testing.assert_allclose(probabilities, fitted.network.predict_proba(images), atol=1e-5)


def test_an_earlier_sweeps_winner_is_corrected_for_the_search_unless_it_was_moved(tmp_path, capsys):
    assert export(shutil.copytree(FIXTURES / "sweep", tmp_path / "sweep"), tmp_path / "model.onnx") == 0
    file, sweep = Exported(tmp_path / "model.onnx"), pacbayes_jax.load(FIXTURES / "sweep")
    stated = file["network"]
    expected = stats.beta.isf(stated["delta"] / 2, stated["errors"] + 1, stated["n"] - stated["errors"])
    assert file["bound"] == sweep.network.bound == pytest.approx(expected)
    assert "corrected for a search" in one_line(file.text["statement"])

    moved = shutil.copytree(next((FIXTURES / "sweep" / "runs").iterdir()), tmp_path / "moved")
    edit_json(moved / "run.json", lambda header: header.update(in_sweep=True))
    assert export(moved, tmp_path / "model.onnx") == 0
    file = Exported(tmp_path / "model.onnx")
    assert not file["certified"] and not {"bound", "confidence", "network"} & file.text.keys()
    assert "NOT GUARANTEED" in file.text["statement"] and "NOT CERTIFIED" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda network: network.update(errors=network["errors"] - 0.25), "model's errors are"),
        (lambda network: network.update(errors=network["errors"] + 0.25), "model's errors are"),
        (lambda network: network.update(n=network["n"] + 1), "model's errors are"),
        (lambda network: network["per_class"]["no"].update(errors=99), "errors on the class 'no' are"),
        (lambda network: network.update(bound=network["bound"] - 1e-4), "does not follow"),
    ],
)
def test_other_errors_than_the_certified_are_refused(run, tmp_path, capsys, change, message):
    folder = shutil.copytree(run, tmp_path / "run")
    edit_json(folder / "result.json", lambda result: change(result["network"]))
    assert export(folder, tmp_path / "model.onnx") == 1
    assert message in capsys.readouterr().err and list(tmp_path.iterdir()) == [folder]


def test_a_wrong_conversion_is_refused_and_an_earlier_file_kept(run, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(writer._RULES, "max", writer._RULES["min"])
    (output := tmp_path / "model.onnx").write_bytes(b"earlier")
    assert export(run, output) == 1
    assert "otherwise than the certified network" in capsys.readouterr().err
    assert output.read_bytes() == b"earlier" and list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_near_tie_that_tips_never_lowers_a_bound(tmp_path, monkeypatch, sign):
    """Another runtime is stood in for by a shift of the logits, far smaller than they are."""
    x = X.copy()
    x[::3] *= 1e-5  # These lie close to a boundary that goes through 0.
    y = np.where((x[:, 0] > 0) & (np.arange(200) % 3 > 0), "up", "down")
    fitted = fit(linear, x, y, objective="sgd", steps=1, learning_rate=1e-9, per_class=True)
    exact, shift = writer.run, np.float32([0, sign * 1e-4])
    monkeypatch.setattr(writer, "run", lambda content, x: exact(content, x) + shift)
    assert export_fit(fitted, tmp_path, "guarantee_support:linear", x, y) == 0

    file, rows = Exported(tmp_path / "model.onnx"), saved(tmp_path / "run")["bound_indices"]
    made = np.count_nonzero(np.array(file["classes"])[(file.logits(x[rows]) + shift).argmax(1)] != y[rows])
    assert np.sign(made - fitted.network.errors) == sign
    errors = max(made, fitted.network.errors)
    assert file["bound"] == pytest.approx(stats.beta.isf(0.035 / 3, errors + 1, len(rows) - errors))
    assert file["network"]["per_class"]["down"]["errors"] - fitted.network.per_class["down"].errors == (
        errors - fitted.network.errors
    )
    assert f"this file's errors are {made} of" in one_line(file.text["statement"])


@pytest.mark.parametrize(
    ("trained", "named", "message"),
    [
        ("gamma", "gamma", "uses the operation lgamma"),
        ("plain", "edited", "has been edited"),
    ],
)
def test_a_model_that_cannot_be_exported_is_bad_input(tmp_path, capsys, trained, named, message):
    fitted = fit(getattr(export_models, trained), objective="sgd")
    assert export_fit(fitted, tmp_path, f"export_models:{named}") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "model.onnx").exists()


def test_bad_input_names_its_cause(run, tmp_path, capsys, monkeypatch):
    def refusal(folder=run, output=tmp_path / "model.onnx", *flags):
        assert export(folder, output, *flags) == 2
        return capsys.readouterr().err

    other = write_csv(tmp_path / "other.csv", [COLUMNS, *ROWS[1:]])
    assert "not those of the run" in refusal(run, tmp_path / "model.onnx", f"--config.data.path={other}")
    assert "--output is missing" in refusal(output="")
    assert "ends in .onnx" in refusal(output=run / "weights.npz")
    assert "Cannot write" in refusal(output=other / "model.onnx")
    assert "no network of ours" in refusal(next((FIXTURES / "gp_sweep" / "runs").iterdir()))

    without = shutil.copytree(run, tmp_path / "without")
    edit_json(without / "config.json", lambda config: config["network"].update(method="none"))
    edit_json(without / "result.json", lambda result: result.update(network=None))
    assert "network.method=auto" in refusal(without)
    assert pacbayes("predict", f"--workdir={without}", f"--input={other}", "--predictor=network") == 2
    assert "network.method=auto" in capsys.readouterr().err and pacbayes_jax.load(without).network is None

    monkeypatch.delitem(sys.modules, writer.__name__)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install '.[export]'" in refusal()
    assert not list(tmp_path.glob("*onnx*"))
