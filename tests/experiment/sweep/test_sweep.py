import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import psutil
import pytest
from support import (
    assert_close_runs,
    assert_identical,
    contents,
    pacbayes,
    read_json,
    run_folders,
    running,
    saved,
    small_arguments,
    steps_saved,
    sweep_arguments,
)

from pacbayes_jax._base.machine import Machine
from pacbayes_jax._methods.metrics import read_metrics
from pacbayes_jax._methods.pac_bayes import capacity
from pacbayes_jax._runs import single
from pacbayes_jax._runs.config.fields import completed, flattened
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax.training._grid import Grid

pytestmark = pytest.mark.slow

SCALES = {"prior.scale": "0.02,0.03,0.04,0.05,0.06"}
FOUR_DEVICES = [
    "env",
    "JAX_PLATFORMS=cpu",
    "XLA_FLAGS=--xla_force_host_platform_device_count=4",
    sys.executable,
]

# Runs the command, and prints how often the step was traced, and how states and certificates were spread.
OBSERVED = """
import json, sys
import jax
from pacbayes_jax._cli.main import main
from pacbayes_jax._methods.pac_bayes import measuring
from pacbayes_jax.training import _grid as grid, _recipe

traces, shares, trace, advance = [], set(), _recipe.one_step, grid.Grid.advance

def counting(recipe, run, *arguments):
    traces.append(bool(run.prior.scale))
    return trace(recipe, run, *arguments)

def watching(self, steps):
    advance(self, steps)
    arrays = jax.tree.leaves((self.runs.prior.loc, self.states))
    for array in arrays if self.states.parameters.log_ratio else ():
        shares.add(tuple((shard.device.id, len(shard.data)) for shard in array.addressable_shards))

certified_on, certificate = set(), measuring._certificate

def certifying(*arguments):
    certified_on.add(jax.numpy.zeros(1).device.id)
    return certificate(*arguments)

_recipe.one_step, grid.Grid.advance, measuring._certificate = counting, watching, certifying
assert main(sys.argv[1:]) == 0
print(json.dumps({"traces": sum(traces), "shares": list(shares), "certified_on": sorted(certified_on)}))
"""


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("reference")
    assert pacbayes(*sweep_arguments(workdir, SCALES)) == 0
    return workdir


def assert_matches(reference, workdir):
    assert len(run_folders(reference)) == 5
    for folder in run_folders(reference):
        ours = workdir / "runs" / folder.name
        assert_close_runs(ours, folder)
        assert [json.loads(row)["step"] for row in (ours / "metrics.jsonl").read_text().splitlines()] == [
            20,
            40,
            60,
        ]
    assert not list(workdir.rglob("checkpoints"))


def training_figures(folder):
    rows = [row for row in read_metrics(folder) if row.pop("stage") == "train"]
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


def assert_each_matches_a_run_alone(sweep, tmp_path):
    for folder in run_folders(sweep):
        single.run(Spec(completed(flattened(read_json(folder / "config.json")))), tmp_path / folder.name)
        assert_close_runs(folder, tmp_path / folder.name)
        together, alone = (training_figures(each) for each in (folder, tmp_path / folder.name))
        assert len(together) == 3
        assert together == [pytest.approx(row, rel=0.01, abs=0.002) for row in alone]


def test_runs_match_runs_alone_and_share_one_learnt_prior(reference, tmp_path):
    assert_each_matches_a_run_alone(reference, tmp_path)
    first, *others = run_folders(reference)
    for folder in others:
        assert_identical(saved(folder, "prior/loc/"), saved(first, "prior/loc/"))
    assert len(list((reference / "priors").iterdir())) == 1


def test_every_traced_field_reaches_its_own_run(tmp_path):
    one = {
        "seed": 1,
        "prior.scale": 0.05,
        "prior.learning_rate": 0.05,
        "prior.momentum": 0.5,
        "model.init_gain": 2,
    }
    other = {"train.learning_rate": 0.01, "train.momentum": 0.5, "train.p_min": 0.05, "train.eta": 0.1}
    other |= {"train.lambda_learning_rate": 0.1, "certificate.delta": 1e-9}
    grid = [{"objective": objective} | each for objective in ("pb_lambda", "bbb") for each in (one, other)]
    (tmp_path / "mine.py").write_text(
        f"from pacbayes_jax.configs.quickstart import get_config\ndef get_sweep(hyper): return {grid}"
    )
    assert pacbayes(*sweep_arguments(tmp_path / "sweep", {}), f"--config={tmp_path}/mine.py") == 0
    assert len(run_folders(tmp_path / "sweep")) == 4
    assert_each_matches_a_run_alone(tmp_path / "sweep", tmp_path)


