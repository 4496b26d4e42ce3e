"""A statement says no more than was proven, and what qualifies it goes wherever its number does."""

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
    assert err.startswith(title)
