"""`fit`, `load` and `sweep` from Python, and their agreement with the commands."""

import dataclasses
import gc

import numpy as np
import optax
import pytest
from flax import linen
from guarantee_support import QUICK, X, Y, fit, linear, one_line
from scipy import optimize, stats
from sklearn.datasets import load_digits
from support import assert_identical, contents, pacbayes, read_json, saved, small_run

import pacbayes_jax
from pacbayes_jax.training._grid import Grid

pytestmark = pytest.mark.slow

SCALES = [0.01, 0.03, 0.1]


def kl_inverse(q, c):
    return optimize.brentq(lambda p: stats.entropy([q, 1 - q], [p, 1 - p]) - c, q, 1 - 1e-12)


def sweep(grid, model=linear, **options):
    return pacbayes_jax.sweep(model, X, Y, grid, **(QUICK | options))


def test_a_saved_result_comes_back_whole(tmp_path):
    fitted = fit(linear)
    fitted.save(tmp_path)
    loaded = pacbayes_jax.load(tmp_path, model=linear)
    assert (loaded.certificate, loaded.holdout) == (fitted.certificate, fitted.holdout)
    assert repr(loaded) == repr(fitted)
    assert loaded.predict(X, seed=1).tolist() == fitted.predict(X, seed=1).tolist()
    assert np.mean(loaded.predict(X) != Y) < 0.2
    assert loaded.posterior.kl(loaded.prior) == fitted.certificate.kl


def test_only_predicting_needs_the_model_and_it_must_be_the_same(tmp_path):
    fit(linear).save(tmp_path)
    assert 0 < pacbayes_jax.load(tmp_path).bound < 1
    with pytest.raises(ValueError, match="pass it to load"):
        pacbayes_jax.load(tmp_path).predict(X)
    negated = linen.Dense(2, dot_general=lambda x, w, *_, **__: -x @ w)
    with pytest.raises(ValueError, match="other outputs"):
        pacbayes_jax.load(tmp_path, model=negated).predict(X)


def test_a_commands_folder_loads_and_predicts(tmp_path):
    stated, digits = small_run(tmp_path), load_digits()
    loaded = pacbayes_jax.load(tmp_path)
    assert dataclasses.asdict(loaded.certificate) == stated["certificate"]
    error = np.mean(loaded.predict(digits.images[..., None] / 16, predictor="mean") != digits.target)
    assert error == pytest.approx(stated["test_error"]["mean"], abs=0.08)


def test_a_folder_that_holds_no_run_is_explained(tmp_path):
    with pytest.raises(ValueError, match="neither a run nor a sweep"):
        pacbayes_jax.load(tmp_path)


def test_a_notebook_shows_the_bound_and_keeps_names_as_text():
    fitted = fit(linear, y=np.where(Y == "up", "<b>up</b>", Y))
    page = fitted._repr_html_()
    assert f"{np.ceil(1e4 * fitted.bound) / 1e4:.4f}" in page
    assert "96.5%" in page
    assert "&lt;b&gt;up" in page
    assert "<b>" not in page


def test_a_fit_that_was_stopped_resumes_to_the_same_bits(tmp_path, monkeypatch):
    options = {"steps": 40, "chunk_steps": 10, "checkpoint_seconds": 0.0}
    whole = fit(linear, workdir=tmp_path / "whole", **options)
    advance, counts = Grid.advance, []

    def dying(grid, steps):
        counts.append(steps)
        if len(counts) == 9:  # Six chunks learn the prior, and two more have been saved.
            raise KeyboardInterrupt
        advance(grid, steps)

    monkeypatch.setattr(Grid, "advance", dying)
    with pytest.raises(KeyboardInterrupt):
        fit(linear, workdir=tmp_path / "cut", **options)
    resumed = fit(linear, workdir=tmp_path / "cut", **options)
    assert sum(counts[9:]) == 20
    assert resumed.certificate == whole.certificate == fit(linear, steps=40).certificate
    assert_identical(saved(tmp_path / "cut"), saved(tmp_path / "whole"))


def test_a_workdir_is_read_again_and_refuses_anything_else(tmp_path):
    first = fit(linear, workdir=tmp_path)
    before = {path: each for path, each in contents(tmp_path).items() if path.name != ".lock"}
    assert fit(linear, workdir=tmp_path).certificate == first.certificate
    with pytest.raises(ValueError, match="different config"):
        fit(linear, workdir=tmp_path, prior_scale=0.5)
    with pytest.raises(ValueError, match="different data"):
        fit(linear, X + 1, workdir=tmp_path)
    with pytest.raises(ValueError, match="other code"):
        fit(linen.Dense(2, dot_general=lambda x, w, *_, **__: -x @ w), workdir=tmp_path)
    assert before.items() <= contents(tmp_path).items()


