import dataclasses
import math
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gp_support import fc_kernel, gp_arguments, problem_for
from support import contents, pacbayes, read_json, use_dataset

from pacbayes_jax import gp
from pacbayes_jax._base import memory
from pacbayes_jax._runs.config.fields import completed, flattened
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax.configs import gp_mnist
from pacbayes_jax.data._dataset import Dataset, Labelled
from pacbayes_jax.gp import _sgd
from pacbayes_jax.gp._kernels.analytic import AnalyticKernel
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._marginal import ep

FIXTURES = Path(__file__).parent / "format_1"


def peak_bytes(config, examples, tested, kernel):
    x = np.broadcast_to(0.0, (examples, 28, 28, 1))
    settings = Spec(completed(config)).settings
    sized = {"train": Labelled(x, None), "test": Labelled(x[:tested], None)}
    return dataclasses.replace(problem_for(), settings=settings, kernel=kernel, **sized).peak_bytes


def test_a_run_states_the_rigorous_bound_and_a_second_command_only_prints_it(tmp_path, capsys):
    assert pacbayes(*gp_arguments(tmp_path, {"certificate.num_priors": 3})) == 0
    printed, result, inputs = (
        capsys.readouterr().out,
        read_json(tmp_path / "result.json"),
        problem_for().train,
    )
    log_z = gp.log_marginal_likelihood(fc_kernel(inputs.x.astype(float)), inputs.y, particles=100).value
    assert result["log_marginal"] == pytest.approx(log_z - math.log(3 / 0.01), abs=1e-4)
    nats = -result["log_marginal"] + math.log(80 * 3 / 0.01 / 0.01)
    assert result["posterior_bound"] == pytest.approx(1 - math.exp(-nats / 79))
    assert result["bound"] == pytest.approx(1 - math.exp((log_z - math.log(3 / 0.03)) / 80), abs=1e-6)
    fixed = {"format": 1, "m": 80, "rigorous": True, "num_priors": 3, "jitter": 1e-8}
    assert (fixed | dict.fromkeys(("delta", "gamma", "delta_mc"), 0.01)).items() <= result.items()
    assert result["mean_test_error"] < result["test_error"] < result["bound"]
    assert 0 <= float(re.match(r"Rigorous bound: (\S+)", printed)[1]) - result["bound"] < 1e-4
    assert "at least 97%" in printed

    before = contents(tmp_path)
    assert pacbayes(*gp_arguments(tmp_path, {"certificate.num_priors": 3})) == 0
    assert (capsys.readouterr().out, contents(tmp_path)) == (printed, before)
    assert pacbayes(*gp_arguments(tmp_path)) == 2
    assert pacbayes("report", f"--workdir={tmp_path}") == 0
    assert "rigorous" in (tmp_path / "report" / "table.md").read_text()


@pytest.mark.parametrize("method", ["ep", "laplace"])
def test_an_estimate_is_never_called_rigorous(tmp_path, capsys, method):
    assert pacbayes(*gp_arguments(tmp_path, {"gp.method": method, "gp.likelihood": "probit"})) == 0
    result = read_json(tmp_path / "result.json")
    assert capsys.readouterr().out.startswith("Estimated bound (NOT rigorous)")
    assert (result["rigorous"], result["log_marginal"]) == (False, result["log_approximation"])


