import contextlib
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gp_support import digits, gp_arguments
from support import pacbayes, read_json, saved
from table_support import HEADER, people, table_arguments, write_csv

from pacbayes_jax import gp
from pacbayes_jax.bounds import Certificate, _realizable
from pacbayes_jax.bounds._inequalities import after_search
from pacbayes_jax.gp._marginal import smc

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent / "format_1"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    data = write_csv(folder / "people.csv", [HEADER, *people()])
    for name, fraction in (("learnt", 0.5), ("data_free", 0.0)):
        fields = {
            "prior.fraction": fraction,
            "certificate.mc_terms": 50_000,
            "model.trainable": "layers/1|bias",
            "prior.scale": 0.01,  # So the run does not tune itself, and its posterior is diagonal.
        }
        assert pacbayes(*table_arguments(folder / name, data, fields)) == 0
    return folder


def verify(folder, *flags):
    return pacbayes("verify", f"--workdir={folder}", *flags)


def edit_json(path, change):
    content = read_json(path)
    change(content)
    path.write_text(json.dumps(content))


def edit_weights(folder, change):
    """As a careful forger would, it drops the fingerprint too."""
    arrays = saved(folder)
    change(arrays)
    np.savez(folder / "weights.npz", **arrays)
    edit_json(folder / "result.json", lambda result: result.pop("weights_fingerprint"))


def restate(folder, **changes):
    """With the arithmetic redone, so that only the changed figure is false."""

    def change(result):
        forged = Certificate(**result["certificate"] | changes)
        result["certificate"] = dataclasses.asdict(after_search(forged, num_priors=1, num_candidates=1))

    edit_json(folder / "result.json", change)


def move_prior_to_posterior(folder):
    edit_weights(
        folder,
        lambda arrays: arrays.update(
            {
                name.replace("posterior", "prior"): array
                for name, array in arrays.items()
                if name.startswith("posterior/loc")
            }
        ),
    )
    ratios = np.concatenate(
        [np.float64(each).ravel() for each in saved(folder, "posterior/scale/").values()]
    ) / np.float32(0.01)
    restate(folder, kl=float(np.sum(ratios**2 - 1 - 2 * np.log(ratios)) / 2))


def scale_array(name, factor):
    return lambda folder: edit_weights(
        folder, lambda arrays: arrays.update({name: arrays[name] * np.float32(factor)})
    )


def set_in_result(section, **values):
    return lambda folder: edit_json(folder / "result.json", lambda result: result[section].update(values))


def swap_a_row(arrays):
    arrays["bound_indices"][0], arrays["prior_indices"][0] = (
        arrays["prior_indices"][0],
        arrays["bound_indices"][0],
    )


@pytest.mark.parametrize("name", ["learnt", "data_free"])
def test_an_honest_run_verifies_after_its_folder_and_data_have_moved(originals, tmp_path, capsys, name):
    folder, data = (
        shutil.copytree(originals / name, tmp_path / "moved"),
        shutil.copy(originals / "people.csv", tmp_path),
    )
    assert verify(folder, f"--config.data.path={data}") == 0
    printed = capsys.readouterr().out
    assert printed.startswith("VERIFIED: risk certificate")
    assert "independent draws" in printed and "size of the menu" in printed
    assert ("how the prior was learnt" in printed) == (name == "learnt") != ("prior is the one" in printed)

    write_csv(Path(data), [HEADER, *people()[:-1], ["50.0", "Oslo", "1.0", "no"]])
    assert verify(folder, f"--config.data.path={data}") == 1
    assert "data are not those of the run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "forge", "cause"),
    [
        ("learnt", set_in_result("certificate", bound=0.01), "certificate.bound is 0.01"),
        ("learnt", set_in_result("certificate", kl="none"), "certificate.kl"),
        ("learnt", lambda folder: restate(folder, n=10_000), "certificate.n is 10000"),
        ("learnt", lambda folder: restate(folder, kl=0.0), "certificate.kl"),
        ("learnt", lambda folder: restate(folder, delta=0.5), "certificate.delta"),
        ("data_free", lambda folder: restate(folder, empirical_risk=0.01), "refutes the stated limit"),
        ("learnt", set_in_result("holdout", errors=0), "hold-out errors"),
        ("learnt", set_in_result("holdout", bound=0.01), "holdout.bound"),
        (
            "learnt",
            lambda folder: np.savez(folder / "weights.npz", **saved(folder) | {"extra": 1}),
            "weights.npz has changed",
        ),
        ("learnt", scale_array("posterior/loc/layers/1/kernel", 1.01), "certificate.kl"),
        ("learnt", scale_array("prior/scale/layers/1/kernel", 2), "prior's scale"),
        ("learnt", scale_array("fixed/layers/0/kernel", -1), "refutes the stated limit"),
        ("learnt", scale_array("fixed/preprocessing/mean", 1.1), "preprocessing"),
        ("data_free", scale_array("fixed/layers/0/kernel", 1.001), "not the one that the seed gives"),
        ("data_free", move_prior_to_posterior, "not the one that the seed gives"),
        (
            "learnt",
            lambda folder: edit_weights(folder, lambda arrays: arrays.pop("posterior/scale/layers/0/bias")),
            "not those of the model",
        ),
        ("learnt", lambda folder: edit_weights(folder, swap_a_row), "not those that data.seed gives"),
        (
            "learnt",
            lambda folder: edit_weights(
                folder, lambda arrays: arrays["bound_indices"].put(0, arrays["prior_indices"][0])
            ),
            "overlap",
        ),
    ],
)
def test_a_forgery_is_caught(originals, tmp_path, capsys, name, forge, cause):
    folder = shutil.copytree(originals / name, tmp_path / "forged")
    forge(folder)
    assert verify(folder) == 1
    printed = capsys.readouterr()
    assert not printed.out and "NOT VERIFIED" in printed.err and cause in printed.err


