import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import pacbayes, read_json, saved, small_arguments

from pacbayes_jax._cli.flags import parse_sweep_flags
from pacbayes_jax._experiment.sweep.plan import make_plan

SCRIPT = Path(__file__).parents[2] / "scripts" / "reproduce.py"


def plan_of(config):
    flags = parse_sweep_flags([f"--config={config}", "--workdir=unused"])
    return make_plan(flags.config, flags.grid)


# 6 optimisers x (sgd + 18 settings of an objective x 12 scales x noises), and 12 runs with a learnt prior.
@pytest.mark.parametrize(
    ("name", "runs", "steps"),
    [
        ("mnist_table", 6 * (1 + 18 * 12 * 2) + 12, 1_000_000),
        ("binary_mnist_table", 6 * (1 + 18 * 12) + 12, 1_000_000),
        ("uci_table", 5 * 6 * (1 + 18 * 12), 30_000),
        ("prior_scale_grid", 12, 1_000_000),
    ],
)
def test_the_paper_size_is_the_papers_grid_and_cpu_is_the_default(name, runs, steps):
    paper = plan_of(f"{name}:paper").runs.values()
    assert len(paper) == runs
    assert {fields["train.steps"] for fields in paper if fields["prior.fraction"] == 0} == {steps}
    assert plan_of(name) == plan_of(f"{name}:cpu")


def test_the_released_procedure_is_never_called_a_certificate(tmp_path, capsys):
    assert (
        pacbayes(*small_arguments(tmp_path, {"objective": "pb_quad_as_published", "prior.fraction": 0.0}))
        == 0
    )
    assert capsys.readouterr().out.startswith("NOT A CERTIFICATE")
    result = read_json(tmp_path / "result.json")
    assert result["certificate"] is None

    def flat(prefix):
        return np.concatenate(
            [np.float64(array).ravel() for _, array in sorted(saved(tmp_path, prefix).items())]
        )

    def kl_to(centre):
        ratio, distance = flat("posterior/scale/") / 0.03, (flat("posterior/loc/") - flat(centre)) / 0.03
        return np.sum(ratio**2 + distance**2 - 1 - 2 * np.log(ratio)) / 2

    published = result["as_published"]
    assert published["true_certificate"]["kl"] == pytest.approx(kl_to("prior/loc/"), rel=1e-4)
    assert published["kl_to_moved_prior"] == pytest.approx(kl_to("moved_prior/loc/"), rel=1e-3)
    assert published["kl_to_moved_prior"] < published["true_certificate"]["kl"]


@pytest.mark.parametrize(
    ("data", "names", "rows"),
    [
        (
            "mnist",
            "prior_scale_grid,mnist_table,binary_mnist_table,mnist_learnt,binary_mnist_learnt,"
            "mnist_as_published,binary_mnist_as_published",
            12,
        ),
        ("uci", "uci_table", 2),
    ],
)
def test_the_script_runs_the_smoke_sizes_and_fills_the_tables(
    real_data, tmp_path, monkeypatch, data, names, rows
):
    monkeypatch.setenv("PACBAYES_DATA_DIR", str(real_data(data)))
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # These sizes spend their time compiling.
    command = [sys.executable, SCRIPT, f"--workdir={tmp_path}", "--size=smoke", f"--only={names}"]
    subprocess.run(command, check=True, capture_output=True)
    mnist, uci = (tmp_path / "tables.md").read_text(encoding="utf-8").split("## Table 3")
    assert sum(" 0." in line or " 1." in line for line in mnist.splitlines()) == rows
    assert ("certificate" in uci) == (data == "uci")
    for name in names.split(","):
        result = read_json(tmp_path / name / "result.json")
        is_one_run = result.get("as_published") or result.get("certificate")
        assert is_one_run or (result["best"] and result["runs"]["pending"] == 0)
