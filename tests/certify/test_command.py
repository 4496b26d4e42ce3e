"""`pacbayes certify` on columns and on ONNX files, and the commands that follow it."""

import hashlib
import io
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from certify_support import as_given, sample
from onnx import TensorProto, helper, numpy_helper
from scipy import special
from support import pacbayes, read_json

import pacbayes_jax
from pacbayes_jax.models._onnx import additions

SCORES, Y = sample(0, 1200)
TABLE = pd.DataFrame(
    {
        "a": special.logit(SCORES).round(4),
        "b": np.random.default_rng(1).normal(size=1200).round(4),
        "site": np.array(["=north", "<b>south"])[np.arange(1200) % 2],
        "status": np.array(["well", "sick"])[Y],
    }
).assign(risk=lambda table: special.expit(table.a), call=lambda table: np.where(table.a > 0, "sick", "well"))
REQUIRED = ["--positive=sick", "--at_least=sensitivity=0.9"]
EXPECTED = {"positive": "sick", "at_least": {"sensitivity": 0.9}}


@pytest.fixture
def certify(tmp_path):
    def run(*flags, table=TABLE, **saving):
        table.to_csv(tmp_path / "rows.csv", index=False, **saving)
        given = [f"--workdir={tmp_path / 'run'}", f"--input={tmp_path / 'rows.csv'}", "--label=status"]
        return pacbayes("certify", *given, *flags)

    return run


def predicted(tmp_path, capsys, *flags):
    capsys.readouterr()
    assert (
        pacbayes("predict", f"--workdir={tmp_path / 'run'}", f"--input={tmp_path / 'rows.csv'}", *flags) == 0
    )
    return pd.read_csv(io.StringIO(capsys.readouterr().out))


def linear_file(path, weights, last, opset=13, **saving):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node(last, ["z"], ["out"])]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", size])]
        for name, size in (("x", 2), ("out", len(weights[0])))
    ]
    graph = helper.make_graph(nodes, "linear", *ends, [numpy_helper.from_array(np.float32(weights), "w")])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path, **saving
    )
    return [f"--model={path}", "--ignore=site,risk,call"]


@pytest.mark.parametrize(
    "saving", [{}, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}], ids=["plain", "excel"]
)
def test_a_column_of_scores_gives_what_python_does(certify, tmp_path, capsys, saving):
    assert certify("--score=risk", "--by=site", *REQUIRED, **saving) == 0
    expected = pacbayes_jax.certify(as_given, TABLE.risk, TABLE.status, by=TABLE.site, **EXPECTED)
    found = pacbayes_jax.load(tmp_path / "run")
    assert (found.threshold, found.limits, found.subgroups) == (
        expected.threshold,
        expected.limits,
        expected.subgroups,
    )
    assert predicted(tmp_path, capsys).label.tolist() == expected.predict(TABLE.risk).tolist()
    page = (tmp_path / "run" / "report" / "certificate.html").read_text()
    first_screen = page[page.index("<main>") : page.index("Assumptions and warnings")]
    assert "90.00%" in first_screen and str(found.threshold) in first_screen
    assert "&lt;b&gt;south" in page and not {"prior", "posterior", "KL"} & set(first_screen.split())


def test_verify_reads_the_file_again(certify, tmp_path, capsys):
    assert certify("--prediction=call", "--confidence=0.99") == 0
    assert read_json(tmp_path / "run" / "result.json")["bound"] == pytest.approx(
        pacbayes_jax.certify(as_given, TABLE.call, TABLE.status, confidence=0.99).bound
    )
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 0
    assert "at a confidence of 99%" in capsys.readouterr().out
    assert pacbayes("report", f"--workdir={tmp_path / 'run'}") == 0
    assert certify("--prediction=call", "--confidence=0.99", table=TABLE.assign(call=TABLE.status)) == 2
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 1
    assert "are not the stored ones" in capsys.readouterr().err


