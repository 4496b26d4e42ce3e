import csv
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import pacbayes, read_json, saved, small_arguments

import pacbayes_jax
from pacbayes_jax._cli.flags import parse_run_flags, parse_sweep_flags
from pacbayes_jax._report import files, formats, page, papers, tables
from pacbayes_jax._report.latex import latex
from pacbayes_jax._runs.sweep.plan import make_plan
from pacbayes_jax._runs.sweep.selection import pools
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for

SCRIPT = Path(__file__).parents[2] / "scripts" / "reproduce.py"


def runs_of(config):
    flags = parse_sweep_flags([f"--config={config}", "--workdir=unused"])
    return [spec.config for spec in make_plan(flags.config, flags.grid).runs]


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
    paper = runs_of(f"{name}:paper")
    assert len(paper) == runs
    assert {fields["train.steps"] for fields in paper if fields["prior.fraction"] == 0} == {steps}
    assert runs_of(name) == runs_of(f"{name}:cpu")


def overnight(name):
    return runs_of(f"{name}:overnight")


def values(runs, *paths):
    return {tuple(run[path] for path in paths) for run in runs}


@pytest.mark.parametrize("name", ["mnist_table", "binary_mnist_table"])
def test_overnight_trains_the_paper_s_network_with_each_objective_and_noise(name):
    runs = [run for run in overnight(name) if not run["prior.fraction"]]
    assert values(runs, "model.hidden", "train.steps", "train.schedule") == {
        ((600,) * 3, 100_000, "constant")
    }
    assert len(values(runs, "objective", "noise")) == 3 * 2 + 1


def test_overnight_sizes_of_the_other_reproductions():
    assert values(overnight("prior_scale_grid"), "model.hidden") == {((600,) * 3,)}
    uci = overnight("uci_table")
    assert values(uci, "train.steps", "seed") == {(30_000, seed) for seed in range(3)}
    assert {("pb_quad", 0.5, 0.01), ("pb_quad", 0, 0.8), ("pb_quad_as_published", 0, 0.03)} < values(
        uci, "objective", "prior.fraction", "prior.scale"
    )
    for name, m in (("corruption", 10_000), ("depth", 4000), ("architectures", 10_000)):
        assert values(overnight(f"gp_{name}"), "data.train_size") == {(m,)}
    curve = values(overnight("gp_learning_curve"), "data.name", "data.train_size", "gp.prior_fraction")
    assert {
        ("mnist", 40_000, 0),
        ("mnist", 40_000, 0.7),
        ("cifar10", 20_000, 0),
        ("fashion_mnist", 20_000, 0),
    } < curve


@pytest.mark.parametrize("size", ["cpu", "overnight", "paper"])
@pytest.mark.parametrize(("name", "shape"), [("gp_depth", (28, 28, 1)), ("gp_architectures", (32, 32, 3))])
def test_each_sampled_kernel_has_draws_enough_for_its_examples(name, shape, size):
    for run in runs_of(f"{name}:{size}"):
        settings = KernelSettings(
            depth=run["kernel.depth"], width=run["kernel.width"], draws=run["kernel.draws"]
        )
        kernel, m = (
            kernel_for(run["kernel.name"], settings, np.empty((0, *shape), "f4")),
            run["data.train_size"],
        )
        assert kernel.draws(m) * kernel._network.width >= 1.9 * m


def test_mnist_as_published_has_the_released_procedures_settings():
    config = parse_run_flags(["--config=mnist_as_published", "--workdir=unused"], "weights").config
    assert values([config], "train.softplus", "certificate.delta", "data.shuffle") == {(True, 0.05, False)}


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


def beside(config):
    cells = papers.columns(config)
    return tuple(None if each is None else str(each) for each in cells.values())


