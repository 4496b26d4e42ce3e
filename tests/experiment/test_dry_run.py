"""A dry run shows how the file was read, and refuses what a real run would."""

import shutil
from pathlib import Path

import pytest
from guarantee_support import one_line
from support import contents, pacbayes, small_arguments
from table_support import HEADER, people, write_csv


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [["train"], ["gp"], ["sweep", "--sweep=seed=0,1"]], ids=lambda each: each[0]
)
def test_it_shows_the_columns_and_the_notes_before_the_estimates(command, tmp_path, capsys):
    rows = people()
    rows[5][1] = rows[6][1] = "oslo"
    path = write_csv(tmp_path / "people.csv", [HEADER, *rows])
    flags = ["--config=table", f"--config.data.path={path}", "--config.data.label=outcome", "--dry_run"]
    assert pacbayes(*command, *flags, f"--workdir={tmp_path / 'run'}") == 0
    out, err = capsys.readouterr()
    assert "Numbers: 'age', 'income'" in err and "'city' (" in err and "Label: 'outcome'" in err
    before, estimates, _ = one_line(out).partition("Estimates for")
    assert estimates and "Assumption: " in before and "Note: " in before and "'city'" in before
    assert not (tmp_path / "run").exists()


def test_it_refuses_a_setting_that_a_run_would(tmp_path, capsys):
    assert pacbayes(*small_arguments(tmp_path / "run", {"train.p_min": 0.5}), "--dry_run") == 2
    assert "well under 0.1" in capsys.readouterr().err


def test_it_refuses_the_folder_of_another_run(tmp_path, capsys):
    folder = shutil.copytree(Path(__file__).parent / "format_1" / "stopped", tmp_path / "run")
    before = contents(folder)
    assert pacbayes(*small_arguments(folder, {"seed": 7}), "--dry_run") == 2
    assert "seed is 0 there and 7 here" in capsys.readouterr().err
    assert contents(folder) == before
