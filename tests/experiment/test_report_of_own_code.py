"""Reports of a regression, and of a user's own task, method and models."""

import csv
import dataclasses
import math
import re

import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from guarantee_support import QUICK, X, Y, one_line
from support import pacbayes

import pacbayes_jax
from pacbayes_jax._report import files, network_plots
from pacbayes_jax._runs.sweep.selection import pools

pytestmark = pytest.mark.slow

OPTIONS = QUICK | {"prior_fraction": 0.5, "test_fraction": 0.2, "log_every": 5}
SCALES = {"prior_scale": [0.01, 0.03]}


class Lora(linen.Module):
    rank: int = 1

    @linen.compact
    def __call__(self, x):
        return linen.Dense(2)(linen.Dense(self.rank)(x))


@dataclasses.dataclass
class SignOfColumn(pacbayes_jax.Method):
    column: int = 0

    def run(self, problem):
        problem.log(1, loss=0.5)
        problem.log(2, loss=0.25)
        return pacbayes_jax.Outcome(self.recheck(problem, {}))

    def recheck(self, problem, arrays):
        bound, test = (
            np.outer(part.x[:, self.column], [-1, 1]) for part in (problem.bound_set, problem.test_set)
        )
        errors, n = problem.errors(bound), problem.n

        def hoeffding(delta):
            return errors / n + math.sqrt(math.log(1 / delta) / (2 * n))

        return problem.evidence("Hoeffding bound", hoeffding, test_outputs=test, errors=errors)


def clipped_distance(outputs, targets):
    return jnp.minimum(jnp.abs(outputs.reshape(targets.shape) - targets), 1)


def reported(workdir, capsys):
    """Returns the report's texts by their names, with what the command printed as "terminal"."""
    capsys.readouterr()
    assert pacbayes("report", f"--workdir={workdir}") == 0
    printed = capsys.readouterr().out.partition("Wrote to")[0]
    assert max(map(len, printed.splitlines())) <= 100
    paths = [path for path in (workdir / "report").iterdir() if path.suffix not in (".png", ".pdf")]
    return {"terminal": printed} | {path.name: path.read_text(encoding="utf-8") for path in paths}


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def up(bound, decimals):
    return f"{math.ceil(bound * 10**decimals) / 10**decimals:.{decimals}f}"


def test_a_regression_is_in_the_targets_units_beside_the_median(tmp_path, capsys):
    task = {"task": "regression", "max_error": 2000}
    best = pacbayes_jax.sweep(
        linen.Dense(1), X, 5000 + 1000 * X[:, 0], SCALES, workdir=tmp_path, **task, **OPTIONS
    ).best
    texts, bound, median = reported(tmp_path, capsys), best.certificate.bound, best.baseline
    assert 10 < bound < 2000 and 500 < median < 1000
    for name in ("terminal", "table.md", "table.tex", "settings.md", "certificate.html"):
        for figure in (up(bound, 1), up(best.network.bound, 1), f"{median:.1f}", "clipped at 2000"):
            assert figure in one_line(texts[name]), (name, figure)
    [row] = rows_of(texts["table.csv"])
    assert (float(row["bound"]), float(row["median's error"])) == (bound, median)
    assert {float(row["task.baseline"]) for row in rows_of(texts["runs.csv"])} == {median}
    page = texts["certificate.html"].partition("<main>")[2]
    assert set(re.findall(r"[\d.]+%", page)) == {"96.5%", "93%"} and "confusion" not in page

    panel, *_ = network_plots.against_scale(pools(*files.read_runs(tmp_path))).axes
    assert min(panel.lines[0].get_ydata()) == bound and f"{median:.1f}" in panel.get_xlabel()
    assert "target's units" in one_line(panel.get_ylabel())


def test_a_users_task_is_in_its_own_units(tmp_path, capsys):
    task = pacbayes_jax.Task(clipped_distance, name="bits per byte", scale=80)
    best = pacbayes_jax.sweep(
        linen.Dense(1), X, X[:, 0] / 3, SCALES, task=task, workdir=tmp_path, **OPTIONS
    ).best
    texts = reported(tmp_path, capsys)
    assert 1 < best.certificate.bound < 80
    for name in ("terminal", "table.md", "table.tex", "certificate.html"):
        text = one_line(texts[name])
        assert up(best.certificate.bound, 3) in text and "bits per byte" in text and "median" not in text
    assert f"Mean loss at most {up(best.network.bound, 3)}" in texts["certificate.html"]
    assert "--config.data.task=MODULE:NAME" in texts["certificate.html"]


def test_a_users_method_gets_tables_curves_and_a_page(tmp_path, capsys):
    pacbayes_jax.sweep(
        SignOfColumn(), X, Y, {"column": [1, 0, 2]}, test_fraction=0.2, progress=False, workdir=tmp_path
    )
    texts, bound = reported(tmp_path, capsys), math.sqrt(math.log(3 / 0.035) / (2 * 160))
    [row] = rows_of(texts["table.csv"])
    assert float(row["bound"]) == pytest.approx(bound)
    assert [row[name] for name in ("setting", "J")] == ["method_args.column=0", "3"]
    assert float(row["evidence.errors"]) == float(row["test error"]) == 0
    assert [row["method_args.column"] for row in rows_of(texts["runs.csv"])] == ["1", "0", "2"]
    for name in ("terminal", "table.md", "table.tex", "settings.md"):
        assert up(bound, 4) in texts[name] and "UNCHECKED" in texts[name]
    for text in (
        f"at most {up(100 * bound, 2)}%",
        "Hoeffding bound",
        "UNCHECKED",
        "--config.method=MODULE:NAME",
    ):
        assert text in texts["certificate.html"]
    [panel] = network_plots.curves(pools(*files.read_runs(tmp_path))).axes
    assert [list(line.get_ydata()) for line in panel.lines] == [[0.5, 0.25]] * 3


@pytest.mark.parametrize(
    ("model", "grid", "column", "names"),
    [
        (Lora(1), {"model": [Lora(1), Lora(4)]}, "model.name", ["Lora(rank=1)", "Lora(rank=4)"]),
        (Lora, {"model.args.rank": [1, 4]}, "model.args.rank", ["Rank 1", "Rank 4"]),
    ],
    ids=["objects", "arguments"],
)
def test_swept_values_from_python_reach_every_report(tmp_path, capsys, model, grid, column, names):
    pacbayes_jax.sweep(model, X, Y, grid, workdir=tmp_path, **OPTIONS)
    texts = reported(tmp_path, capsys)
    values = [row[column] for row in rows_of(texts["settings.csv"])]
    assert ["1" in values[0], "4" in values[1]] == [True, True]
    assert [row[column] for row in rows_of(texts["runs.csv"])] == values
    assert "; ".join(values) in texts["certificate.html"] and column in texts["terminal"]
    assert not any("Lora_2" in text or r"Lora\_2" in text for text in texts.values())
    legend = network_plots.curves(pools(*files.read_runs(tmp_path))).legends[0]
    assert [text.get_text() for text in legend.texts] == names