def test_the_paper_size_follows_the_papers_protocol_and_gets_its_figures():
    found = {}
    for name in ("mnist_table", "binary_mnist_table", "uci_table", "gp_learning_curve"):
        for run in runs_of(f"{name}:paper"):
            own = run["objective"] if run["space"] == "weights" else run["data.train_size"]
            key = (name, run["data.name"], own, run["prior.fraction"])
            found.setdefault(key, set()).add(beside(run))
    expected = {
        ("mnist_table", "mnist", "pb_lambda", 0): ("0.023", "0.014", "yes"),
        ("mnist_table", "mnist", "pb_quad", 0.5): ("0.023", "0.014", "NO"),
        ("mnist_table", "mnist", "bbb", 0): (),
        ("binary_mnist_table", "mnist", "pb_quad", 0): ("0.022", "0.015", "yes"),
        ("uci_table", "uci/breast", "pb_lambda", 0): ("0.051", "0.047", "yes"),
        ("uci_table", "uci/ionosphere", "pb_quad", 0): ("0.420", "0.117", "yes"),
        ("uci_table", "uci/breast", "sgd", 0): (None, "0.065", "yes"),
        ("gp_learning_curve", "mnist", 1000, 0): ("0.276", "0.069", "yes"),
        ("gp_learning_curve", "mnist", 2000, 0): ("0.134", "0.023", "NO"),
        ("gp_learning_curve", "cifar10", 10_000, 0): ("0.485", "0.319", "yes"),
    }
    assert {key: found[key] for key in expected} == {key: {cells} for key, cells in expected.items()}


@pytest.mark.parametrize("size", ["smoke", "cpu", "overnight"])
@pytest.mark.parametrize("name", ["mnist_table", "binary_mnist_table", "prior_scale_grid"])
def test_a_shortened_run_never_passes_for_the_papers(name, size):
    compared = [run for run in runs_of(f"{name}:{size}") if papers.columns(run)]
    assert compared
    for run in compared:
        assert beside(run)[2] == "NO"
        assert f"steps {run['train.steps']:,} (paper: 1,000,000)" in papers.notes(run)[1]


@pytest.mark.parametrize(("variant", "bound"), [("mlp", "0.023"), ("binary_mlp", "0.022")])
def test_a_learnt_prior_on_the_papers_network_is_compared_as_a_departure(variant, bound):
    config = parse_run_flags([f"--config=mnist_best:{variant}", "--workdir=unused"], "weights").config
    assert beside(config)[::2] == (bound, "NO")
    expected = {"prior's share 0.6 (paper: 0)", "objective Inverted kl (paper: Quadratic)"}
    assert expected < set(papers.departures(config))


@pytest.mark.parametrize(
    "change",
    [
        {"data.name": "fashion_mnist"},
        {"data.path": "mnist.npz"},
        {"data.classes": ("3", "8")},
        {"data.task": "regression"},
        {"encoder.name": "mine:features"},
        {"model.name": "cnn"},
        {"noise": "mine:Noise"},
        {"objective": "mine:objective"},
        {"method": "mine:Method"},
    ],
    ids=str,
)
def test_another_experiment_is_not_compared(change):
    run = runs_of("prior_scale_grid:paper")[0]
    assert papers.columns(run) and not papers.columns(run | change) and not papers.notes(run | change)


@pytest.mark.parametrize(
    ("source", "config", "figures", "departure"),
    [
        ("finished", "prior_scale_grid:cpu", ("0.023", "0.014"), "steps 3,000 (paper: 1,000,000)"),
        ("gp_sweep", "gp_learning_curve:cpu", ("0.134", "0.023"), "examples 500 (paper: 10,000)"),
    ],
)
def test_the_table_and_the_page_set_the_papers_figures_beside_ours(source, config, figures, departure):
    folder = Path(__file__).parent / "format_1" / source
    (stored, *_), _ = files.read_runs(folder)
    found = pools([stored._replace(fields=runs_of(config)[0])], [])
    table, html = tables.winners(found), page.html(folder, found).decode()
    [row] = csv.DictReader(formats.comma_separated(table).splitlines())
    assert [row[name] for name in papers.COLUMNS] == [*figures, "NO"]
    cells = "".join(f'<td class="n">{each}</td>' for each in (shown(float(row["bound"])), figures[0]))
    assert "Beside the paper" in html and cells in html
    for text in (row["notes"], formats.markdown(table), latex(table), html):
        assert departure in text
    assert "Beside the paper" not in page.html(folder, pools([stored], [])).decode()