def test_a_file_of_predictions_needs_no_jax(tmp_path):
    TABLE[["status", "call"]].to_csv(tmp_path / "rows.csv", index=False)
    code = (
        "import sys; from pacbayes_jax._cli.main import main; "
        "assert not main('certify --workdir=run --input=rows.csv --label=status --prediction=call'.split()); "
        "assert not main('report --workdir=run'.split()); sys.exit('jax' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "sensitivity at least" in done.stdout, done.stderr


def test_dependent_rows_stop_it_but_predictions_of_many_classes_do_not(certify, tmp_path, capsys):
    visits = TABLE.loc[np.arange(1200) // 4, ["status", "call"]].assign(patient=np.arange(1200) // 4)
    for flags in ([], ["--ignore=patient"]):
        assert certify("--prediction=call", *flags, table=visits) == 2
        assert "repeated identifier" in capsys.readouterr().err
    assert certify("--prediction=call", "--group=patient", table=visits) == 0
    assert read_json(tmp_path / "run" / "result.json")["rates"]["n"] == 300
    labels = np.random.default_rng(0).integers(0, 100, 3000)
    many = pd.DataFrame({"status": labels, "call": np.where(np.arange(3000) % 9, labels, 0)})
    assert certify("--prediction=call", f"--workdir={tmp_path / 'many'}", table=many) == 0


@pytest.mark.parametrize(
    ("weights", "last", "opset"),
    [([[1], [0]], "Sigmoid", 11), ([[1, 0], [0, 0]], "Identity", 18), ([[1, 0], [0, 0]], "Softmax", 13)],
)
def test_an_onnx_files_threshold_travels_into_predict_and_a_copy(
    certify, tmp_path, capsys, weights, last, opset
):
    path, copy = tmp_path / "model.onnx", tmp_path / "copy.onnx"
    assert certify(*linear_file(path, weights, last, opset), *REQUIRED) == 0
    expected = pacbayes_jax.certify(as_given, TABLE.risk, TABLE.status, **EXPECTED)
    labels, found = expected.predict(TABLE.risk).tolist(), pacbayes_jax.load(tmp_path / "run")
    assert found.limits == expected.limits and found.predict(TABLE.iloc[:, ::-1]).tolist() == labels
    assert predicted(tmp_path, capsys).label.tolist() == labels
    for command in (["verify"], ["export", f"--output={copy}"], ["report"]):
        assert pacbayes(*command, f"--workdir={tmp_path / 'run'}") == 0
    assert (
        onnxruntime.InferenceSession(copy).run(["label"], {"x": np.float32(TABLE[["a", "b"]])})[0].tolist()
        == labels
    )
    page = (tmp_path / "run" / "report" / "certificate.html").read_text()
    assert all(hashlib.sha256(each.read_bytes()).hexdigest() in page for each in (path, copy))

    linear_file(path, np.multiply(weights, 1.00001), last, opset)
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 1
    assert pacbayes("predict", f"--workdir={tmp_path / 'run'}", f"--input={tmp_path / 'rows.csv'}") == 2


@pytest.mark.parametrize("opset", [13, 18])
def test_abstaining_travels_too(certify, tmp_path, capsys, opset):
    flags = linear_file(tmp_path / "model.onnx", [[1, 0], [0, 0]], "Identity", opset)
    assert certify(*flags, "--at_least=accuracy=0.92") == 0
    labels = predicted(tmp_path, capsys, "--probabilities").label.fillna("")
    assert pacbayes("export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'copy.onnx'}") == 0
    [own] = onnxruntime.InferenceSession(tmp_path / "copy.onnx").run(
        ["label"], {"x": np.float32(TABLE[["a", "b"]])}
    )
    assert own.tolist() == labels.tolist() and set(own) == {"", "sick", "well"}


def test_an_interval_travels_too_and_weights_beside_the_file_count(certify, tmp_path, capsys):
    beside = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}
    flags = linear_file(tmp_path / "model.onnx", [[2], [0]], "Identity", **beside)
    regression = ["--task=regression", "--max_error=5", "--at_least=coverage=0.8"]
    assert certify(*flags, *regression, table=TABLE.assign(status=2 * TABLE.a + TABLE.b)) == 0
    ends = predicted(tmp_path, capsys)[["low", "high"]]
    assert pacbayes("export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'copy.onnx'}") == 0
    session = onnxruntime.InferenceSession(tmp_path / "copy.onnx")
    assert np.allclose(session.run(["low", "high"], {"x": np.float32(TABLE[["a", "b"]])}), ends.T)
    assert 1.28 < (ends.high - ends.low).mean() / 2 < 1.5
    (tmp_path / "weights.data").write_bytes(np.float32([2.000001, 0]).tobytes())
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 1


def test_the_subgroups_column_need_be_no_input_of_a_model(certify, tmp_path, capsys):
    [model, _] = linear_file(tmp_path / "model.onnx", [[1, 0], [0, 0]], "Identity")
    assert certify(model, "--by=site", table=TABLE.iloc[:, :4]) == 0
    assert predicted(tmp_path, capsys).label.tolist() == TABLE.call.tolist()


def test_a_files_labels_come_back_as_the_booleans_that_they_spell(tmp_path):
    linear_file(path := tmp_path / "model.onnx", [[0, 1], [0, 0]], "Identity")
    additions.give_label(model := onnx.load(path), "out", ["False", "True"], True, None, None)
    onnx.save(model, path)
    x = TABLE[["a", "b"]].to_numpy()
    assert pacbayes_jax.certify(path, x, Y == 1).predict(x).tolist() == (TABLE.a > 0).tolist()


def test_arrays_in_a_file(tmp_path):
    flags = linear_file(tmp_path / "model.onnx", [[0, 1], [0, 0]], "Identity")[:1]
    np.savez(tmp_path / "rows.npz", x=TABLE[["a", "b"]], y=Y)
    assert (
        pacbayes(
            "certify",
            f"--workdir={tmp_path / 'run'}",
            f"--input={tmp_path / 'rows.npz'}",
            "--label=y",
            *flags,
        )
        == 0
    )
    in_python = pacbayes_jax.certify(tmp_path / "model.onnx", TABLE[["a", "b"]].to_numpy(), Y)
    assert (
        pacbayes_jax.load(tmp_path / "run").bound
        == in_python.bound
        == pacbayes_jax.certify(as_given, TABLE.a > 0, Y).bound
    )
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "exactly one of"),
        (["--prediction=nothing"], "no column"),
        (["--prediction=status"], "is the label"),
        (["--prediction=risk"], "If they are scores"),
        (["--prediction=call", *REQUIRED], "needs scores"),
        (["--score=a", *REQUIRED], "outside the range"),
        (["--score=call", *REQUIRED], "Line 2"),
        (["--score=risk", "--at_least=sensitivity=0.9"], "needs the positive class"),
        (["--score=risk", "--positive=sick", "--at_least=sensitivity=0.999"], "it would take at least 3,688"),
        (["--prediction=call", "--by=status"], "no negative example"),
        (["--model=model.joblib"], "no pickle"),
        (["--model=missing.onnx"], "Cannot load"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(certify, tmp_path, capsys, flags, message):
    assert certify(*flags) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