def test_unconverged_ep_fails_as_a_method_and_is_reported_as_a_guide(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(ep, "MOST_SWEEPS", 2)
    assert pacbayes(*gp_arguments(tmp_path / "ep", {"gp.method": "ep"})) == 1
    assert "did not converge" in capsys.readouterr().err
    assert read_json(tmp_path / "ep" / "result.json")["bound"] is None
    assert pacbayes(*gp_arguments(tmp_path / "smc")) == 0
    assert "NOT CONVERGED" in capsys.readouterr().out


def test_a_run_that_is_stopped_during_ep_resumes_at_that_sweep(tmp_path, monkeypatch):
    sweeps, with_sites, stop_at = [], ep.with_sites, 4

    def stopping_once(*arguments):
        sweeps.append(1)
        if len(sweeps) == stop_at:
            raise KeyboardInterrupt
        return with_sites(*arguments)

    monkeypatch.setattr(ep, "with_sites", stopping_once)
    arguments = gp_arguments(tmp_path / "stopped")
    assert pacbayes(*arguments) == 1
    assert (tmp_path / "stopped" / "ep.npz").exists()
    assert pacbayes(*arguments) == 0
    resumed = read_json(tmp_path / "stopped" / "result.json")
    assert len(sweeps) == resumed["iterations"] + 1 > stop_at
    assert not (tmp_path / "stopped" / "ep.npz").exists()
    assert pacbayes(*gp_arguments(tmp_path / "whole")) == 0
    assert read_json(tmp_path / "whole" / "result.json") | {"seconds": 0} == resumed | {"seconds": 0}


# The peaks of whole commands with three draws, measured with JAX 0.10.2 on an AMD EPYC (Zen 3).
KERAS_PEAK_GIGABYTES = {
    "vgg16": 0.78,
    "vgg19": 0.86,
    "resnet50": 0.79,
    "densenet121": 0.88,
    "densenet169": 1.02,
    "densenet201": 1.15,
    "mobilenetv2": 0.68,
    "nasnet": 1.60,
}


@pytest.mark.parametrize(("name", "measured"), KERAS_PEAK_GIGABYTES.items())
def test_the_memory_predicted_for_a_keras_network_covers_its_measured_peak(name, measured):
    config = completed(flattened(gp_mnist.get_config().to_dict()) | {"kernel.name": name})
    no_features = SimpleNamespace(working_bytes=lambda examples: 0)  # They take a few megabytes at this size.
    assert measured < peak_bytes(config, 100, 50, no_features) / 1e9 < 2 * measured


def test_forty_thousand_images_are_predicted_to_fit_in_twenty_gigabytes():
    config = completed(flattened(gp_mnist.get_config("paper").to_dict()))
    x = np.broadcast_to(0.0, (40_000, 28, 28, 1))
    held = 8 * 40_000 * (40_000 + 10_000)  # Two triangles and the test columns.
    assert held < peak_bytes(config, 40_000, 10_000, kernel_for("cnn", KernelSettings(), x)) < 20e9


def test_corruption_is_a_fair_coin_in_both_splits_and_leaves_the_examples_alone():
    sizes = {"data.train_size": 1400, "data.test_size": 0}
    clean, half, whole = (problem_for(sizes | {"data.corruption": share}) for share in (0.0, 0.5, 1.0))
    assert np.array_equal(clean.train.x, whole.train.x)
    for split, tolerance in (("train", 0.04), ("test", 0.08)):
        flipped = [getattr(each, split).y != getattr(clean, split).y for each in (half, whole)]
        assert [each.mean() for each in flipped] == pytest.approx([0.25, 0.5], abs=tolerance)
    digits = [problem_for(sizes | {"data.binary": False, "data.corruption": share}) for share in (0.0, 1.0)]
    assert np.mean(digits[0].train.y != digits[1].train.y) == pytest.approx(0.9, abs=0.03)
    assert np.array_equal(digits[1].train.y < 5, whole.train.y == 0)
    fewer = problem_for({"data.corruption": 0.5})
    assert all(map(np.array_equal, fewer.train, half.train.take(np.arange(80))))


@pytest.mark.parametrize("shuffle", [True, False])
def test_corruption_and_smaller_sizes_compute_no_kernel(tmp_path, monkeypatch, shuffle):
    shared = {"runtime.kernel_cache": tmp_path / "cache", "data.shuffle": shuffle}
    assert pacbayes(*gp_arguments(tmp_path / "first", shared)) == 0
    monkeypatch.delattr(AnalyticKernel, "_block")
    assert (
        pacbayes(*gp_arguments(tmp_path / "second", shared | {"data.corruption": 0.3, "data.train_size": 51}))
        == 0
    )


def test_networks_fit_every_label_and_a_stop_loses_only_the_one_in_training(tmp_path, monkeypatch, capsys):
    arguments, train, started = (
        gp_arguments(tmp_path, {"sgd.runs": 2, "sgd.learning_rate": 0.1}),
        _sgd.Fitter.train,
        [],
    )

    def stopping_once(self, *args):
        started.append(args[3])
        if started == [0, 1]:
            raise KeyboardInterrupt
        return train(self, *args)

    monkeypatch.setattr(_sgd.Fitter, "train", stopping_once)
    assert (pacbayes(*arguments), pacbayes(*arguments), started) == (1, 0, [0, 1, 1])
    sgd = read_json(tmp_path / "result.json")["sgd"]
    assert [run["train_error"] for run in sgd["runs"]] == [0, 0]
    assert sgd["runs"][0] != sgd["runs"][1]
    assert 0 < sgd["test_error"] == pytest.approx(np.mean([run["test_error"] for run in sgd["runs"]]))
    assert sgd["test_error"] < 0.35
    assert pacbayes("verify", f"--workdir={tmp_path}") == 0  # The particle has outlasted the stop.
    printed = " ".join(capsys.readouterr().out.split())
    assert re.search(r"does not cover .*, nor networks trained by SGD \(mean of 2\)", printed)


@pytest.mark.parametrize("setting", [{"sgd.max_epochs": 1}, {"sgd.learning_rate": 1e30}])
def test_a_network_that_does_not_fit_is_left_out_and_reported(tmp_path, capsys, setting):
    assert pacbayes(*gp_arguments(tmp_path, {"sgd.runs": 1} | setting)) == 0
    assert read_json(tmp_path / "result.json")["sgd"]["test_error"] is None
    assert "1 of 1 networks did not reach zero training error" in capsys.readouterr().out


def test_a_users_kernel_gets_its_settings_and_an_edit_is_noticed(tmp_path, monkeypatch, capsys):
    source = tmp_path / "edited_kernels.py"
    source.write_text(
        "def polynomial(depth):\n"
        "    return lambda a, b: (1 + a.reshape(len(a), -1) @ b.reshape(len(b), -1).T) ** depth\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    arguments = gp_arguments("run", {"kernel.name": "edited_kernels:polynomial", "kernel.depth": 3})
    assert pacbayes(*arguments) == 0
    x, labels = problem_for().train
    flat = x.reshape(80, -1).astype(float)
    expected = gp.log_marginal_likelihood((1 + flat @ flat.T) ** 3, labels, method="ep").value
    assert read_json(tmp_path / "run" / "result.json")["log_approximation"] == pytest.approx(expected)
    source.write_text(source.read_text().replace("1 +", "2 +"))
    assert pacbayes(*arguments) == 2
    assert "your code has been edited" in capsys.readouterr().err


def test_a_dry_run_predicts_memory_and_a_job_that_cannot_fit_never_starts(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(memory, "_limit_files", lambda: [tmp_path / "limit"])
    (tmp_path / "limit").write_text("500000000\n")
    for grid in (None, {"seed": "0,1"}):
        arguments = gp_arguments(tmp_path / "run", {"runtime.kernel_cache": tmp_path / "cache"}, grid)
        assert pacbayes(*arguments, "--dry_run") == 0
        assert re.search(r"Memory: 0\.\d\d GB .* does NOT fit", capsys.readouterr().out)
        assert pacbayes(*arguments) == 2
        assert "this machine has 0.5 GB" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["limit"]


def test_a_contradiction_is_named_by_its_rows_in_the_data(tmp_path, monkeypatch, capsys):
    x, y = np.random.default_rng(0).random((80, 4), np.float32), np.arange(80) % 2
    x[61] = x[12]
    use_dataset(monkeypatch, Dataset(Labelled(x, y), Labelled(x[:5], y[:5]), classes=2))
    assert pacbayes(*gp_arguments(tmp_path / "run")) == 2
    assert re.search("Rows 12 and 61 .*probit", capsys.readouterr().err)
    assert pacbayes(*gp_arguments(tmp_path / "run", {"gp.likelihood": "probit"})) == 0


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"data.binary": False, "sgd.runs": 1}, "Set sgd.runs to 0"),
        ({"kernel.name": "rbf", "kernel.kind": "ntk"}, "have an NTK"),
        ({"gp.method": "laplace"}, "probit"),
        ({"kernel.name": "cnn", "kernel.depth": 4}, "at least 9 x 9"),
        ({"kernel.name": "vgg16", "kernel.draws": 2, "data.train_size": 1400}, "at least 3 draws"),
        ({"kernel.name": "alexnet"}, "module:function, or one of: fc"),
        ({"kernel.name": "no_such_module:kernel"}, "Cannot load no_such_module:kernel"),
        ({"kernel.name": "numpy:inner", "sgd.runs": 1}, "Only a shipped kernel"),
        ({"certificate.gamma": 0.99}, "no confidence"),
        ({"prior.scale": 0.1}, "prior.scale has no effect"),
    ],
)
def test_bad_input_is_refused_before_the_folder_is_made(tmp_path, capsys, overrides, cause):
    assert pacbayes(*gp_arguments(tmp_path / "run", overrides)) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_train_refuses_what_belongs_to_gp(tmp_path, capsys):
    assert pacbayes("train", "--config=gp_mnist", f"--workdir={tmp_path}") == 2
    assert pacbayes("train", "--config=quickstart", f"--workdir={tmp_path}", "--config.kernel.depth=2") == 2
    assert capsys.readouterr().err.count("pacbayes gp") == 2


