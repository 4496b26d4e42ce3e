import csv
import math

import pytest
from gp_support import gp_arguments
from support import pacbayes, read_json, run_folders

from pacbayes_jax._cli.flags import parse_sweep_flags
from pacbayes_jax._runs.sweep.plan import make_plan

pytestmark = pytest.mark.slow

SIGMAS = {"kernel.sigma_b": "0.1,1,3"}


def swept(workdir, grid, overrides=None):
    assert pacbayes(*gp_arguments(workdir, overrides, grid)) == 0
    return read_json(workdir / "result.json")


def test_the_winner_pays_for_every_kernel_and_repeat(tmp_path):
    result = swept(tmp_path, SIGMAS | {"seed": "0,1"})
    assert len(result["best"]) == 2  # The best setting's replicates.
    for best in result["best"]:
        alone = read_json(tmp_path / "runs" / best["run"] / "result.json")
        nats = -alone["log_estimate"] + math.log(6 / 0.03)
        assert best["certificate"]["bound"] == pytest.approx(1 - math.exp(-nats / 80))
        assert (best["certificate"]["num_priors"], alone["num_priors"], best["adaptive"]) == (6, 1, False)


def test_every_run_of_smc_is_a_repeat_since_rounding_may_steer_its_particles(tmp_path):
    [best] = swept(tmp_path, {"data.test_size": "10,20"})["best"]
    assert best["certificate"]["num_priors"] == 2


def test_a_kernel_chosen_by_estimates_pays_for_them_all(tmp_path):
    result = swept(tmp_path, SIGMAS | {"gp.method": "ep"})
    assert (result["best"], result["best_estimate"][0]["estimate"]["rigorous"]) == ([], False)
    [best] = swept(tmp_path, {"kernel.sigma_b": "0.1", "gp.method": "smc"})["best"]
    assert (best["certificate"]["num_priors"], best["adaptive"]) == (3, False)
    [best] = swept(tmp_path, {"kernel.sigma_b": "0.2", "gp.method": "smc"})["best"]
    assert (best["certificate"]["num_priors"], best["adaptive"]) == (4, True)


def test_labels_corrupted_differently_are_different_tasks(tmp_path):
    best = swept(tmp_path, {"data.corruption": "0,1"})["best"]
    assert [each["cell"] for each in best] == [{"data.corruption": 0}, {"data.corruption": 1}]
    assert max(0.5, best[0]["certificate"]["bound"]) < best[1]["certificate"]["bound"]  # Coins err on half.
    assert [each["certificate"]["num_priors"] for each in best] == [1, 1]


@pytest.mark.parametrize("grid", [{"prior.scale": "0.1,0.2"}, {"space": "weights,functions"}])
def test_a_field_without_effect_cannot_be_swept(tmp_path, capsys, grid):
    assert pacbayes(*gp_arguments(tmp_path, None, grid)) == 2
    assert next(iter(grid)) in capsys.readouterr().err


@pytest.mark.parametrize("figure", ["corruption", "learning_curve", "depth", "architectures"])
def test_each_figures_smoke_size_runs_and_is_drawn(tmp_path, figure):
    assert pacbayes("sweep", f"--config=gp_{figure}:smoke", f"--workdir={tmp_path}") == 0
    assert [path.stem for path in (tmp_path / "report").glob("*.png")] == [figure]
    with (tmp_path / "report" / "table.csv").open() as file:
        points = [row for row in csv.DictReader(file) if row["L"] == "1"]
    results = [read_json(folder / "result.json") for folder in run_folders(tmp_path)]
    assert sorted(float(row["bound"]) for row in points) == sorted(result["bound"] for result in results)
    assert len(points) == 2 and all(result["rigorous"] and result["converged"] for result in results)


@pytest.mark.parametrize(
    ("figure", "runs", "largest"),
    [
        ("corruption", 33, 10_000),
        ("learning_curve", 21, 40_000),
        ("depth", 10, 10_000),
        ("architectures", 8, 10_000),
    ],
)
def test_the_paper_size_is_the_full_protocol(figure, runs, largest):
    flags = parse_sweep_flags([f"--config=gp_{figure}:paper", "--workdir=unused"])
    plan = [run.config for run in make_plan(flags.config, flags.grid).runs]
    assert (len(plan), max(fields["data.train_size"] for fields in plan)) == (runs, largest)
    assert {(fields["sgd.runs"], fields["sgd.width"], fields["kernel.width"]) for fields in plan} == {
        (8, 0, 0)
    }
