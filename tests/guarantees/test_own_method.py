"""A class in the user's file gets sweeps that pay for their search, resuming, `verify` and predictions."""

import dataclasses
import io
import math

import numpy as np
import own_parts
import pandas as pd
import pytest
from guarantee_support import X, Y, edit_json, one_line
from own_parts import Stump
from support import pacbayes, read_json, run_folders

import pacbayes_jax
from pacbayes_jax._methods.interface import arrays_fingerprint
from pacbayes_jax.bounds import kl_inverse

NAMED = "--config.method=own_parts:Stump"
CONFIG = """
from pacbayes_jax.configs import quickstart

def get_config():
    config = quickstart.get_config()
    config.method, config.data.encode, config.data.test_fraction = "own_parts:Stump", False, 0.0
    config.method_args.bits, config.method_args.stops = 3, False
    return config
"""


def occam(result, bits, choices):
    n = result.certificate.n
    return kl_inverse(result.certificate.numbers["errors"] / n, math.log(2**bits * choices / 0.035) / n)


@pytest.fixture
def command(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    (tmp_path / "stump_config.py").write_text(CONFIG)
    own_parts.STARTED.clear()
    config = [f"--config={tmp_path / 'stump_config.py'}", f"--config.data.path={tmp_path / 'data.npz'}"]
    return lambda name, *flags: pacbayes(name, *config, f"--workdir={tmp_path / 'run'}", *flags)


def test_fit_takes_a_method_in_place_of_a_model(tmp_path):
    result = pacbayes_jax.fit(Stump(bits=5), X, Y, progress=False)
    assert result.certificate.numbers["errors"] == np.sum(result.predict(X) != Y) < 10
    assert result.bound == pytest.approx(occam(result, 5, 1))
    assert "UNCHECKED" in one_line(result)
    result.save(tmp_path)
    again = pacbayes_jax.load(tmp_path, Stump)
    assert again.bound == result.bound and np.array_equal(again.predict(X), result.predict(X))
    with pytest.raises(ValueError, match="no effect on a method of your own"):
        pacbayes_jax.fit(Stump(), X, Y, prior_scale=0.1)


def test_groups_are_counted_and_not_their_rows():
    result = pacbayes_jax.fit(Stump(), X, Y, groups=np.arange(200) // 4, progress=False)
    assert result.certificate.n == 50
    assert result.certificate.numbers["errors"] == pytest.approx(np.sum(result.predict(X) != Y) / 4)


def test_every_run_of_a_sweep_pays_for_all_of_them():
    found = pacbayes_jax.sweep(Stump(), X, Y, {"bits": [1, 3, 6]}, progress=False)
    for run in found.runs.values():
        assert run.bound == pytest.approx(occam(run, run.config["method_args.bits"], 3))
    assert found.bound == min(run.bound for run in found.runs.values()) == found.table["bound"].min()
    assert np.sum(found.predict(X) != Y) == found.certificate.numbers["errors"]


@pytest.mark.parametrize("choices", [2, 64, 65, 1000, 2**24, 2**24 + 1])
def test_a_search_of_any_size_is_paid_for_in_full(choices):
    result = pacbayes_jax.fit(Stump(), X, Y, progress=False)
    record = result._record
    paid = record.paying_for(record.evidence.search._replace(num_priors=choices)).evidence.bound
    assert occam(result, 3, choices) * (1 - 1e-9) <= paid
    assert paid <= occam(result, 3, 2 * choices) or choices > 2**24


def test_a_stopped_sweep_resumes_and_is_verified_reported_and_used(command, tmp_path, capsys):
    flags = ["--sweep=method_args.bits=2,4,6", "--config.method_args.stops=True"]
    assert command("sweep", *flags) != 0
    assert command("sweep", *flags) == 0
    assert own_parts.STARTED == [2, 4, 4, 6]
    workdir = f"--workdir={tmp_path / 'run'}"
    assert pacbayes("verify", workdir, NAMED) == 0
    assert pacbayes("verify", workdir) == 2  # A folder's own word never imports code.
    assert pacbayes("report", workdir) == 0
    assert "method_args.bits" in (tmp_path / "run" / "report" / "runs.csv").read_text()
    capsys.readouterr()
    assert pacbayes("predict", workdir, NAMED, f"--input={tmp_path / 'data.npz'}") == 0
    labels = pd.read_csv(io.StringIO(capsys.readouterr().out))["label"]
    assert np.sum(labels != Y) == pacbayes_jax.load(tmp_path / "run").certificate.numbers["errors"]
    assert pacbayes("export", workdir, NAMED, f"--output={tmp_path / 'model.onnx'}") == 2


def test_a_grid_that_grows_is_no_certificate(command, tmp_path):
    assert command("sweep", "--sweep=method_args.bits=2,3") == 0
    assert command("sweep", "--sweep=method_args.bits=4") == 0
    assert len(run_folders(tmp_path / "run")) == 3
    assert read_json(tmp_path / "run" / "result.json")["best"][0]["adaptive"]
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}", NAMED) == 1


EDITS = {
    "bound": lambda evidence: evidence.update(bound=0.01),
    "a search's bound": lambda evidence: evidence["bounds"].update({"7": 0.01}),
    "level": lambda evidence: evidence.update(delta=0.001),
    "choices": lambda evidence: evidence.update(num_priors=50),
    "numbers": lambda evidence: evidence["numbers"].update(errors=0),
}


@pytest.mark.parametrize("edit", EDITS)
def test_verify_refutes_edited_evidence(command, tmp_path, edit):
    assert command("train") == command("verify") == 0
    edit_json(tmp_path / "run" / "result.json", lambda result: EDITS[edit](result["evidence"]))
    assert command("verify") == 1


@pytest.mark.parametrize("cut", [0, 3.5])
def test_verify_refutes_another_predictor_even_under_its_own_fingerprint(command, tmp_path, cut):
    assert command("train") == 0
    arrays = dict(np.load(tmp_path / "run" / "weights.npz")) | {"cut": np.array(cut)}
    np.savez(tmp_path / "run" / "weights.npz", **arrays)
    fingerprint = {"weights_fingerprint": arrays_fingerprint(arrays)}
    edit_json(tmp_path / "run" / "result.json", lambda result: result.update(fingerprint))
    assert command("verify") == 1


@pytest.mark.parametrize("bound_at", [lambda delta: math.nan, lambda delta: -0.1, lambda delta: delta])
def test_an_inequality_that_cannot_be_one_is_refused(bound_at):
    class Broken(Stump):
        def recheck(self, problem, arrays):
            return problem.evidence("broken", bound_at)

    with pytest.raises(ValueError, match="must not fall"):
        pacbayes_jax.fit(Broken(), X, Y, progress=False)


def test_a_prior_fraction_sets_examples_aside():
    @dataclasses.dataclass(frozen=True)
    class WithPrior(Stump):
        prior_fraction: float = 0.25

        def run(self, problem):
            assert sorted([*problem.prior_set.x[:, 0], *problem.bound_set.x[:, 0]]) == sorted(X[:, 0])
            return super().run(problem)

    assert pacbayes_jax.fit(WithPrior(), X, Y, progress=False).certificate.n == 150


def test_a_folder_refuses_another_method_of_the_same_name(tmp_path):
    def made(extra_bits):
        class Edited(Stump):
            def recheck(self, problem, arrays):
                return problem.evidence("edited", lambda delta: 0.5 + extra_bits / 10)

        return Edited()

    assert pacbayes_jax.fit(made(0), X, Y, workdir=tmp_path, progress=False).bound == 0.5
    with pytest.raises(ValueError, match="method"):
        pacbayes_jax.fit(made(1), X, Y, workdir=tmp_path, progress=False)


def test_another_class_is_not_certified_to_predict(tmp_path):
    class Flipped(Stump):
        def predict(self, arrays, x):
            return 1 - super().predict(arrays, x)

    pacbayes_jax.fit(Stump(), X, Y, progress=False).save(tmp_path)
    with pytest.warns(UserWarning, match="NOT CERTIFIED"):
        pacbayes_jax.load(tmp_path, Flipped).predict(X)