@pytest.mark.parametrize(("chunk_runs", "share"), [(0, 2), (4, 1)])
def test_four_devices_share_five_runs_and_one_trace(reference, tmp_path, chunk_runs, share):
    arguments = sweep_arguments(tmp_path, SCALES, {"sweep.chunk_runs": chunk_runs})
    output = subprocess.check_output([*FOUR_DEVICES, "-c", OBSERVED, *arguments], text=True)
    assert json.loads(output.splitlines()[-1]) == {
        "traces": 1,
        "shares": [[[device, share] for device in range(4)]],
        "certified_on": [0, 1, 2, 3],
    }
    assert_matches(reference, tmp_path)


def test_a_run_alone_shares_its_batch_only_if_that_is_large(tmp_path):
    def messages(name, overrides, least_share):
        code = (
            "import sys; from pacbayes_jax._cli.main import main; "
            "from pacbayes_jax._methods.pac_bayes import capacity; "
            f"capacity._LEAST_SHARE = {least_share}; sys.exit(main(sys.argv[1:]))"
        )
        command = [*FOUR_DEVICES, "-c", code, *small_arguments(tmp_path / name, overrides)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    # A batch of 1,200 makes 1,200 x (64 + 40 + 10) activations, which is three shares of 40,000.
    large = {"data.train_size": 0, "model.hidden": (40,), "prior.fraction": 0.0}
    large |= {"train.steps": 5, "train.batch_size": 1200, "certificate.mc_terms": 2}
    assert "3 devices share each batch of train" in messages("large", large, 40_000)
    assert pacbayes(*small_arguments(tmp_path / "alone", large)) == 0
    assert_close_runs(tmp_path / "large", tmp_path / "alone")
    assert "share each batch" not in messages("small", large, capacity._LEAST_SHARE)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_sweep_resumes_on_another_device_count(reference, tmp_path, capsys, number):
    slow = sweep_arguments(tmp_path, SCALES, {"runtime.chunk_steps": 5, "runtime.checkpoint_seconds": 0})

    def two_have_saved():
        return sum(bool(steps_saved(folder, "train")) for folder in run_folders(tmp_path)) >= 2

    with running([*FOUR_DEVICES, "-m", "pacbayes_jax", *slow], until=two_have_saved) as process:
        assert psutil.Process(process.pid).net_connections("inet") == []
        process.send_signal(signal.SIGSTOP)
        assert pacbayes(*sweep_arguments(tmp_path, SCALES)) == 2
        assert "Another process" in capsys.readouterr().err
        assert pacbayes("report", f"--workdir={tmp_path}") == 0
        assert "5 pending" in capsys.readouterr().out
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        process.communicate(timeout=120)
    assert not (tmp_path / "result.json").exists()
    assert pacbayes(*sweep_arguments(tmp_path, SCALES)) == 0
    assert "Resuming train" in capsys.readouterr().err
    assert_matches(reference, tmp_path)


def test_a_diverged_run_is_recorded_and_leaves_its_neighbours_alone(reference, tmp_path, capsys):
    grid = SCALES | {"train.learning_rate": "0.02,1e25", "prior.learning_rate": "0.1,1e25"}
    assert pacbayes(*sweep_arguments(tmp_path, grid)) == 0
    assert "5 finished, 15 diverged" in capsys.readouterr().out
    assert_matches(reference, tmp_path)
    stages = [
        (read_json(folder / "result.json")["diverged"] or {}).get("stage") for folder in run_folders(tmp_path)
    ]
    assert (stages.count("train"), stages.count("prior")) == (5, 10)
    certificate = read_json(tmp_path / "result.json")["best"][0]["certificate"]
    assert (certificate["num_priors"], certificate["num_candidates"]) == (10, 20)


def test_a_sweep_in_which_every_run_diverges_fails(tmp_path, capsys):
    assert pacbayes(*sweep_arguments(tmp_path, SCALES, {"train.learning_rate": 1e25})) == 1
    assert "Every run diverged" in capsys.readouterr().err
    assert read_json(tmp_path / "result.json")["best"] == []


@pytest.mark.parametrize("most", [2, 0])
def test_chunks_halve_when_memory_runs_out(reference, tmp_path, monkeypatch, capsys, most):
    advance = Grid.advance

    def cramped(self, steps):
        if self.states.step.size > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 1 byte.")
        advance(self, steps)

    monkeypatch.setattr(Grid, "advance", cramped)
    assert pacbayes(*sweep_arguments(tmp_path, SCALES)) == (0 if most else 1)
    assert ("Going on with 2 runs" if most else "A single run does not fit") in capsys.readouterr().err
    if most:
        assert_matches(reference, tmp_path)


ANY_PROBLEM = SimpleNamespace(settings=SimpleNamespace(sweep=SimpleNamespace(chunk_runs=0)))


def test_chunks_are_planned_to_fit_memory(monkeypatch):
    monkeypatch.setattr(capacity, "run_bytes", lambda problem: 10**9)
    for runs in (1, 3, 17, 1000):
        layout = capacity.layout_for(ANY_PROBLEM, runs, Machine(False, 4, 8 * 10**9, 10**12))
        assert layout.devices == min(runs, 4)
        assert layout.per_device == {1: 1, 3: 1, 17: 3, 1000: 4}[runs]


@pytest.mark.parametrize(("open_files", "per_device"), [(10**6, 128), (1024, 32)])
def test_the_cap_on_a_chunk_is_for_each_device(monkeypatch, open_files, per_device):
    monkeypatch.setattr(capacity, "run_bytes", lambda problem: 10**6)
    monkeypatch.setattr(capacity.resource, "getrlimit", lambda kind: (open_files, open_files))
    layout = capacity.layout_for(ANY_PROBLEM, 1024, Machine(False, 8, 8 * 10**9, 10**12))
    assert (layout.devices, layout.per_device) == (8, per_device)


def test_a_grown_grid_runs_only_the_new_values_and_says_what_that_means(tmp_path, capsys):
    assert pacbayes(*sweep_arguments(tmp_path, {"prior.scale": "0.02,0.03"})) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "The search cost 0.0" in printed
    assert "J = 2" in printed
    assert "adaptively" not in printed
    before = contents(tmp_path / "runs")
    for scales in ("0.03,0.04", "0.02"):  # Asking for fewer runs does not undo the search.
        assert pacbayes(*sweep_arguments(tmp_path, {"prior.scale": scales})) == 0
        assert "chosen adaptively" in capsys.readouterr().out
        [best] = read_json(tmp_path / "result.json")["best"]
        assert (best["adaptive"], best["certificate"]["num_priors"]) == (True, 3)
    assert before.items() < contents(tmp_path / "runs").items()
    assert "chosen adaptively" in (tmp_path / "report" / "runs.csv").read_text()


def test_keeping_the_best_leaves_one_set_of_weights(tmp_path):
    assert pacbayes(*sweep_arguments(tmp_path, SCALES, {"sweep.keep_weights": "best"})) == 0
    bounds = {
        folder: read_json(folder / "result.json")["certificate"]["bound"] for folder in run_folders(tmp_path)
    }
    [kept] = tmp_path.glob("runs/*/weights.npz")
    assert kept.parent == min(bounds, key=bounds.get)
    assert kept.parent.name == read_json(tmp_path / "result.json")["best"][0]["run"]


def test_another_config_or_command_is_refused_and_changes_nothing(reference, capsys):
    before = contents(reference)
    for arguments, message in (
        (sweep_arguments(reference, SCALES, {"seed": 5}), "seed is 0 there and 5 here"),
        (small_arguments(reference), "not a whole run's folder"),
        (sweep_arguments(run_folders(reference)[0], SCALES), "not a whole sweep's folder"),
    ):
        assert pacbayes(*arguments) == 2
        assert message in capsys.readouterr().err
    assert contents(reference) == before


def test_a_dry_run_lists_the_work_and_writes_nothing(reference, tmp_path, capsys):
    grid = SCALES | {"objective": "pb_quad,bbb"}
    before = contents(reference)
    for workdir, left in ((tmp_path / "new", 10), (reference, 5)):
        assert pacbayes(*sweep_arguments(workdir, grid), "--dry_run") == 0
        printed = capsys.readouterr().out
        assert printed.count("to do  prior.scale=") == left
        assert all(folder.name in printed for folder in run_folders(reference))
        assert all(word in printed for word in ("Group 2: objective=bbb", "Memory:", "Disk:", "Time:"))
    assert os.listdir(tmp_path) == []
    assert contents(reference) == before


def test_the_dry_run_of_one_run_counts_the_priors_training(tmp_path, capsys):
    assert pacbayes(*small_arguments(tmp_path, {"prior.steps": 2 * 10**9}), "--dry_run") == 0
    assert capsys.readouterr().out.split()[-1] in ("hours", "days")
    assert os.listdir(tmp_path) == []


def test_a_sweep_of_format_1_still_opens_and_grows(tmp_path):
    """The fixture is a released format: never regenerate it."""
    fixture = Path(__file__).parents[1] / "format_1" / "sweep"
    shutil.copytree(fixture, tmp_path, dirs_exist_ok=True)
    assert pacbayes(*sweep_arguments(tmp_path, {"prior.scale": "0.02,0.03"})) == 0
    [ours], [stored] = (read_json(folder / "result.json")["best"] for folder in (tmp_path, fixture))
    assert ours["run"] == stored["run"]
    assert ours["certificate"].pop("mc_method") == stored["certificate"].pop("mc_method")
    assert ours["certificate"].pop("mc_variance") == stored["certificate"].pop("mc_variance")
    # Fields that format 1 lacked take the values under which its certificate was made.
    assert list(map(ours["certificate"].pop, ("mc_limits", "scale_choices", "mc_geometric"))) == [1, 1, None]
    assert ours["certificate"] == pytest.approx(stored["certificate"], rel=1e-12)

    assert pacbayes(*sweep_arguments(tmp_path, {"prior.scale": "0.04"})) == 0
    assert len(run_folders(tmp_path)) == 3
    for folder in run_folders(tmp_path):
        assert_identical(saved(folder, "prior/loc/"), saved(run_folders(fixture)[0], "prior/loc/"))
