"""report/certificate.html, read as a browser would parse it."""

import base64
import csv
import io
import json
import math
import re
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from guarantee_support import X, Y, edit_json, fit, linear
from PIL import Image
from scipy import stats
from support import SMALL, pacbayes, read_json, run_folders, sweep_arguments

from pacbayes_jax._base.errors import RunError
from pacbayes_jax._report import files, network_plots, page
from pacbayes_jax._runs.sweep.selection import pools

FIXTURES = Path(__file__).parent / "format_1"
MARKUP = '<script>alert("x")</script><img src=x>&amp; {{ 7 * 7 }} $\\frac{$'
AWKWARD = [MARKUP, "חולה מאוד", "病気" * 30, "W" * 300]
AS_PUBLISHED = {
    **{"last_objective": 0.02, "mean_objective": 0.023, "kl_to_moved_prior": 3.0},
    "true_certificate": read_json(FIXTURES / "finished/result.json")["certificate"],
}


class Page(HTMLParser):
    """`elements` holds each one's tag, attributes and text, and `rows` the cells of each row of a table."""

    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self.rows, self._open = source, [], [], []
        self.feed(source)
        assert not self._open
        [self.text] = self.texts("body")

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes), []))
        if tag == "tr":
            self.rows.append([])
        if tag not in ("meta", "img", "col"):
            self._open.append(self.elements[-1])

    def handle_endtag(self, tag):
        opened, _, pieces = self._open.pop()
        assert opened == tag
        if tag in ("td", "th"):
            self.rows[-1].append("".join(pieces))

    def handle_data(self, data):
        for _, _, pieces in self._open:
            pieces.append(data)

    def texts(self, tag, kind=None):
        return [
            " ".join("".join(pieces).split())
            for name, attributes, pieces in self.elements
            if name == tag and (kind is None or kind in attributes.get("class", "").split())
        ]

    def commands(self):
        return [shlex.split("".join(pieces)) for tag, _, pieces in self.elements if tag == "code"]


def page_of(workdir):
    """Leaves out the report's pictures, which are slow to draw."""
    return Page(page.html(workdir, pools(*files.read_runs(workdir))).decode())


def reported(workdir):
    assert pacbayes("report", f"--workdir={workdir}") == 0
    return Page((workdir / "report" / "certificate.html").read_text(encoding="utf-8"))


def copy_of(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / name)


def up(bound):
    return f"{math.ceil(bound * 10_000) / 100:.2f}%"


def with_classes(folder, names, bounds=None):
    """Gives the run a fixed network that, of class i, gets 1,000 + i rows right and takes i for the next."""
    size = len(names)
    counts = {
        name: {name: 1000 + i} | ({names[(i + 1) % size]: i} if i else {}) for i, name in enumerate(names)
    }
    rows = [1000 + 2 * i for i in range(size)]
    per_class = {
        name: {
            "bound": bounds[i] if bounds else (i + 1) / 2000,
            "errors": i,
            "n": rows[i],
            "test_error": None,
        }
        for i, name in enumerate(names)
    }
    network = {
        **{"method": "holdout", "bound": 0.40001, "errors": sum(range(size)), "n": sum(rows), "delta": 0.035},
        **{"num_priors": 1, "num_candidates": 1, "test_error": 0.25, "per_class": per_class},
        **{
            "log_ratio": None,
            "log_choices": None,
            "draw": None,
            "confusion": {"bound_set": counts, "test": {}},
        },
    }

    def change(result):
        result["network"], result["inputs"]["classes"] = network, names
        result["data"]["class_counts"] = {"prior": [1] * size, "bound_set": rows, "test": [0] * size}

    edit_json(folder / "result.json", change)
    return folder


@pytest.mark.parametrize("name", sorted(path.parent.name for path in FIXTURES.glob("*/result.json")))
def test_a_page_needs_no_other_file_and_claims_no_check(name):
    found = page_of(FIXTURES / name)
    assert found.texts("div", "statement")
    assert not {"script", "link", "iframe", "object", "a"} & {tag for tag, _, _ in found.elements}
    assert not re.search(r"https?:|url\(|@import|@font-face|src=", found.source)
    assert "verified" not in found.text.lower() and "checked nothing" in found.text
    assert not re.search(r"\bNone\b|\bnan\b", found.text)


