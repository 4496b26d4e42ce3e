"""A function-space run's predictor: in `predict`, `load` and `verify`, and in a sweep from Python."""

import json
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from gp_support import digit_classes, gp_arguments, problem_for
from scipy import stats
from scipy.spatial.distance import cdist
from support import pacbayes, read_json, saved

import pacbayes_jax
from pacbayes_jax._methods.interface import arrays_fingerprint
from pacbayes_jax._report import files, kernel_plots
from pacbayes_jax._runs.sweep.selection import pools
from pacbayes_jax.gp._marginal import ep, smc

X, DIGIT = digit_classes(400)
TEN = {"data.binary": False, "kernel.name": "rbf", "kernel.sigma_w": 3.0, "data.train_size": 150}
QUIET = "--config.runtime.progress=false"


def bell(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean") / 8)


def held_out_digits():
    return problem_for(TEN | {"data.test_size": 0}).test


@pytest.fixture(scope="module", params=[0.0, 0.5], ids=["data_free", "learnt"])
def finished(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gp") / "run"
    assert (
        pacbayes(*gp_arguments(folder, TEN | {"gp.prior_fraction": request.param, "data.test_size": 0})) == 0
    )
    return folder


def test_the_command_and_load_give_the_predictor_whose_error_is_stated(finished, tmp_path, capsys):
    run, (x, y) = pacbayes_jax.load(finished), held_out_digits()
    assert [each.predictor for each in run.statements] == ["particle", "posterior draw"]
    assert [each.bound for each in run.statements] == [run.bound, run.certificate.posterior_bound]
    wrong = run.predict(np.concatenate([x] * 10), seed=0) != np.tile(y, 10)
    assert wrong.mean() == pytest.approx(run.certificate.test_error, abs=3.5 * stats.sem(wrong))
    assert np.mean(run.predict(x, predictor="mean") != y) == run.certificate.mean_test_error

    np.save(tmp_path / "new.npy", x)
    command = ("predict", f"--workdir={finished}", f"--input={tmp_path}/new.npy", QUIET)
    capsys.readouterr()
    assert pacbayes(*command, "--seed=3") == 0
    printed = capsys.readouterr()
    assert printed.out.split() == [
        "example,label",
        *map("{},{}".format, range(len(x)), run.predict(x, seed=3)),
    ]
    assert "the particle" in printed.err and "Posterior bound" not in printed.err
    assert pacbayes(*command, "--predictor=mean") == 0
    assert capsys.readouterr().out.startswith("example,label (not certified)")
    assert (
        pacbayes(*command, "--probabilities")
        == pacbayes("export", f"--workdir={finished}", f"--output={tmp_path}/a.onnx")
        == 2
    )
    assert {path.name for path in finished.glob("*.npz")} == {"weights.npz"}


def test_verify_repeats_the_particles_without_ep_on_the_bound_examples(finished, monkeypatch, capsys):
    sizes, solve = [], ep.expectation_propagation
    monkeypatch.setattr(
        ep,
        "expectation_propagation",
        lambda problem, *more: sizes.append(len(problem.scale)) or solve(problem, *more),
    )
    assert pacbayes("verify", f"--workdir={finished}", QUIET) == 0
    assert "were drawn again from the seed" in " ".join(capsys.readouterr().out.split())
    assert max(sizes, default=0) == read_json(finished / "result.json")["prior_size"]


def with_mean(arrays):
    particle = arrays["nodes/0/particle"]
    particle[:] = particle.mean()


def with_wrong_sign(arrays):
    arrays["nodes/3/particle"][0] *= -1


def with_another_example(arrays):
    arrays["examples"][0] = arrays["examples"][1]


def with_one_side(arrays):
    arrays["tree"][-1] = np.abs(arrays["tree"][-1])


def with_other_scales(arrays):
    arrays["nodes/0/scale"] *= 2


def with_first_site_moved(arrays):
    arrays["nodes/0/mean"][0] *= 1.5


def with_a_site_that_loses_digits(arrays):
    arrays["nodes/0/mean"][-1] = 2.0**40


def with_last_site_moved(arrays):
    arrays["nodes/0/mean"][-1] *= 1.5


@pytest.mark.parametrize(
    ("forge", "status", "cause"),
    [
        (with_mean, 1, "not the one that the run's particles give"),
        (with_other_scales, 1, "not the one that the run's particles give"),
        (with_wrong_sign, 1, "misfits a bound example"),
        (with_another_example, 1, "examples are not those of the data"),
        (with_one_side, 1, "no tree"),
        (with_a_site_that_loses_digits, 1, "too extreme"),
        (with_first_site_moved, None, ""),
        (with_last_site_moved, 2, "neither confirmed nor refuted"),
    ],
)
def test_a_forged_function_is_never_verified(finished, tmp_path, capsys, forge, status, cause):
    folder, arrays, result = (
        shutil.copytree(finished, tmp_path / "run"),
        saved(finished),
        read_json(finished / "result.json"),
    )
    forge(arrays)
    np.savez(folder / "weights.npz", **arrays)
    (folder / "result.json").write_text(
        json.dumps(result | {"weights_fingerprint": arrays_fingerprint(arrays)})
    )
    # The first site is the prior's, if that is learnt. Any other site gives other particles.
    assert pacbayes("verify", f"--workdir={folder}", QUIET) == (status or (1 if result["prior_size"] else 2))
    assert cause in " ".join(capsys.readouterr().err.split())


def test_an_overstated_ln_z_is_refuted_though_theorem_1s_limit_has_room_for_it(tmp_path, monkeypatch, capsys):
    sample = smc.sample
    with monkeypatch.context() as patch:
        patch.setattr(smc, "sample", lambda *given: ((found := sample(*given))[0] + 0.1, found[1]))
        assert pacbayes(*gp_arguments(tmp_path)) == 0
    assert pacbayes("verify", f"--workdir={tmp_path}", QUIET) == 1
    assert "The run's particles put ln P at" in capsys.readouterr().err


def test_a_stopped_run_resumes_at_its_node(tmp_path, monkeypatch):
    sweeps, with_sites = [], ep.with_sites

    def stopping_once(*arguments):
        sweeps.append(1)
        if len(sweeps) == 25:
            raise KeyboardInterrupt
        return with_sites(*arguments)

    monkeypatch.setattr(ep, "with_sites", stopping_once)
    assert [pacbayes(*gp_arguments(tmp_path / "stopped", TEN)) for _ in range(2)] == [1, 0]
    stopped = len(sweeps)
    assert pacbayes(*gp_arguments(tmp_path / "whole", TEN)) == 0
    assert stopped <= len(sweeps) - stopped + 9  # One more sweep for each node that it had started.
    first, second = (
        read_json(tmp_path / name / "result.json") | {"seconds": 0} for name in ("stopped", "whole")
    )
    assert first == second


def test_a_run_without_a_particle_says_why_it_cannot_predict(tmp_path):
    assert pacbayes(*gp_arguments(tmp_path, {"gp.method": "ep"})) == 0
    old = pacbayes_jax.load(Path(__file__).parent / "format_1" / "gp_sweep")
    assert [each.predictor for each in old.best.statements] == ["posterior draw"]
    for run, cause in ((pacbayes_jax.load(tmp_path), r"gp\.method is ep"), (old, "earlier release")):
        with pytest.raises(ValueError, match=cause):
            run.predict(X)


def test_an_edited_kernel_is_flagged_and_another_is_refused(tmp_path, monkeypatch, capsys):
    source = tmp_path / "predicting_kernels.py"
    source.write_text(
        "def cubic(a, b):\n    return (1 + a.reshape(len(a), -1) @ b.reshape(len(b), -1).T) ** 3\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.save("new.npy", held_out_digits()[0][:3])
    command, named = ("predict", "--workdir=run", "--input=new.npy"), "predicting_kernels:cubic"
    assert pacbayes(*gp_arguments("run", {"kernel.name": named})) == 0
    assert (pacbayes(*command), pacbayes(*command, f"--config.kernel.name={named}")) == (2, 0)
    assert "not certified" not in capsys.readouterr().out
    source.write_text(source.read_text() + "# An edit.\n")
    assert pacbayes(*command, f"--config.kernel.name={named}") == 0
    assert "not certified" in capsys.readouterr().out
    run = pacbayes_jax.load("run", kernel=lambda a, b: bell(a.reshape(len(a), -1), b.reshape(len(b), -1)))
    with pytest.raises(ValueError, match="other values than the one that was certified"):
        run.predict(np.load("new.npy"))


def halved(x):
    return np.asarray(x)[:, ::2]


def test_a_sweep_from_python_pays_for_its_grid_predicts_through_its_encoder_and_is_drawn(tmp_path):
    grid, names = {"sigma_w": [1.0, 3.0], "jitter": [1e-8, 1e-2]}, np.array(["a", "b", "c"])[DIGIT % 3]
    options = {"space": "functions", "encoder": halved, "particles": 50, "progress": False}
    found = pacbayes_jax.sweep("rbf", X[:150], names[:150], grid, workdir=tmp_path / "sweep", **options)
    best = found.best.certificate
    assert best.bound == pytest.approx(1 - math.exp((best.log_estimate - math.log(4 * 3 / 0.03)) / 150))
    assert found.table.sort_values("bound").iloc[0][["sigma_w", "bound"]].tolist() == [3.0, best.bound]
    assert np.mean(found.predict(X[150:]) != names[150:]) < best.bound < 0.5

    found.best.save(tmp_path / "alone")
    again = pacbayes_jax.load(tmp_path / "alone", encoder=halved)
    assert again.bound == best.bound
    assert np.array_equal(again.predict(X, seed=0), found.predict(X, seed=0))

    panel, _ = kernel_plots.grid(pools(*files.read_runs(tmp_path / "sweep"))).axes
    expected = found.table.pivot(index="sigma_w", columns="jitter", values="bound").to_numpy(float)
    assert np.array_equal(panel.images[0].get_array(), expected)
    assert pacbayes("report", f"--workdir={tmp_path}/sweep") == 0
    assert (tmp_path / "sweep" / "report" / "grid.png").exists()


def test_a_folder_refuses_another_kernel_under_the_same_name(tmp_path):
    def swept(width):
        kernel, grid = lambda a, b: bell(a / width, b / width), {"prior_fraction": [0, 0.5]}
        options = {"space": "functions", "workdir": tmp_path, "particles": 50, "progress": False}
        return pacbayes_jax.sweep(kernel, X[:60], DIGIT[:60] > 4, grid, **options)

    assert swept(1.0).bound == swept(1.0).bound
    assert np.mean(swept(1.0).predict(X[60:], predictor="mean") != (DIGIT[60:] > 4)) < 0.3
    with pytest.raises(ValueError, match=r"other code for kernel\.name"):
        swept(2.0)


@pytest.mark.parametrize(
    ("kernel", "grid", "options", "cause"),
    [
        ("rbf", {"prior_scale": [1, 2]}, {}, "none of .*sigma_w"),
        ("rbf", {"sigma_w": [1, 2]}, {"steps": 5}, "no argument 'steps'"),
        ("rbf", {"sigma_w": [1, 2]}, {"space": "kernels"}, "weights, functions"),
        (np.eye(60), {"jitter": [0.1, 1]}, {}, "takes no matrix"),
    ],
)
def test_a_sweeps_bad_input_is_named(kernel, grid, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        pacbayes_jax.sweep(kernel, X[:60], DIGIT[:60], grid, **({"space": "functions"} | options))
