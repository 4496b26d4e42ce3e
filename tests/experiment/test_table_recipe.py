"""The `table` config's recipe trains on awkward tables."""

import numpy as np
import pytest
from support import pacbayes, read_json

SHORT = {"prior.steps": 300, "train.steps": 25, "certificate.mc_terms": 500, "runtime.progress": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "columns", "share", "class_weight"),
    [(200, 400, 0.5, ""), (50, 2, 0.5, ""), (3000, 4, 0.02, "balanced")],
    ids=["wide", "tiny", "imbalanced"],
)
def test_the_recipe_learns_awkward_tables(tmp_path, rows, columns, share, class_weight):
    rng = np.random.default_rng(0)
    y = np.int32(rng.random(rows) < share)
    x = rng.normal(size=(rows, columns))
    x[:, : columns // 2] += 6 * y[:, None]
    np.savez(tmp_path / "data.npz", x=x, y=y)
    fields = {"data.path": tmp_path / "data.npz", "data.label": "y", "train.class_weight": class_weight}
    flags = [f"--config.{path}={value}" for path, value in (SHORT | fields).items()]
    assert pacbayes("train", "--config=table", f"--workdir={tmp_path / 'run'}", *flags) == 0
    network = read_json(tmp_path / "run" / "result.json")["network"]
    assert network["errors"] < share / 4 * network["n"]
