"""Tables and figures that go into a paper as they are."""

import csv
import math
import re
import shutil
import statistics
import subprocess

import numpy as np
import pytest
from scipy import optimize, stats
from support import pacbayes, read_json, run_folders, sweep_arguments

from pacbayes_jax._methods.metrics import read_metrics
from pacbayes_jax._report import figures, files, kernel_plots, names, network_plots
from pacbayes_jax._report.latex import latex
from pacbayes_jax._report.spread import Spread
from pacbayes_jax._report.tables import Listing
from pacbayes_jax._runs.sweep.selection import pools

pytestmark = pytest.mark.slow

GRID = {
    "objective": "pb_quad,pb_lambda",
    "noise": "gaussian,laplace",
    "prior.scale": "0.007,0.03",
    "seed": "0,1",
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("sweep")
    assert pacbayes(*sweep_arguments(workdir, GRID, {"sweep.cells": "objective,noise"})) == 0
    return workdir


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def mean_bounds(sweep):
    """The mean bound over seeds of each objective, noise and scale, from runs.csv."""
    bounds = {}
    for row in rows_of(sweep / "report" / "runs.csv"):
        bounds.setdefault((row["objective"], row["noise"], row["prior.scale"]), []).append(
            float(row["bound"])
        )
    return {setting: statistics.mean(each) for setting, each in bounds.items()}


def shown(bound):
    return f"{math.ceil(1e4 * bound) / 1e4:.4f}"


def inverse_kl(q, c):
    return optimize.brentq(lambda p: stats.entropy([q, 1 - q], [p, 1 - p]) - c, q, 1 - 1e-12)


def test_every_bound_follows_from_its_row_of_runs_csv(sweep):
    for text in rows_of(sweep / "report" / "runs.csv"):
        row = {
            name: float(each)
            for name, each in text.items()
            if re.fullmatch(r"[\d.]+(e-\d+)?", each) and name != "run"
        }
        nats, terms, risk = (
            math.log(row["num_candidates"] / row["delta_mc"]),
            row["mc_terms"],
            row["empirical_risk"],
        )
        if text["mc_method"] == "kl":
            upper = inverse_kl(risk, nats / terms)
        else:
            upper = row["empirical_risk_upper"]
            assert upper > 1 - (1 - risk) * math.exp(-nats / terms)  # No limit can be lower.
        nats = row["kl"] + math.log(2 * math.sqrt(row["n"]) * row["num_priors"] / row["delta"])
        assert row["bound"] == pytest.approx(inverse_kl(upper, nats / row["n"]), rel=1e-6)
        errors, level = row["network.errors"], row["network.delta"] / row["network.num_priors"]
        assert row["network.bound"] == pytest.approx(
            stats.beta.isf(level, errors + 1, row["network.n"] - errors)
        )


def test_the_pivot_has_each_cell_s_best_bound_and_only_the_winner_is_bold(sweep):
    bounds, rows = mean_bounds(sweep), rows_of(sweep / "report" / "pivot.csv")
    assert [row["objective"] for row in rows] == ["pb_quad", "pb_lambda"]
    for row in rows:
        for noise in ("Gaussian", "Laplace"):
            rivals = [each for key, each in bounds.items() if key[:2] == (row["objective"], noise.lower())]
            assert float(row[noise]) == pytest.approx(min(rivals))
    for name in ("table", "settings", "pivot"):
        text = (sweep / "report" / f"{name}.tex").read_text()
        assert re.findall(r"\\textbf\{(.*?)\}", text) == [shown(min(bounds.values()))]
        assert "96.5" in text and not re.search(r"pb\\_|prior\.scale|Failed|Pending", text)
    assert all(word in (sweep / "report" / "table.tex").read_text() for word in ("KL", "Empirical"))


def test_the_print_out_ranks_the_settings(sweep, capsys):
    assert pacbayes("report", f"--workdir={sweep}") == 0
    lines = capsys.readouterr().out.partition("best first")[2].splitlines()
    ranked = [line.split() for line in lines if re.match(r"\d  ", line)]
    expected = sorted(mean_bounds(sweep).items(), key=lambda each: each[1])
    assert [(int(row[0]), tuple(row[1:4]), row[4][:6]) for row in ranked] == [
        (rank, setting, shown(bound)) for rank, (setting, bound) in enumerate(expected, start=1)
    ]


@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_tables_compile_and_with_graphicx_fit_the_page(sweep, tmp_path, packages):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    awkward = [{"a_b & c": r"[x] ~^\ 5% #1 {", "ln P": Spread(-12.5, None, digits=1), "none": None}]
    (tmp_path / "awkward.tex").write_text(latex(Listing(awkward * 2, ["$5 <b>"], frozenset({(0, "ln P")}))))
    for path in (tmp_path / "awkward.tex", *(sweep / "report").glob("*.tex")):
        document = r"\documentclass{article}\usepackage{%s}\begin{document}%s\end{document}"
        (tmp_path / "paper.tex").write_text(document % (packages, f"\n{path.read_text()}"))
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
        assert packages == "booktabs" or "Overfull" not in done.stdout


@pytest.mark.parametrize("deviation", [None, 0.01], ids=["one line a row", "two lines a row"])
def test_a_long_table_runs_over_pages_and_keeps_every_row(tmp_path, deviation):
    rows = [{"the name of the row": f"row{index}", "bound": Spread(0.5, deviation)} for index in range(150)]
    text = latex(Listing(rows, []))
    assert re.findall(r"^row(\d+) ", text, re.MULTILINE) == list(map(str, range(150)))
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    document = r"\documentclass[12pt]{article}\usepackage{booktabs}\begin{document}%s\end{document}"
    (tmp_path / "paper.tex").write_text(document % f"\n{text}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("objective", "fraction", "paths", "expected"),
    [
        ("sgd", 0.0, "prior.fraction objective noise prior.scale", "Plain SGD"),
        ("sgd", 0.0, "prior.fraction", "Plain SGD"),
        ("sgd", 0.5, "objective prior.fraction prior.scale", "Plain SGD, prior learnt on 50%"),
        ("bbb", 0.0, "prior.fraction noise prior.scale", "Data-free prior, Gaussian, prior scale 0.03"),
    ],
)
def test_a_plain_network_is_not_named_by_a_prior_or_noise_that_it_lacks(objective, fraction, paths, expected):
    fields = {"objective": objective, "noise": "gaussian", "prior.scale": 0.03, "prior.fraction": fraction}
    assert names.readable(fields, paths.split()) == expected


def test_figures_have_plain_names_the_grid_s_ticks_bands_and_no_type_3_font(sweep):
    found = pools(*files.read_runs(sweep))
    figure = network_plots.against_scale(found)
    assert [each.get_text() for each in figure.axes[0].get_xticklabels()] == ["0.007", "0.03"]
    assert {text.get_text() for text in figure.legends[0].get_texts()} == {
        f"{objective}, {noise}" for objective in ("Quadratic", "Lambda") for noise in ("Gaussian", "Laplace")
    }
    [panel] = (each for each in network_plots.curves(found).axes if each.get_title() == "Test error")
    first = {"objective": "pb_quad", "noise": "gaussian"}.items()
    last = [
        read_metrics(folder)[-1]["test_error"]
        for folder in run_folders(sweep)
        if first <= (config := read_json(folder / "config.json")).items()
        and config["prior"]["scale"] == 0.007
    ]
    edges = [y for x, y in panel.collections[0].get_paths()[0].vertices if x == 60]
    assert [min(edges), max(edges)] == pytest.approx(np.mean(last) + np.std(last, ddof=1) * np.array([-1, 1]))
    for path in (sweep / "report").glob("*.pdf"):
        assert b"/FontFile2" in path.read_bytes() and b"/Type3" not in path.read_bytes()


def test_each_data_set_has_a_row_of_curves_in_which_a_setting_keeps_its_colour(tmp_path):
    paths = [tmp_path / "first.npz", tmp_path / "$second$.npz"]
    for seed, path in enumerate(paths):
        x = np.random.default_rng(seed).normal(size=(600, 3))
        np.savez(path, x=x, y=(x[:, 0] > 0).astype(int))
    grid = {"data.path": ",".join(map(str, paths)), "objective": "pb_quad,pb_quad_as_published"}
    assert pacbayes(*sweep_arguments(tmp_path / "sweep", grid, {"prior.fraction": 0.0})) == 0
    figure = network_plots.curves(pools(*files.read_runs(tmp_path / "sweep")))
    assert [each.get_ylabel() for each in figure.axes if each.get_ylabel()] == [path.name for path in paths]
    legend = figure.legends[0]
    colours = {
        text.get_text(): line.get_color() for text, line in zip(legend.texts, legend.get_lines(), strict=True)
    }
    assert list(colours) == ["Quadratic", "Released procedure"]

    panels = [each for each in figure.axes if each.get_title() == "Test error"]
    for row in rows_of(tmp_path / "sweep/report/runs.csv"):
        folder, is_released = tmp_path / "sweep/runs" / row["run"], row["objective"] != "pb_quad"
        panel = panels[list(map(str, paths)).index(row["data.path"])]
        [line] = (each for each in panel.lines if each.get_color() == list(colours.values())[is_released])
        assert list(line.get_ydata()) == [each["test_error"] for each in read_metrics(folder)]
        published = read_json(folder / "result.json")["as_published"]
        assert row["as_published.mean_objective"] == (str(published["mean_objective"]) if is_released else "")


def test_crowded_ticks_keep_their_places_and_no_labels_overlap():
    figure, [panel, *_] = figures.new_figure(3, legend_lines=0)
    scales = [0.001, 0.005, *np.arange(1, 11) / 100]
    panel.semilogx(scales, scales)
    figures.tick_at(panel, scales)
    figure.draw_without_rendering()
    boxes = [each.get_window_extent() for each in panel.get_xticklabels() if each.get_text()]
    assert list(panel.get_xticks()) == scales and len(boxes) >= 4
    assert all(left.x1 < right.x0 for left, right in zip(boxes, boxes[1:], strict=False))  # noqa: RUF007


def test_a_learnt_prior_s_curve_joins_the_learning_curve(tmp_path):
    cells = "--config.sweep.cells=data.name,data.train_size,gp.prior_fraction"
    command = [
        "sweep",
        "--config=gp_learning_curve:smoke",
        f"--workdir={tmp_path}",
        cells,
        "--config.sgd.runs=0",
    ]
    assert pacbayes(*command, "--sweep=gp.prior_fraction=0,0.5") == 0
    [panel] = kernel_plots.against(pools(*files.read_runs(tmp_path)), "learning_curve").axes
    results = sorted(
        (read_json(folder / "result.json") for folder in run_folders(tmp_path)), key=lambda r: r["m"]
    )
    for line, is_learnt in ((panel.lines[0], False), (panel.lines[-1], True)):
        assert list(line.get_xdata()) == list(panel.get_xticks()) == [30, 60]
        assert list(line.get_ydata()) == [
            each["bound"] for each in results if bool(each["prior_size"]) == is_learnt
        ]