def test_a_sweep_and_a_kernel_cache_of_format_1_still_open_and_grow(tmp_path, monkeypatch):
    for name in ("gp_sweep", "kernel_cache"):
        shutil.copytree(FIXTURES / name, tmp_path / name)
    stored = read_json(tmp_path / "gp_sweep" / "result.json")["best"]
    settings = {"runtime.kernel_cache": tmp_path / "kernel_cache", "data.test_size": 5}
    monkeypatch.delattr(AnalyticKernel, "_block")
    assert pacbayes(*gp_arguments(tmp_path / "gp_sweep", settings, {"data.train_size": "20,30"})) == 0
    [best] = read_json(tmp_path / "gp_sweep" / "result.json")["best"]
    assert best["certificate"] == pytest.approx(stored[0]["certificate"])
    assert pacbayes(*gp_arguments(tmp_path / "gp_sweep", settings, {"data.train_size": "20,25,30"})) == 0

    assert pacbayes(*gp_arguments(tmp_path / "again", settings | {"data.train_size": 30})) == 0
    old = read_json(tmp_path / "gp_sweep" / "runs" / stored[0]["run"] / "result.json")
    new = read_json(tmp_path / "again" / "result.json")
    assert old.keys() <= new.keys()
    assert new["posterior_test_error"] == pytest.approx(old["test_error"], abs=1e-3)