def reproduced(workdir, names):
    """Runs the script at its smoke size, and returns the rows of its three tables."""
    command = [sys.executable, SCRIPT, f"--workdir={workdir}", "--size=smoke", f"--only={names}"]
    quickly = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # These sizes spend their time compiling.
    subprocess.run(command, check=True, capture_output=True, env=quickly)
    written = []
    for text in (workdir / "tables.md").read_text(encoding="utf-8").split("## Table")[1:]:
        lines = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("|")]
        header, _, *rows = ([cell.strip() for cell in line] for line in lines)
        written.append([dict(zip(header, row, strict=True)) for row in rows])
    return written


def shown(bound):
    return f"{math.ceil(1e4 * bound) / 1e4:.4f}"


@pytest.mark.slow
def test_the_script_puts_each_mnist_result_in_its_own_row(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("PACBAYES_DATA_DIR", str(real_data("mnist")))
    parts, published_bounds = (
        ("table", "self_tuned", "learnt", "as_published"),
        {"mnist": "0.023", "binary_mnist": "0.022"},
    )
    names = ["prior_scale_grid", *(f"{data}_{part}" for data in published_bounds for part in parts)]
    written = reproduced(tmp_path, ",".join(names))
    counts = read_json(tmp_path / "prior_scale_grid" / "result.json")["runs"]
    assert counts == {"finished": 11, "diverged": 1, "pending": 0}  # SGD blows up at the narrowest scale.
    for (data, paper), table in zip(published_bounds.items(), written, strict=False):
        sweep, tuned, learnt, released = (
            read_json(tmp_path / f"{data}_{part}" / "result.json") for part in parts
        )
        published, runs = (
            released["as_published"],
            pacbayes_jax.load(tmp_path / f"{data}_table").runs.values(),
        )
        data_free = min(run.bound for run in runs if run.certificate and not run.config["prior.fraction"])
        true_bound = shown(published["true_certificate"]["bound"])
        assert sweep["runs"]["pending"] == 0
        assert {row["source"]: (row["bound"], row["a certificate?"]) for row in table} == {
            "The paper": (paper, "no"),
            "Ours, by the released procedure": (f"{published['mean_objective']:.4f}", "no"),
            "The same posterior, against the initial prior": (true_bound, "yes, at 94%"),
            "Ours, data-free prior": (shown(data_free), "yes"),
            "Ours, data-free prior and Kronecker posterior": (shown(tuned["certificate"]["bound"]), "yes"),
            "Ours, learnt prior": (shown(learnt["certificate"]["bound"]), "yes"),
            "That prior's mean network": (shown(learnt["holdout"]["bound"]), "a hold-out bound"),
        }


@pytest.mark.slow
def test_the_script_puts_each_uci_winner_in_its_own_row(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("PACBAYES_DATA_DIR", str(real_data("uci")))
    *_, rows = reproduced(tmp_path, "uci_table,uci_self_tuned")
    winners = {
        (each["cell"]["data.name"], each["cell"]["objective"]): shown(each["certificate"]["bound"])
        for each in read_json(tmp_path / "uci_table" / "result.json")["best"]
        if each["scope"] == "cell"
    }
    for each in read_json(tmp_path / "uci_self_tuned" / "result.json")["best"]:
        winners[each["cell"]["data.name"], "ours, self-tuned"] = shown(each["certificate"]["bound"])
    found = {
        (f"uci/{row['data']}", row["objective"]): row["certificate"] for row in rows if row["certificate"]
    }
    assert len(rows) == 25
    assert found == winners != {}
    assert {row["paper's protocol"] for row in rows} == {"NO"}
    assert "steps 40 (paper: 30,000)" in (tmp_path / "tables.md").read_text(encoding="utf-8")
