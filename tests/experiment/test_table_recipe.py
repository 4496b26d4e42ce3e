"""The `table` config's recipe trains on awkward tables."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from support import pacbayes, read_json

import pacbayes_jax
from pacbayes_jax._cli.flags import parse_run_flags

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


def noisy(rows=1200):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 12))
    return x, x[:, :3].sum(axis=1) + 2 * rng.normal(size=rows)


VALIDATED = {
    "hidden": (16, 16),
    "prior_validate": True,
    "prior_optimizer": "adam",
    "prior_learning_rate": 0.01,
}
VALIDATED |= {"prior_steps": 2000, "steps": 0, "mc_terms": 50, "progress": False}


@pytest.mark.slow
def test_validation_finds_the_logistic_regression_on_noisy_rows_and_sees_no_bound_example():
    x, risk = noisy()
    y, options = risk > 4, VALIDATED | {"class_weight": "balanced", "per_class": True}
    network = pacbayes_jax.fit("mlp", x, y, **options).network
    seen = np.setdiff1d(np.arange(1200), network.held_out)
    rivals = [
        LogisticRegression(C=c, class_weight="balanced").fit(x[seen], y[seen]) for c in (0.01, 0.1, 1, 10)
    ]
    assert min(np.abs(each.predict_proba(x) - network.predict_proba(x)).max() for each in rivals) < 1e-3
    unvalidated = pacbayes_jax.fit("mlp", x, y, **options | {"prior_validate": False}).network
    assert network.per_class[True].bound < unvalidated.per_class[True].bound - 0.2

    y[network.held_out] = ~y[network.held_out]
    assert np.array_equal(
        pacbayes_jax.fit("mlp", x, y, **options).network.predict_proba(x), network.predict_proba(x)
    )


@pytest.mark.slow
def test_validation_keeps_a_network_where_it_is_needed_and_serves_a_regression():
    x, risk = noisy()
    assert pacbayes_jax.fit("mlp", x[:, :2], x[:, 0] * x[:, 1] > 0, **VALIDATED).network.bound < 0.1
    network = pacbayes_jax.fit("mlp", x, risk, task="regression", max_error=9, **VALIDATED).network
    assert np.abs(network.predict(x) - x[:, :3].sum(axis=1)).mean() < 0.4


def test_table_validates_unless_a_flag_or_a_started_folder_settles_it(tmp_path):
    def validates(*flags):
        return parse_run_flags(["--config=table", f"--workdir={tmp_path}", *flags], "weights").config[
            "prior.validate"
        ]

    assert validates() and validates("--config.prior.steps=9", "--config.prior.validate=true")
    assert not validates("--config.prior.steps=9") and not validates("--config.prior.weight_decay=1")
    shutil.copytree(Path(__file__).parent / "format_1" / "dated", tmp_path, dirs_exist_ok=True)
    assert not validates()