def test_no_pickle_is_loaded_and_no_code_that_the_folder_names(originals, tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(originals / "learnt", tmp_path / "run")
    monkeypatch.chdir(folder)
    (folder / "named_here.py").write_text("open('imported', 'w').close()\n")
    edit_json(folder / "config.json", lambda config: config.update(objective="named_here:objective"))
    assert verify(".") == 0
    edit_json(folder / "config.json", lambda config: config["model"].update(name="named_here:model"))
    assert (verify("."), pacbayes("report", "--workdir=.")) == (2, 0)
    assert not (folder / "imported").exists()
    edit_json(folder / "config.json", lambda config: config["model"].update(name="mlp"))
    np.savez(folder / "weights.npz", pickled=np.array([{}], object))
    assert verify(".") == 2
    assert "Object arrays cannot be loaded" in capsys.readouterr().err


def lower_the_particles(monkeypatch, nats):
    sample = smc.sample
    monkeypatch.setattr(smc, "sample", lambda *given: ((found := sample(*given))[0] - nats, found[1]))


def state_theorem_1_alone(folder, overstated_by):
    """Makes a run like one that an earlier release stored."""
    levels = dict.fromkeys(("delta", "gamma", "delta_mc"), 0.01)
    estimate = read_json(folder / "result.json")["log_estimate"] + overstated_by
    forged = _realizable.function_space_bound(estimate, 80, rigorous=True, num_priors=1, **levels)
    changes = dataclasses.asdict(forged) | {"posterior_bound": None}
    edit_json(folder / "result.json", lambda result: result.update(changes))


def test_a_function_space_bound_is_computed_again(tmp_path, capsys):
    assert pacbayes(*gp_arguments(tmp_path)) == verify(tmp_path) == 0
    state_theorem_1_alone(tmp_path, 8)
    assert verify(tmp_path) == 1
    assert "below the stated lower limit" in capsys.readouterr().err


def test_noisy_particles_refute_no_honest_bound_and_confirm_no_forged_one(tmp_path, capsys, monkeypatch):
    assert pacbayes(*gp_arguments(tmp_path)) == 0
    state_theorem_1_alone(tmp_path, 0)
    lower_the_particles(monkeypatch, 30)
    assert verify(tmp_path) == 2
    assert "neither confirmed nor refuted" in " ".join(capsys.readouterr().err.split())
    state_theorem_1_alone(tmp_path, 8)
    assert verify(tmp_path) == 1


@pytest.mark.parametrize(("shortfall", "is_noted"), [(0, False), (30, True)])
def test_particles_that_end_far_below_ep_get_a_note(tmp_path, capsys, monkeypatch, shortfall, is_noted):
    lower_the_particles(monkeypatch, shortfall)
    assert pacbayes(*gp_arguments(tmp_path)) == 0
    assert ("nats below EP" in " ".join(capsys.readouterr().out.split())) == is_noted
    with pytest.warns(UserWarning, match="nats below EP") if is_noted else contextlib.nullcontext():
        notes = gp.certify("fc", *digits(80)).notes
    assert any("nats below EP" in note for note in notes) == is_noted


def test_a_sweep_verifies_unless_its_search_is_understated(tmp_path, capsys):
    for name in ("sweep", "gp_sweep"):
        folder = shutil.copytree(FIXTURES / name, tmp_path / name)
        assert verify(folder) == 0
        winners = {best["run"] for best in read_json(folder / "result.json")["best"]}
        edit_json(
            folder / "result.json", lambda result: result["best"][0]["certificate"].update(num_priors=1)
        )
        assert verify(folder) == 1
        edit_json(
            folder / "sweep.json",
            lambda sweep, kept=winners: sweep.update(runs={run: sweep["runs"][run] for run in kept}),
        )
        assert verify(folder) == 1
        assert "does not pay for the runs" in capsys.readouterr().err


def test_runs_of_format_1_always_open(tmp_path, capsys):
    np.save(tmp_path / "digits.npy", np.zeros((3, 8, 8)))
    for name, new, flags in (
        ("finished", tmp_path / "digits.npy", []),
        (
            "table",
            FIXTURES / "table" / "people.csv",
            [f"--config.data.path={FIXTURES / 'table' / 'people.csv'}"],
        ),
    ):
        folder = shutil.copytree(FIXTURES / name, tmp_path / name)
        assert pacbayes("report", f"--workdir={folder}") == verify(folder, *flags) == 0
        capsys.readouterr()
        assert pacbayes("predict", f"--workdir={folder}", f"--input={new}") == 0
        assert len(capsys.readouterr().out.splitlines()) == 1 + {"finished": 3, "table": 300}[name]
    assert verify(FIXTURES / "stopped") == 2