def test_an_earlier_folder_leads_with_its_fixed_network():
    result, found = read_json(FIXTURES / "finished/result.json"), page_of(FIXTURES / "finished")
    fixed, stochastic = found.texts("div", "statement")
    assert fixed.startswith("The fixed network") and "at most 74.49% with 96.5% confidence" in fixed
    assert stochastic.startswith("The stochastic network") and "at most 89.91% with 96.5%" in stochastic
    assert "separate statements" in found.text and "at once with 93% confidence" in found.text
    [cautions] = found.texts("section", "cautions")
    assert "risk certificate does NOT beat" in cautions and "hold-out bound does NOT" not in cautions
    assert ["Data", result["data"]["fingerprint"]] in found.rows and "jax 0.10.2" in found.text
    settings = {row[0]: row[1:] for row in found.rows}
    assert settings["prior.fraction"] == ["0.5", "0.0"] and "prior.momentum" not in settings


def test_the_parts_of_each_bound_add_up():
    divisions = page_of(FIXTURES / "finished").texts("figure", "division")
    assert [re.findall(r"([\d.]+)%", each) for each in divisions] == [
        ["62.00", "12.49", "74.49"],
        ["65.60", "6.23", "18.08", "89.91"],
    ]


@pytest.mark.slow
def test_the_curves_are_the_logged_values_and_a_long_log_stays_small(tmp_path):
    folder = copy_of("finished", tmp_path)
    rows = [{"stage": "train", "step": step, "loss": 1 - step / 40_000} for step in range(1, 20_001)]
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    found = reported(folder)
    [source] = [attributes["src"] for tag, attributes, _ in found.elements if tag == "img"]
    picture = base64.b64decode(source.removeprefix("data:image/png;base64,"))
    assert picture == (folder / "report" / "curves.png").read_bytes() and len(found.source) < 100_000
    assert not re.search(r"https?:|url\(", found.source)
    [panel] = network_plots.curves(pools(*files.read_runs(folder))).axes
    assert panel.lines[0].get_xydata().tolist() == [[row["step"], row["loss"]] for row in rows]


def test_the_curves_of_a_learnt_prior_are_told_from_the_posteriors():
    figure = network_plots.curves(pools(*files.read_runs(FIXTURES / "finished")))
    panels = {panel.get_title(): list(panel.lines[0].get_ydata()) for panel in figure.axes}
    rows = [json.loads(line) for line in (FIXTURES / "finished/metrics.jsonl").read_text().splitlines()]
    for title, stage in (("Prior: test error", "prior"), ("Test error", "train")):
        assert panels[title] == [row["test_error"] for row in rows if row["stage"] == stage]


def test_sensitivity_rounds_down_and_errors_round_up(tmp_path):
    found = page_of(with_classes(copy_of("table", tmp_path), ["sick", "well"], bounds=[0.20001, 0.05001]))
    assert "Error at most 40.01%" in found.texts("div", "statement")[0]
    for row in (
        ["Sensitivity: the share of 'sick' that it gets right", "at least 79.99%"],
        ["Specificity: the share of 'well' that it gets right", "at least 94.99%"],
        ["well", "5.01%", "1", "1,002", "untested"],
        ["True class", "sick", "well"],
        ["sick", "1,000", "0"],
        ["well", "1", "1,001"],
    ):
        assert row in found.rows


def test_26_classes_get_a_whole_matrix(tmp_path):
    found = page_of(with_classes(copy_of("table", tmp_path), [f"letter {i}" for i in range(26)]))
    assert ["26. letter 25", "25", *["0"] * 24, "1,025"] in found.rows
    assert len(found.source) < 50_000


def test_1000_classes_get_a_picture_and_the_worst_first(tmp_path):
    found = page_of(with_classes(copy_of("table", tmp_path), [f"class {i}" for i in range(1000)]))
    assert len(found.source) < 400_000
    bounds = [row for row in found.rows if len(row) == 5 and row[-1] == "untested"]
    assert len(bounds) == 1000 and bounds[0][:2] == ["class 999", "50.00%"]
    assert ["class 999", "class 0", "999", "33.3%"] in found.rows
    [source] = [attributes["src"] for tag, attributes, _ in found.elements if tag == "img"]
    picture = Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,"))))
    shades = np.asarray(picture.convert("L"))
    assert (shades.argmin(axis=1) == np.arange(100)).all() and shades[99, 0] < shades[0, 99] == 255


def test_a_users_names_stay_text(tmp_path):
    folder = with_classes(copy_of("table", tmp_path), AWKWARD)
    tags = {
        tag
        for tag, _, _ in page_of(with_classes(copy_of("table", tmp_path / "plain"), list("abcd"))).elements
    }

    def change(result):
        result["data"] |= {"name": f"</title>{MARKUP}\udcff", "notes": [MARKUP, "Turned \u202e 12%"]}
        result["data"]["groups"] = {"column": MARKUP, "prior": 1, "bound_set": 250, "test": 0}
        result["inputs"]["roles"] = {MARKUP: "input"}

    edit_json(folder / "result.json", change)
    edit_json(folder / "config.json", lambda config: config["data"].update(path=MARKUP, label=MARKUP))
    found = page_of(folder)
    assert {tag for tag, _, _ in found.elements} == tags | {"bdi"}
    assert found.texts("title") == [f"Certificate for </title>{MARKUP}\\udcff"]
    assert set(AWKWARD) <= {row[0] for row in found.rows} and AWKWARD[1] in found.texts("bdi")
    assert ["Columns: input", MARKUP] in found.rows and ["data.label", MARKUP, ""] in found.rows
    assert {f"Note: {MARKUP}", "Note: Turned \\u202e 12%"} <= set(found.texts("li"))


