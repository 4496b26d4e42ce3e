"""A statement says no more than was proven, and what qualifies it goes wherever its number does."""

import html
import json

import numpy as np
import pytest
from guarantee_support import one_line
from support import pacbayes, small_run

import pacbayes_jax
from pacbayes_jax.bounds import Statement

USELESS = "does NOT beat always guessing the commonest class"


def printed(capsys, *arguments):
    capsys.readouterr()
    assert pacbayes(*arguments) == 0
    return one_line(" ".join(capsys.readouterr()))


def metadata_of(path):
    return {each.key: each.value for each in pytest.importorskip("onnx").load(path).metadata_props}


@pytest.mark.parametrize(
    ("deltas", "shown", "confidence"),
    [
        ((0.05 + 0.01,), "94%", 0.94),
        ((0.1 + 0.2,), "70%", 0.7),
        ((0.05, 0.01, 0.01), "93%", 0.93),
        ((0.06 + 1e-13,), "93.99999999%", 0.9399999999999),
    ],
)
def test_a_confidence_loses_only_the_error_of_a_float_sum(deltas, shown, confidence):
    statement = Statement("bound", 0.1, "network", deltas, "it holds.")
    assert f"With probability at least {shown}, it holds." in repr(statement)
    assert statement.confidence == confidence


@pytest.mark.slow
def test_a_bound_that_loses_to_guessing_says_so_everywhere(tmp_path, capsys):
    rng, run = np.random.default_rng(0), tmp_path / "run"
    np.savez(tmp_path / "noise.npz", x=rng.normal(size=(600, 3)), y=np.int32(rng.random(600) < 0.3))
    small_run(run, {"data.path": tmp_path / "noise.npz", "certificate.delta": 0.05})
    for command in (
        ["verify"],
        ["predict", f"--input={tmp_path / 'noise.npz'}", "--predictor=network"],
        ["export", f"--output={tmp_path / 'model.onnx'}"],
    ):
        text = printed(capsys, *command, f"--workdir={run}")
        assert f"The hold-out bound {USELESS}" in text
        assert "at least 94%" in text and "93.9999" not in text

    metadata, fitted = metadata_of(tmp_path / "model.onnx"), pacbayes_jax.load(run)
    assert json.loads(metadata["confidence"]) == 0.94
    assert pacbayes("report", f"--workdir={run}") == 0
    tables = [(run / "report" / name).read_text(encoding="utf-8") for name in ("table.md", "runs.csv")]
    for text in (metadata["statement"], metadata["notes"], fitted.network, fitted.notes, *tables):
        assert f"The hold-out bound {USELESS}" in one_line(text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "predictor", "title"),
    [("auto", "network", "Hold-out bound"), ("none", "stochastic", "Risk certificate")],
)
def test_the_command_predicts_by_the_fixed_network_if_there_is_one(
    tmp_path, capsys, method, predictor, title
):
    small_run(tmp_path / "run", {"network.method": method, "prior.scale": 0.3})
    x = np.random.default_rng(0).random((200, 8, 8), np.float32)
    np.save(tmp_path / "new.npy", x)
    capsys.readouterr()
    assert pacbayes("predict", f"--workdir={tmp_path}/run", f"--input={tmp_path}/new.npy", "--seed=0") == 0
    out, err = capsys.readouterr()
    expected = pacbayes_jax.load(tmp_path / "run").predict(x, predictor=predictor, seed=0)
    assert out.split() == ["example,label", *(f"{row},{label}" for row, label in enumerate(expected))]
    assert f"{title}: " in err


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_with_groups_a_class_is_bounded_on_average_over_the_groups_that_have_it(tmp_path, capsys, classes):
    """Most sick patients have one sick row, which shows. A few have ten, which do not."""
    rng, run, patient = np.random.default_rng(0), tmp_path / "run", np.arange(10_000) // 10
    kind = rng.choice(3, 1000, p=[0.45, 0.45, 0.1])[patient]
    shows = (kind == 1) & (np.arange(10_000) % 10 == 0)
    x = np.float32(rng.normal(size=(10_000, 2)) + 10 * shows[:, None])
    y = np.where(shows | (kind == 2), "sick", np.where(patient % 20 < classes - 2, "unsure", "well"))
    np.savez(tmp_path / "rows.npz", x=x, y=y, patient=patient)
    data = {"data.path": tmp_path / "rows.npz", "data.group": "patient", "data.train_size": 0}
    small_run(run, data | {"certificate.per_class": True})

    network = pacbayes_jax.load(run).network
    assert np.mean(network.predict(x)[y == "sick"] != "sick") > 0.6 > 0.4 > network.per_class["sick"].bound
    wording = {
        2: "the share of a group's 'sick' rows that it gets right, on average over groups that have any",
        3: "misclassifies, on average over the groups that have each class, at most",
    }[classes]
    for text in (
        one_line(network),
        printed(capsys, "verify", f"--workdir={run}"),
        printed(capsys, "export", f"--workdir={run}", f"--output={tmp_path / 'model.onnx'}"),
    ):
        assert wording in text and "of a group's rows, on average over 400 groups" in text
        assert "the share of 'sick'" not in text

    assert pacbayes("report", f"--workdir={run}") == 0
    page, *tables = (
        html.unescape((run / "report" / name).read_text(encoding="utf-8"))
        for name in ("certificate.html", "table.md", "runs.csv")
    )
    assert "the share of 'sick'" not in page and "every error is an average over groups" in one_line(
        tables[0]
    )
    for text in (page, *tables, metadata_of(tmp_path / "model.onnx")["notes"]):
        assert "an average over the groups that have that class" in one_line(text)
