"""A folder charges for everything that it has seen, and every print-out says so."""

import csv
import math
import re
import shutil

import numpy as np
import pytest
from guarantee_support import edit_json, one_line
from scipy import stats
from support import pacbayes, read_json, run_folders, sweep_arguments

import pacbayes_jax

pytestmark = pytest.mark.slow

SCALES = {"prior.scale": "0.01,0.02,0.03,0.04"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search") / "sweep"
    assert pacbayes(*sweep_arguments(folder, SCALES)) == 0
    np.save(folder.parent / "new.npy", np.zeros((3, 8, 8)))
    return folder


@pytest.fixture
def sweep(original, tmp_path):
    return shutil.copytree(original, tmp_path / "sweep")


def shown(bound):
    return f"{math.ceil(bound * 1e4) / 1e4:.4f}"


def test_the_winner_at_another_delta_still_pays_for_the_first_search(sweep):
    assert pacbayes(*sweep_arguments(sweep, {"prior.scale": "0.02", "certificate.delta": "0.05"})) == 0
    first, later = (best["certificate"] for best in read_json(sweep / "result.json")["best"])
    assert (first["num_priors"], first["num_candidates"]) == (4, 4)
    assert (later["delta"], later["num_priors"], later["num_candidates"]) == (0.05, 4, 8)
    assert pacbayes("verify", f"--workdir={sweep}") == 0


def test_a_new_prior_at_another_delta_is_chosen_adaptively(sweep, original, capsys):
    assert pacbayes(*sweep_arguments(sweep, {"prior.scale": "0.025", "certificate.delta": "0.05"})) == 0
    later = read_json(sweep / "result.json")["best"][1]
    assert (later["certificate"]["num_priors"], later["adaptive"]) == (5, True)
    run = sweep / "runs" / later["run"]
    assert pacbayes("verify", f"--workdir={sweep}") == pacbayes("verify", f"--workdir={run}") == 1
    capsys.readouterr()
    assert pacbayes("predict", f"--workdir={run}", f"--input={original.parent / 'new.npy'}") == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("example,label (not certified)") and "adaptively" in one_line(printed.err)


def test_screening_with_sgd_is_paid_for(tmp_path):
    screening = {"objective": "sgd", "train.learning_rate": "0.01,0.03,0.1"}
    assert pacbayes(*sweep_arguments(tmp_path, screening)) == 0
    assert pacbayes(*sweep_arguments(tmp_path, {"objective": "pb_quad", "train.learning_rate": "0.01"})) == 0
    [best] = read_json(tmp_path / "result.json")["best"]
    assert (best["certificate"]["num_priors"], best["adaptive"]) == (4, False)  # Three networks and a prior.
    assert pacbayes(*sweep_arguments(tmp_path, {"objective": "pb_quad", "prior.learning_rate": "0.03"})) == 0
    assert read_json(tmp_path / "result.json")["best"][0]["adaptive"]


def test_a_run_inside_a_sweep_is_only_ever_shown_corrected(sweep, original, capsys):
    [best] = read_json(sweep / "result.json")["best"]
    run = sweep / "runs" / best["run"]
    corrected, alone = (
        shown(each["certificate"]["bound"]) for each in (best, read_json(run / "result.json"))
    )
    assert corrected != alone
    scale = read_json(run / "config.json")["prior"]["scale"]
    _, *again = sweep_arguments(run, {}, {"prior.scale": scale})
    new = f"--input={original.parent / 'new.npy'}"
    for command in (["verify"], ["report"], ["predict", new, "--predictor=stochastic"], ["train", *again]):
        capsys.readouterr()
        assert pacbayes(*command, f"--workdir={run}") == 0
        printed = one_line(" ".join(capsys.readouterr()))
        assert f"certificate: {corrected}" in printed and f"certificate: {alone}" not in printed
        assert "part of a sweep" in printed and "96.5%" in printed
    with (run / "report" / "runs.csv").open() as file:
        assert float(next(csv.DictReader(file))["bound"]) == pytest.approx(best["certificate"]["bound"])

    moved = shutil.copytree(run, sweep.parent / "moved")
    assert pacbayes("verify", f"--workdir={moved}") == 1
    assert "NOT corrected for the search" in capsys.readouterr().err


def test_tables_carry_the_confidence_and_the_notes(sweep):
    edit_json(
        run_folders(sweep)[0] / "result.json", lambda result: result["data"]["notes"].append("Mind the gap.")
    )
    assert pacbayes("report", f"--workdir={sweep}") == 0
    for name in ("table.md", "table.csv", "table.tex", "settings.md", "runs.csv"):
        text = (sweep / "report" / name).read_text(encoding="utf-8")
        assert "96.5" in text and "Mind the gap." in text, name


@pytest.mark.parametrize("damage", ['{"format": 1, "cert', "{}", ""])
def test_a_damaged_result_blocks_no_other_run_and_is_done_again(sweep, damage):
    path, before = run_folders(sweep)[0] / "result.json", read_json(sweep / "result.json")
    path.write_text(damage)
    assert pacbayes("report", f"--workdir={sweep}") == 0
    assert pacbayes("verify", f"--workdir={sweep}") == 2
    assert pacbayes(*sweep_arguments(sweep, SCALES)) == 0
    assert path.with_suffix(".json.damaged").read_text() == damage
    [best] = read_json(sweep / "result.json")["best"]
    assert best["certificate"]["bound"] == pytest.approx(before["best"][0]["certificate"]["bound"], abs=0.005)


def test_a_truncated_prior_is_named(sweep, capsys):
    [path] = sweep.glob("priors/*/weights.npz")
    path.write_bytes(path.read_bytes()[:500])
    assert pacbayes(*sweep_arguments(sweep, SCALES | {"train.eta": "0.5"})) == 2
    assert f"Cannot read {path}" in capsys.readouterr().err


def test_fixed_networks_of_both_kinds_pay_for_each_other(tmp_path, capsys):
    assert pacbayes(*sweep_arguments(tmp_path, {"objective": "sgd,pb_quad"})) == 0
    networks = [run.network for run in pacbayes_jax.load(tmp_path).runs.values()]
    assert len(networks) == 2
    for network in networks:
        expected = stats.beta.isf(0.035 / 2, network.errors + 1, network.n - network.errors)
        assert network.bound == pytest.approx(expected, rel=1e-6)

    # The release stated each winner as it stands alone. Such a folder verifies, at today's count.
    def as_released(result):
        result["charges"] = "sample"
        for best in (*result["best"], *result["best_holdout"]):
            alone = read_json(tmp_path / "runs" / best["run"] / "result.json")
            best.update({name: alone[name] for name in ("certificate", "holdout", "network")})

    edit_json(tmp_path / "result.json", as_released)
    capsys.readouterr()
    assert pacbayes("verify", f"--workdir={tmp_path}") == 0
    verified = re.findall(r"VERIFIED: hold-out bound ([\d.]+)", capsys.readouterr().out)
    assert sorted(verified) == sorted(shown(network.bound) for network in networks)
    edit_json(tmp_path / "result.json", lambda result: result.update(charges="networks"))
    assert pacbayes("verify", f"--workdir={tmp_path}") == 1