def test_a_sweep_shows_only_bounds_that_pay_for_its_search():
    [best], found = read_json(FIXTURES / "sweep/result.json")["best"], page_of(FIXTURES / "sweep")
    alone = read_json(FIXTURES / "sweep/runs" / best["run"] / "result.json")
    errors, n = alone["holdout"]["errors"], alone["holdout"]["n"]
    fixed, stochastic = found.texts("div", "statement")
    assert up(stats.beta.ppf(1 - 0.035 / 2, errors + 1, n - errors)) in fixed
    assert up(best["certificate"]["bound"]) in stochastic
    assert not any(up(alone[name]["bound"]) in found.text for name in ("certificate", "holdout"))
    assert ["prior.scale", "0.02; 0.03"] in found.rows and "J = 2" in found.texts("section", "cautions")[0]
    assert found.commands() == [["pacbayes", "verify", f"--workdir={(FIXTURES / 'sweep').resolve()}"]]


def test_each_cells_winner_is_listed(tmp_path):
    folder = copy_of("sweep", tmp_path)
    edit_json(folder / "sweep.json", lambda sweep: sweep.update(cells=["prior.scale"]))
    rows = page_of(folder).rows
    for run in run_folders(folder):
        scale = read_json(run / "config.json")["prior"]["scale"]
        bound = up(read_json(run / "result.json")["certificate"]["bound"])
        predictor = "The stochastic network, with 96.5% confidence"
        assert [f"prior.scale={scale}, run {run.name}", predictor, bound] in rows


@pytest.mark.parametrize("cause", ["extended", "moved"])
def test_an_unpaid_search_is_unmistakable(tmp_path, cause):
    folder = copy_of("sweep", tmp_path)
    if cause == "extended":
        edit_json(folder / "sweep.json", lambda sweep: sweep["runs"]["7cf177d49307"].update(round=1))
    else:
        folder = with_classes(copy_of("table", tmp_path), ["well", "sick"])
        edit_json(folder / "run.json", lambda header: header.update(in_sweep=True))
    found = page_of(folder)
    cards = found.texts("div", "statement")
    assert len(cards) == 2
    for text in (*found.texts("title"), *found.texts("h1"), found.texts("div", "alarm")[0], *cards):
        assert "NOT GUARANTEED" in text
    assert "probability at least" not in found.text and "96.5%" not in found.text


def test_a_low_confidence_is_called_low(tmp_path):
    folder = copy_of("finished", tmp_path)
    edit_json(folder / "result.json", lambda result: result["holdout"].update(delta=0.5))
    assert ["which is LOW" in each for each in page_of(folder).texts("div", "statement")] == [True, False]


def test_a_function_space_bound_is_told_from_an_estimate(tmp_path):
    [best], found = read_json(FIXTURES / "gp_sweep/result.json")["best"], page_of(FIXTURES / "gp_sweep")
    [card] = found.texts("div", "statement")
    assert f"{up(best['certificate']['bound'])} with 97% confidence" in card and "Gaussian process" in card
    assert ["Total", f"= {up(best['certificate']['bound'])}"] in found.rows

    folder = shutil.copytree(FIXTURES / "gp_sweep/runs" / best["run"], tmp_path / "run")
    edit_json(folder / "result.json", lambda result: result.update(rigorous=False, method="ep"))
    found = page_of(folder)
    assert "an estimate, NOT GUARANTEED" in found.texts("div", "statement")[0] and not found.commands()


@pytest.mark.parametrize(
    ("changes", "alarm"),
    [
        ({}, "NO CERTIFICATE This is a plain network"),
        ({"as_published": AS_PUBLISHED}, "NOT A CERTIFICATE"),
        ({"diverged": {"stage": "train", "step": 7}}, "NO CERTIFICATE Training diverged at step 7"),
    ],
)
def test_a_run_without_a_bound_states_none(tmp_path, changes, alarm):
    folder = copy_of("table", tmp_path)
    edit_json(folder / "result.json", lambda result: result.update(changes, certificate=None))
    found = page_of(folder)
    assert found.texts("div", "alarm")[0].startswith(alarm) and found.texts("h1")[0].startswith(
        "No certificate"
    )
    assert "at most" not in found.text and not found.commands()


