"""A note below a sweep's table says which runs it comes from, unless all of them have it."""

import dataclasses
import itertools
from pathlib import Path

import pytest

from pacbayes_jax._methods.evidence import Failure
from pacbayes_jax._report import files, formats, tables
from pacbayes_jax._report.latex import latex
from pacbayes_jax._report.printout import sweep_summary
from pacbayes_jax._runs.sweep.selection import pools

NOTE = "Something is odd."


def grid(is_noted, depths=(1, 2), diverged=()):
    """Copies a stored run over kernels and depths, and gives some of the copies a note."""
    (model, *_), _ = files.read_runs(Path(__file__).parent / "format_1" / "gp_sweep")
    runs = []
    for name, depth in itertools.product(("fc", "cnn", "resnet"), depths):
        sample = dataclasses.replace(model.record.sample, notes=(NOTE,) * is_noted(name, depth))
        record = dataclasses.replace(model.record, sample=sample)
        if (name, depth) in diverged:
            failure = Failure("certify", 0, "It lost all precision.")
            record = dataclasses.replace(record, evidence=None, failure=failure)
        fields = model.fields | {"kernel.name": name, "kernel.depth": depth}
        runs.append(model._replace(id=f"{name}{depth}", fields=fields, record=record))
    return runs


def shown(runs):
    [note] = [each for each in tables.winners(pools(runs, [])).notes if NOTE in each]
    return note.removeprefix(f"Note: {NOTE}")


@pytest.mark.parametrize(
    ("is_noted", "expected"),
    [
        (lambda name, depth: name == "cnn", "CNN"),
        (lambda name, depth: name != "cnn", "Fully connected; ResNet"),
        (lambda name, depth: depth == 2, "Depth 2"),
        (lambda name, depth: (name, depth) == ("resnet", 1), "ResNet, depth 1"),
    ],
)
def test_a_note_names_its_runs_by_the_fewest_fields(is_noted, expected):
    assert shown(grid(is_noted)) == f" This is noted for: {expected}."


def test_a_note_on_every_bound_names_no_run():
    assert shown(grid(lambda name, depth: True)) == ""
    assert shown(grid(lambda name, depth: (name, depth) != ("fc", 1), diverged=[("fc", 1)])) == ""


def test_many_scattered_runs_are_left_to_the_list_of_runs():
    runs = grid(lambda name, depth: (len(name) + depth) % 2, depths=range(1, 7))
    assert shown(runs) == " This is noted for: 9 runs, which runs.csv marks."
    assert sum(NOTE in row["qualifications"] for row in tables.runs(pools(runs, [])).rows) == 9


def test_every_format_names_the_runs_and_the_print_out_says_the_winner_s_note_once():
    runs = grid(lambda name, depth: name == "resnet")
    table = tables.winners(pools(runs, []))
    for text in (formats.markdown(table), latex(table), sweep_summary(runs, [])):
        assert "This is noted for: ResNet." in " ".join(text.split())
    assert sweep_summary(grid(lambda name, depth: name == "fc"), []).count(NOTE) == 1
