"""The Kronecker posterior, learnt prior scales, a user's posterior and a user's objective, in whole runs."""

import dataclasses
import math
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from guarantee_support import X, Y, edit_json, fit, linear, one_line, verify_fit
from scipy import stats
from support import assert_identical, pacbayes, read_json, saved, small_arguments, small_run, sweep_arguments

import pacbayes_jax
from pacbayes_jax import bounds, training
from pacbayes_jax._methods.interface import arrays_fingerprint
from pacbayes_jax.training import _checkpoints, _scale_grid

LowRank = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "low_rank.py"))["LowRank"]
low_rank = LowRank(2)
TUNED = {"prior.fraction": 0, "posterior.form": "kronecker", "prior.learn_scales": True, "objective": "pb_kl"}
TUNED |= {"train.loss": "smoothed_error", "train.optimizer": "adam", "train.in_prior_units": True}
TUNED |= {"train.learning_rate": 0.05, "train.steps": 100}


def correlated(size, seed=0):
    """The label lies along a direction in which the inputs hardly vary, and which is none of their axes."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(size, 12)) * np.geomspace(0.3, 3, 12)
    return np.float32(latent @ stats.ortho_group.rvs(12, random_state=0)), np.int32(latent[:, 0] > 0)


def data_free(model=linear, x=X, y=Y, **options):
    return fit(model, x, y, **{"prior_fraction": 0, "steps": 100, "mc_terms": 500} | options)


def test_a_data_free_fit_tunes_itself_and_pays_for_its_scales():
    fitted = data_free()
    found, network = fitted.certificate, fitted.network
    assert fitted.config["posterior.form"] == "kronecker" and list(fitted.posterior.basis) == ["kernel"]
    assert found.num_priors == found.scale_choices == 33**2
    assert found.kl == pytest.approx(fitted.posterior.kl(fitted.prior))
    assert found.bound == bounds.pac_bayes_bound(
        found.empirical_risk_upper, found.kl, 200, delta=0.025, num_priors=33**2
    )
    nats = network.log_ratio + network.log_choices + math.log(2 * 200**0.5 * 33**2 / 0.035)
    assert network.bound == pytest.approx(bounds.kl_inverse(np.mean(network.predict(X) != Y), nats / 200))
    assert "scales were learnt, which cost 7.0 nats" in one_line(fitted)


def test_the_bound_examples_choose_nothing_of_the_prior_but_its_scales_places_on_the_grid():
    first, second = data_free().prior, data_free(x=-X[::-1]).prior
    assert_identical(first.loc, second.loc)
    for scale in (*first.scale.values(), *second.scale.values()):
        [rung] = np.unique(2 * np.log2(scale / 0.05))
        assert abs(rung - round(rung)) < 1e-5 and abs(round(rung)) <= 16


def test_rounding_the_scales_leaves_the_posteriors_mean_in_place():
    """Here the mean must cancel the initial weights closely, and a jump in it is never mended."""
    for seed in range(3):
        assert (
            data_free(
                linear, *correlated(2000), seed=seed, steps=2000, batch_size=512
            ).certificate.empirical_risk
            < 0.03
        )


@pytest.mark.parametrize(
    ("options", "form", "learns"),
    [
        ({"prior_scale": 0.3}, "diagonal", False),
        ({"objective": "bbb"}, "diagonal", False),
        ({"prior_fraction": 0.5}, "diagonal", False),
        ({"noise": "laplace"}, "diagonal", True),
        ({"posterior": "diagonal"}, "diagonal", True),
        ({"posterior": "kronecker", "prior_scale": 0.3}, "kronecker", False),
        ({"posterior": "kronecker", "learn_scales": True, "prior_fraction": 0.5}, "kronecker", True),
    ],
)
def test_what_the_caller_sets_is_kept(options, form, learns):
    fitted = data_free(**options)
    assert (fitted.config["posterior.form"], fitted.config["prior.learn_scales"]) == (form, learns)
    assert fitted.certificate.num_priors == (33**2 if learns else 1)
    assert fitted.certificate.empirical_risk < 0.2 or not (learns or form == "kronecker")
    assert learns or np.all(fitted.prior.scale["kernel"] == np.float32(options.get("prior_scale", 0.01)))


@pytest.mark.parametrize(
    "options",
    [
        {"posterior": "kronecker", "noise": "laplace"},
        {"learn_scales": True, "objective": "sgd"},
        {"posterior": len},
    ],
)
def test_a_form_that_cannot_be_certified_is_refused(options):
    with pytest.raises(ValueError, match="posterior"):
        data_free(**options)


def test_a_folder_that_started_with_the_plain_defaults_keeps_them(tmp_path):
    plain = data_free(posterior="diagonal", learn_scales=False, workdir=tmp_path)
    edit_json(
        tmp_path / "config.json",
        lambda config: (config.pop("posterior"), config["prior"].pop("learn_scales")),
    )
    assert data_free(workdir=tmp_path).bound == plain.bound


def test_correlations_tighten_the_bound_where_the_inputs_are_correlated():
    x, y = correlated(2000)
    diagonal, kronecker = (
        data_free(linear, x, y, posterior=form, steps=2000, batch_size=512)
        for form in ("diagonal", "kronecker")
    )
    assert kronecker.certificate.kl < diagonal.certificate.kl and kronecker.bound < 0.8 * diagonal.bound


def true_risk(posterior):
    """Of a linear classifier, whose margin on an example is Gaussian, on a fresh sample."""
    x, y = correlated(50_000, seed=10**6)
    (rows, columns), gap = posterior.basis["kernel"], np.array([-1, 1])
    margin = (x @ posterior.loc["kernel"] + posterior.loc["bias"]) @ gap * (2 * y - 1)
    variance = (x @ rows) ** 2 @ posterior.scale["kernel"] ** 2 @ (gap @ columns) ** 2 + np.sum(
        posterior.scale["bias"] ** 2
    )
    return stats.norm.cdf(-margin / np.sqrt(variance)).mean()


@pytest.mark.slow
def test_self_tuned_bounds_cover_the_true_risk_where_the_measured_error_does_not():
    new_x, new_y = correlated(50_000, seed=10**6)
    misses = np.zeros(3)
    for seed in range(20):
        fitted = data_free(linear, *correlated(300, seed), seed=seed, steps=300, mc_terms=2000)
        risk, network = true_risk(fitted.posterior), fitted.network
        misses += [
            fitted.bound < risk,
            network.bound < np.mean(network.predict(new_x) != new_y),
            fitted.certificate.empirical_risk < risk,
        ]
    assert list(stats.binom.sf(misses - 1, 20, 0.035) > 0.01) == [True, True, False]


def test_scales_that_are_not_paid_for_give_a_false_bound():
    """With an array for each example, the scales alone memorise coin flips, at a KL of 0."""
    n, failures = 40, {True: 0, False: 0}
    for seed in range(20):
        y = np.random.default_rng(seed).integers(0, 2, n)
        # Example i is answered 1 if |w_i| > 1. New labels are fresh flips, so the risk is one half.
        scales = np.where(y, 2.0**8, 2.0**-8)
        answers_one = 2 * stats.norm.sf(1 / scales)
        error = np.mean(np.where(y, 1 - answers_one, answers_one))
        for is_paid in failures:
            priors = _scale_grid.choices(n) if is_paid else 1
            failures[is_paid] += bounds.pac_bayes_bound(error, 0, n, delta=0.035, num_priors=priors) < 0.5
    assert failures == {True: 0, False: 20}


class Attending(linen.Module):
    @linen.compact
    def __call__(self, x):
        tokens = linen.Conv(8, (2,))(x[..., None])
        return linen.Dense(2)(linen.LayerNorm()(tokens + linen.MultiHeadAttention(2)(tokens))[:, 0])


@pytest.mark.slow
def test_convolutions_and_attention_get_bases_and_vectors_none():
    fitted = data_free(Attending())
    sizes = {
        name: [None if side is None else len(side) for side in basis]
        for name, basis in fitted.posterior.basis.items()
    }
    assert sizes["Conv_0/kernel"] == [2, 8]
    assert sizes["MultiHeadAttention_0/query/kernel"] == sizes["MultiHeadAttention_0/out/kernel"] == [8, 8]
    assert "Dense_0/bias" not in sizes and fitted.certificate.empirical_risk < 0.3


def edited_arrays(folder, change):
    arrays = dict(np.load(folder / "weights.npz"))
    change(arrays)
    np.savez(folder / "weights.npz", **arrays)
    edit_json(
        folder / "result.json", lambda result: result.update(weights_fingerprint=arrays_fingerprint(arrays))
    )


def unpaid(result):
    for name in ("certificate", "network"):
        result[name].update(num_priors=1, scale_choices=1)


EDITS = {
    "nothing": lambda folder: None,
    "scale off the grid": lambda folder: edited_arrays(
        folder, lambda arrays: arrays["prior/scale/kernel"].__imul__(1.0000002)
    ),
    "another basis": lambda folder: edited_arrays(
        folder, lambda arrays: arrays["posterior/rows/kernel"].__imul__(-1)
    ),
    "no basis": lambda folder: edited_arrays(folder, lambda arrays: arrays.pop("posterior/rows/kernel")),
    "unpaid": lambda folder: edit_json(folder / "result.json", unpaid),
    "shown scales": lambda folder: edit_json(
        folder / "result.json", lambda result: result["prior_scales"].update(bias=9.0)
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_verify_checks_the_bases_and_the_scales(tmp_path, edit):
    data_free(workdir=tmp_path)
    EDITS[edit](tmp_path)
    assert verify_fit(tmp_path, "linear") == (edit != "nothing")


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_bits(tmp_path, monkeypatch):
    whole = small_run(tmp_path / "whole", TUNED)
    save = _checkpoints.save

    def stopping(folder, snapshot):
        save(folder, snapshot)
        if snapshot.state.step == 40:  # The bases change at this very step.
            raise KeyboardInterrupt

    often = TUNED | {"runtime.checkpoint_seconds": 0, "runtime.chunk_steps": 20}
    with monkeypatch.context() as patch:
        patch.setattr(_checkpoints, "save", stopping)
        assert pacbayes(*small_arguments(tmp_path / "stopped", often)) == 1
    assert small_run(tmp_path / "stopped", often)["certificate"] == whole["certificate"]
    assert_identical(saved(tmp_path / "stopped"), saved(tmp_path / "whole"))


@pytest.mark.slow
def test_a_sweep_pays_for_its_runs_and_for_their_scales(tmp_path):
    assert (
        pacbayes(*sweep_arguments(tmp_path, {"seed": "0,1,2", "posterior.form": "diagonal,kronecker"}, TUNED))
        == 0
    )
    for best in read_json(tmp_path / "result.json")["best"]:
        assert best["certificate"]["num_priors"] == best["network"]["num_priors"] == 3 * 33**4
        assert best["certificate"]["num_candidates"] == 6
    assert pacbayes("verify", f"--workdir={tmp_path}") == 0
    assert "The learnt prior scales" in (tmp_path / "report" / "certificate.html").read_text()
    pacbayes_jax.load(tmp_path).best.save(tmp_path.parent / "saved")
    assert pacbayes("verify", f"--workdir={tmp_path.parent / 'saved'}") == 0


@pytest.mark.slow
def test_a_data_free_table_tunes_itself_unless_a_flag_says_how_to_train(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    fields = [
        f"data.path={tmp_path / 'data.npz'}",
        "prior.fraction=0",
        "train.steps=50",
        "model.hidden=(4,)",
        "certificate.mc_terms=500",
    ]
    for form, more in (("kronecker", []), ("diagonal", ["prior.scale=0.1"])):
        flags = [f"--config.{each}" for each in (*fields, *more)]
        assert pacbayes("train", "--config=table", f"--workdir={tmp_path / form}", *flags) == 0
        assert read_json(tmp_path / form / "config.json")["posterior"]["form"] == form


def test_a_self_tuned_runs_fixed_network_is_exported_with_its_bound(tmp_path, capsys):
    fitted = data_free(workdir=tmp_path)
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    flags = [f"--config.data.path={tmp_path / 'data.npz'}", "--config.model.name=guarantee_support:linear"]
    assert pacbayes("export", f"--workdir={tmp_path}", f"--output={tmp_path / 'model.onnx'}", *flags) == 0
    assert one_line(fitted.network) in one_line(capsys.readouterr().out)


def test_a_trainer_takes_the_steps_of_a_self_tuned_fit():
    options = {"prior_fraction": 0, "steps": 50, "batch_size": 32, "mc_terms": 500, "progress": False}
    trainer = pacbayes_jax.Trainer(linear, X, Y, **options)
    state = trainer.init()
    for _ in range(50):
        state, _ = trainer.step(state)
    stepped, whole = trainer.certify(state).certificate, data_free(**options).certificate
    assert stepped.num_priors == whole.num_priors and stepped.kl == pytest.approx(whole.kl, rel=0.1)


def test_a_users_posterior_is_trained_stored_and_verified(tmp_path):
    fitted = data_free(posterior=low_rank, workdir=tmp_path)
    assert fitted.certificate.empirical_risk < 0.2 and fitted.network is None
    assert "KL is UNCHECKED" in one_line(fitted)
    again = pacbayes_jax.load(tmp_path, linear, posterior=low_rank)
    assert np.array_equal(again.predict(X, seed=0), fitted.predict(X, seed=0))
    assert again.posterior.kl(again.prior) == pytest.approx(fitted.certificate.kl)
    assert verify_fit(tmp_path, "linear", flags=[f"--config.posterior.form={__name__}:low_rank"]) == 0
    assert verify_fit(tmp_path, "linear") == 2  # A folder's own word never imports code.

    class Shifted(LowRank):
        def sample(self, *arguments):
            return jax.tree.map(lambda each: each[..., ::-1], super().sample(*arguments))

    with pytest.raises(ValueError, match="other outputs"):
        pacbayes_jax.load(tmp_path, linear, posterior=Shifted(2)).predict(X)
    Shifted.__name__ = "LowRank"
    with pytest.raises(ValueError, match="other code"):
        data_free(posterior=Shifted(2), workdir=tmp_path)


def test_the_low_rank_examples_kl_is_that_of_its_draws():
    prior = pacbayes_jax.certificates.Distribution.around({"w": np.zeros((2, 2), np.float32)}, 0.5)
    rng = np.random.default_rng(0)
    parameters = jax.tree.map(
        lambda each: np.float32(rng.normal(size=each.shape) / 2), low_rank.init(jax.random.key(0), prior)
    )
    posterior = low_rank.distribution(parameters, prior)
    drawn = jax.vmap(posterior.sample)(jax.random.split(jax.random.key(1), 200_000))["w"].reshape(-1, 4) / 0.5
    covariance = np.cov(drawn.T)
    expected = (np.trace(covariance) - 4 - np.linalg.slogdet(covariance)[1] + np.sum(drawn.mean(0) ** 2)) / 2
    assert posterior.kl(prior) == pytest.approx(float(expected), rel=0.02)
    with pytest.raises(ValueError, match="made with"):
        posterior.kl(dataclasses.replace(prior, scale={"w": np.float32(1)}))


@pytest.mark.slow
def test_a_python_sweep_takes_users_posteriors():
    grid = {"posterior": [LowRank(1), LowRank(2)], "seed": [0, 1]}
    found = pacbayes_jax.sweep(linear, X, Y, grid, prior_fraction=0, steps=50, mc_terms=100, progress=False)
    assert set(found.table["posterior"]) == {"LowRank(rank=1)", "LowRank(rank=2)"}
    assert found.certificate.num_priors == 4 * 33**2 and np.mean(found.predict(X) != Y) < 0.4


@dataclasses.dataclass
class Tail(training.LearntObjective):
    """The mean of the worst half of the losses, whose learnt threshold tends to their median."""

    start: float = 5.0

    def init(self):
        return {"threshold": self.start}

    def __call__(self, losses, kl, n, parameters):
        return parameters["threshold"] + 2 * jnp.maximum(losses - parameters["threshold"], 0).mean() + kl / n


def test_an_objective_sees_each_loss_and_learns_its_own_parameters():
    rows = []
    options = {
        "objective": Tail,
        "objective_args": {"start": 2.0},
        "optimizer": "adam",
        "learning_rate": 0.03,
    }
    fitted = data_free(**options, prior_scale=1.0, steps=400, callback=rows.append, log_every=1)
    assert rows[0]["objective"] == pytest.approx(2) and rows[-1]["objective"] < 0.5
    assert fitted.certificate.empirical_risk < 0.2