def test_fit_reaches_a_record_recipe_as_its_config_does(tmp_path):
    digits = load_digits()
    x, y = np.float32(digits.images[..., None] / 16), digits.target
    np.savez(tmp_path / "digits.npz", x=x, y=y)
    flags = [f"data.path={tmp_path / 'digits.npz'}", "train.steps=50", "certificate.mc_terms=5000"]
    command = ["train", "--config=mnist_data_free_best", f"--workdir={tmp_path / 'run'}"]
    assert pacbayes(*command, *(f"--config.{flag}" for flag in flags)) == 0
    fitted = pacbayes_jax.fit(
        "aligned_histograms",
        x,
        y,
        hidden=(),
        init_gain=0.0,
        prior_fraction=0.0,
        prior_scale=1.0,
        prior_scale_factors="bias=0",
        objective="pb_kl",
        posterior="kronecker",
        loss="smoothed_error",
        schedule="warmup_cosine",
        optimizer="adam",
        in_prior_units=True,
        momentum=0.9,
        batch_size=1024,
        learning_rate=0.05,
        steps=50,
        mc_terms=5000,
        num_priors=10**12,
        seed=5,
        data_seed=0,
        test_fraction=0.2,
    )
    assert (
        dataclasses.asdict(fitted.certificate) == read_json(tmp_path / "run" / "result.json")["certificate"]
    )


def test_an_unknown_argument_gets_a_suggestion():
    with pytest.raises(TypeError, match="Did you mean prior_scale"):
        fit(linear, prior_scal=0.1)


def test_a_sweep_is_vmapped_and_pays_for_its_search(tmp_path, monkeypatch):
    start, sizes = Grid.__init__, []

    def counting(grid, recipe, members, *arguments):
        sizes.append(len(members))
        start(grid, recipe, members, *arguments)

    monkeypatch.setattr(Grid, "__init__", counting)
    found = sweep({"prior_scale": SCALES, "learning_rate": [0.001, 0.01]}, workdir=tmp_path)
    assert sizes == [1, 6]  # One centre, and then every posterior at once.

    table, best = found.table, found.best.certificate
    assert sorted(set(table["prior_scale"])) == SCALES
    assert (len(table), best.num_priors, best.num_candidates) == (6, 3, 6)
    assert best.bound == table["bound"].min()
    assert (table["bound"] > table["bound_alone"]).all()
    nats = np.log(6 * 6 / 0.01)
    bernstein = best.empirical_risk + np.sqrt(2 * best.mc_variance * nats / 50) + 7 * nats / (3 * 49)
    geometric = 1 - (1 - best.mc_geometric) * (0.01 / 3 / 6) ** (1 / 50)
    upper = min(bernstein, kl_inverse(best.empirical_risk, np.log(3 * 6 / 0.01) / 50), geometric)
    assert best.bound == pytest.approx(kl_inverse(upper, (best.kl + np.log(2 * 10 * 3 / 0.025)) / 100))

    settings = {"prior_scale": found.best.config["prior.scale"]}
    alone = fit(linear, **settings, learning_rate=found.best.config["train.learning_rate"])
    assert best.kl == pytest.approx(alone.certificate.kl, rel=1e-3)

    loaded = pacbayes_jax.load(tmp_path, model=linear)
    assert loaded.best.certificate == best
    assert loaded.predict(X, seed=0).tolist() == found.best.predict(X, seed=0).tolist()
    for name, run in loaded.runs.items():
        assert pacbayes_jax.load(tmp_path / "runs" / name).certificate == run.certificate
        assert "corrected for a search with J = 3 and C = 6" in one_line(run)
    assert "<table" in loaded._repr_html_()
    assert pacbayes("report", f"--workdir={tmp_path}") == 0


def test_a_sweeps_winner_outlives_the_sweep_and_keeps_its_correction(tmp_path):
    best = sweep({"prior_scale": SCALES}).best
    gc.collect()
    assert np.mean(best.predict(X) != Y) < 0.2
    best.save(tmp_path)
    assert pacbayes_jax.load(tmp_path).certificate == best.certificate
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    supplied = [f"--config.data.path={tmp_path / 'data.npz'}", "--config.model.name=guarantee_support:linear"]
    assert pacbayes("verify", f"--workdir={tmp_path}", *supplied) == 0


def test_a_sweep_that_grows_in_its_folder_is_no_guarantee(tmp_path):
    assert sweep({"prior_scale": SCALES[:2]}, workdir=tmp_path).statements[0].confidence == 0.965
    grown = sweep({"prior_scale": SCALES[2:]}, workdir=tmp_path)
    assert (len(grown.table), grown.statements[0].confidence) == (3, None)
    with pytest.warns(UserWarning, match="NOT CERTIFIED"):
        grown.predict(X)


def test_a_grid_may_vary_models_and_optimisers():
    other = linen.Sequential([linen.Dense(4), linen.Dense(2)])
    found = sweep({"model": [linear, other], "optimizer": [optax.adam(0.001), optax.sgd(0.001)]})
    assert (len(found.runs), found.certificate.num_priors) == (4, 2)
    assert all(np.mean(run.predict(X) != Y) < 0.2 for run in found.runs.values())


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "empty"),
        ({"prior_scale": []}, "empty"),
        ({"prior_scale": 0.1}, "must be a list"),
        ({"scale": [0.1]}, "none of fit's arguments"),
        ({"steps": [1, 2]}, "Keep one"),
        ({"prior_scale": [0.1, -1]}, "prior.scale is -1"),
    ],
)
def test_a_bad_grid_is_explained_before_anything_is_written(tmp_path, grid, message):
    with pytest.raises(ValueError, match=message):
        sweep(grid, workdir=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()
