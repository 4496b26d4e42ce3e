"""The `table` config's recipe trains on awkward tables, and folders of its first recipe keep working."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import assert_identical, contents, pacbayes, read_json, saved
from table_support import HEADER, people, write_csv

from pacbayes_jax._cli.flags import parse_run_flags, parse_sweep_flags
from pacbayes_jax._experiment.config.fields import DEFAULTS, flattened, nested
from pacbayes_jax._experiment.store import checkpoints
from pacbayes_jax._experiment.store.manifest import SweepFolder
from pacbayes_jax._experiment.sweep.plan import make_plan
from pacbayes_jax.configs import table

FIXTURE = Path(__file__).parent / "format_1" / "table"
# What the first release's config set.
RELEASED = DEFAULTS | {
    "data.name": "table",
    "data.test_fraction": 0.1,
    "model.hidden": (64, 64),
    "prior.fraction": 0.5,
    "prior.scale": 0.01,
    "prior.steps": 4000,
    "train.steps": 2000,
    "train.learning_rate": 0.002,
    "train.p_min": 1e-4,
    "kernel.name": "fc",
    "kernel.depth": 2,
}
LATEST = flattened(table.get_config().to_dict())
SHORT = {"prior.steps": 50, "train.steps": 25, "certificate.mc_terms": 500, "runtime.progress": False}


def flags(workdir, fields=None, config="table"):
    overrides = (f"--config.{path}={value}" for path, value in (fields or {}).items())
    return [f"--config={config}", f"--workdir={workdir}", *overrides]


def parsed(workdir, stored, fields=None, config="table"):
    """The config that `pacbayes train` would use in a folder that holds `stored`."""
    (workdir / "config.json").write_text(json.dumps(nested(stored)))
    return parse_run_flags(flags(workdir, fields, config), "weights")[0]


def plan(workdir, sweep, config="table"):
    given = parse_sweep_flags([*flags(workdir, config=config), f"--sweep={sweep}"])
    return make_plan(given.config, given.grid)


@pytest.fixture
def own_data(tmp_path):
    return {"data.path": write_csv(tmp_path / "people.csv", [HEADER, *people()]), "data.label": "outcome"}


def test_the_first_variant_is_the_released_config_and_a_new_folder_gets_the_latest(tmp_path):
    assert parse_run_flags(flags(tmp_path, config="table:first"), "weights")[0] == RELEASED
    assert parse_run_flags(flags(tmp_path), "weights")[0] == LATEST != RELEASED


@pytest.mark.parametrize("recipe", [RELEASED, LATEST])
@pytest.mark.parametrize(
    "fields", [{}, {"prior.learning_rate": 0.01}, {"prior.optimizer": "sgd"}, {"data.name": "digits"}]
)
def test_a_folder_keeps_its_recipe_beside_the_flags(tmp_path, recipe, fields):
    assert parsed(tmp_path, recipe | fields, fields) == recipe | fields


def test_what_the_user_asks_for_is_never_replaced(tmp_path):
    assert parsed(tmp_path, RELEASED, {"prior.optimizer": "adam"})["prior.optimizer"] == "adam"
    assert parsed(tmp_path, LATEST, config="table:first") == RELEASED
    assert parsed(tmp_path, RELEASED, config="mnist_best")["prior.optimizer"] == "adam"
    # Here a flag was dropped from a command of the latest recipe.
    assert parsed(tmp_path, LATEST | {"model.hidden": (64, 64)}) == LATEST


def test_a_users_config_that_starts_from_table_keeps_its_folder(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from pacbayes_jax.configs import table\n"
        "def get_config():\n"
        "    config = table.get_config()\n"
        "    config.model.hidden = (5,)\n"
        "    return config\n"
    )
    stored = RELEASED | {"model.hidden": (5,)}
    assert parsed(tmp_path, stored, config=tmp_path / "mine.py") == stored


@pytest.mark.parametrize("sweep", ["prior.scale=0.01,0.1", "prior.learning_rate=0.01,0.05"])
@pytest.mark.parametrize(("config", "recipe"), [("table:first", RELEASED), ("table", LATEST)])
def test_a_sweep_keeps_its_runs_and_grows_with_its_recipe(tmp_path, sweep, config, recipe):
    folder, first = SweepFolder(tmp_path), plan(tmp_path, sweep, config)
    folder.write_json("sweep.json", folder.extended(first, {}))
    assert plan(tmp_path, sweep) == first
    assert list(plan(tmp_path, "seed=7").runs.values()) == [recipe | {"seed": 7}]


@pytest.mark.slow
def test_a_released_folder_prints_under_its_own_command(tmp_path, capsys):
    folder, data = shutil.copytree(FIXTURE, tmp_path / "run"), str((FIXTURE / "people.csv").resolve())
    stored = flattened(read_json(folder / "config.json")) | {"data.path": data}
    (folder / "config.json").write_text(json.dumps(nested(stored)))
    given = {path: value for path, value in stored.items() if value != RELEASED[path]}
    before = contents(folder)
    assert pacbayes("train", *flags(folder, given)) == 0
    assert "= 0.4824  certificate" in capsys.readouterr().out
    assert pacbayes("train", *flags(folder, given | {"prior.optimizer": "adam"})) == 2
    assert "prior.optimizer is 'sgd' there and 'adam' here. Use" in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.slow
def test_a_stopped_run_of_the_first_recipe_resumes_with_it(tmp_path, own_data, monkeypatch, capsys):
    fields = own_data | SHORT | {"runtime.checkpoint_seconds": 0, "runtime.chunk_steps": 25}
    assert pacbayes("train", *flags(tmp_path / "unbroken", fields, "table:first")) == 0
    save = checkpoints.save

    def save_and_stop(folder, snapshot):
        save(folder, snapshot)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", save_and_stop)
        assert pacbayes("train", *flags(tmp_path / "stopped", fields, "table:first")) == 1
    capsys.readouterr()
    assert pacbayes("train", *flags(tmp_path / "stopped", fields)) == 0
    assert "settings of table:first" in capsys.readouterr().err
    assert_identical(saved(tmp_path / "stopped"), saved(tmp_path / "unbroken"))


@pytest.mark.slow
def test_a_gp_folder_of_the_first_recipe_prints_again(tmp_path, own_data, capsys):
    fields = own_data | {"data.train_size": 60}
    assert pacbayes("gp", *flags(tmp_path / "run", fields, "table:first")) == 0
    printed = capsys.readouterr().out
    assert pacbayes("gp", *flags(tmp_path / "run", fields)) == 0
    assert capsys.readouterr().out == printed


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
    assert pacbayes("train", *flags(tmp_path / "run", SHORT | fields | {"prior.steps": 300})) == 0
    network = read_json(tmp_path / "run" / "result.json")["network"]
    assert network["errors"] < share / 4 * network["n"]