def test_an_unfinished_sweep_says_so_and_checks_its_leader_alone(tmp_path):
    folder = copy_of("sweep", tmp_path)
    done, pending = run_folders(folder)
    for each in (folder, pending):
        (each / "result.json").unlink()
    found = page_of(folder)
    assert found.texts("div", "alarm")[0].startswith("UNFINISHED 1 of") and "J = 2" in found.text
    assert found.commands() == [["pacbayes", "verify", f"--workdir={done.resolve()}"]]
    (done / "result.json").unlink()
    assert "at most" not in page_of(folder).text


def test_winners_with_different_code_get_a_command_each_and_none_is_imported(tmp_path):
    folder = copy_of("sweep", tmp_path)

    def change(sweep):
        sweep["cells"] = ["model.name"]
        for name, run in sweep["runs"].items():
            run["fields"]["model.name"] = f"absent:model_{name}"

    edit_json(folder / "sweep.json", change)
    assert sorted(command[2:] for command in page_of(folder).commands()) == [
        [f"--workdir={run.resolve()}", f"--config.model.name=absent:model_{run.name}"]
        for run in run_folders(folder)
    ]


@pytest.mark.slow
def test_a_report_replaces_a_page_whose_result_is_gone(tmp_path):
    folder = copy_of("table", tmp_path)  # Its data are not where it says.
    assert "48.24%" in reported(folder).text
    (folder / "result.json").unlink()
    found = reported(folder)
    assert "has not finished" in found.text and "48.24" not in found.source


@pytest.mark.slow
def test_a_sweep_that_grows_withdraws_the_pages_that_paid_for_less(tmp_path):
    assert pacbayes(*sweep_arguments(tmp_path, {"prior.scale": "0.01,0.02"})) == 0
    assert pacbayes("report", f"--workdir={run_folders(tmp_path)[0]}") == 0
    pages = list(tmp_path.rglob("certificate.html"))
    assert len(pages) == 2
    with mock.patch("pacbayes_jax._runs.sweep.runner._work_here", side_effect=RunError("It stopped.")):
        assert pacbayes(*sweep_arguments(tmp_path, {"prior.scale": "0.01,0.02,0.03"})) != 0
    assert not any(each.exists() for each in pages)


@pytest.mark.slow
def test_a_sweep_on_grouped_rows_writes_a_page_whose_command_verifies_it(tmp_path, capsys):
    table, workdir = tmp_path / "my $HOME's.csv", tmp_path / "a run; it's $here"
    labels = np.where(Y == "up", MARKUP, AWKWARD[1])
    with table.open("w", encoding="utf-8", newline="") as file:
        rows = [(f"p{i // 2}", *X[i], labels[i]) for i in range(len(X))]
        csv.writer(file).writerows([("<who>", "a", "b", "c", "y"), *rows])
    settings = SMALL | {"data.train_size": 0, "data.path": table, "data.label": "y", "data.group": "<who>"}
    flags = [
        f"--config.{path}={value}" for path, value in (settings | {"certificate.per_class": True}).items()
    ]
    assert (
        pacbayes("sweep", "--config=table", f"--workdir={workdir}", "--sweep=prior.scale=0.01,0.02", *flags)
        == 0
    )

    found = Page((workdir / "report" / "certificate.html").read_text(encoding="utf-8"))
    [best] = read_json(workdir / "result.json")["best"]
    assert up(best["network"]["bound"]) in found.texts("div", "statement")[0]
    for name, each in best["network"]["per_class"].items():
        assert [name, up(each["bound"])] in [row[:2] for row in found.rows]
    assert ["Bound", "The bounds are measured on these.", "90", "45"] in found.rows
    [[_, *arguments]] = found.commands()
    capsys.readouterr()
    assert pacbayes(*arguments) == 0 and "VERIFIED" in capsys.readouterr().out


@pytest.mark.slow
def test_the_command_for_arrays_and_a_users_model_works_once_it_is_filled_in(tmp_path):
    fitted = fit(linear, prior_fraction=0.0)
    fitted.save(tmp_path / "run")
    found = reported(tmp_path / "run")
    assert up(fitted.network.bound) in found.texts("div", "statement")[0]
    assert "choice among draws" in found.texts("figure", "division")[0]
    assert "numpy.savez(FILE, x=x, y=y)" in found.text
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    [[_, *arguments]] = found.commands()
    filled = {"=FILE": f"={tmp_path / 'data.npz'}", "=MODULE:NAME": "=guarantee_support:linear"}
    assert (
        pacbayes(*(re.sub("|".join(filled), lambda blank: filled[blank[0]], each) for each in arguments)) == 0
    )
