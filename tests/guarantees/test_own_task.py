"""A user's own task takes any loss into [0, 1], per-token targets and dictionaries of arrays."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
import own_parts
import pytest
from guarantee_support import QUICK, fit, one_line
from support import pacbayes, read_json

import pacbayes_jax
from pacbayes_jax import Task
from pacbayes_jax.bounds import kl_inverse

RNG = np.random.default_rng(0)
IDS = RNG.integers(0, 6, (400, 12))
TAGS = np.where(RNG.random(IDS.shape) < 0.2, RNG.integers(0, 3, IDS.shape), IDS % 3)
MASK = np.arange(12) < RNG.integers(1, 13, (400, 1))
LEARNING = {"prior_optimizer": "adam", "mc_terms": 2000}


def tagged(task=own_parts.tagging, **options):
    return fit(own_parts.tagger, IDS, TAGS, task=task, **LEARNING | options)


def test_the_bound_is_on_the_users_loss_in_its_units(tmp_path):
    fitted = tagged(workdir=tmp_path)
    rows = np.load(tmp_path / "weights.npz")["bound_indices"]
    wrong = (fitted.network.predict(IDS[rows]).argmax(-1) != TAGS[rows]).mean()
    assert 0.1 < wrong < 0.2
    assert fitted.network.bound == pytest.approx(100 * kl_inverse(wrong, math.log(1 / 0.035) / 200), rel=1e-5)
    assert fitted.certificate.empirical_risk == pytest.approx(100 * wrong, abs=1)
    assert "The loss is the percentage of wrong tokens." in one_line(fitted)
    assert fitted.baseline is None
    assert pacbayes_jax.load(tmp_path, own_parts.tagger).predict(IDS[:5]).shape == (5, 12, 3)


def test_inputs_and_targets_may_be_dictionaries(tmp_path):
    task = Task(own_parts.masked_errors, own_parts.masked_entropy)
    x, y = {"ids": IDS, "mask": MASK}, {"tags": TAGS, "mask": MASK}
    fitted = fit(own_parts.Masked(), x, y, task=task, workdir=tmp_path, **LEARNING)
    rows = np.load(tmp_path / "weights.npz")["bound_indices"]
    outputs = pacbayes_jax.load(tmp_path, own_parts.Masked()).network.predict({"mask": MASK, "ids": IDS})
    np.testing.assert_allclose(outputs, own_parts.Masked().apply(fitted.network.variables, x), rtol=1e-6)
    errors = np.mean(outputs.argmax(-1) != TAGS, axis=1, where=MASK)[rows].sum()
    assert fitted.network.errors == pytest.approx(errors, rel=1e-5)
    with pytest.raises(ValueError, match="mask"):
        fitted.predict({"ids": IDS})

    trainer = pacbayes_jax.Trainer(own_parts.Masked(), x, y, task=task, **QUICK)
    batch = tuple({name: each[:8] for name, each in part.items()} for part in (x, y))
    assert np.isfinite(trainer.step(trainer.init(), batch)[1])


@pytest.mark.parametrize("prior_fraction", [0, 0.5])
@pytest.mark.parametrize("shift", [-0.1, 0.8])
def test_a_loss_that_leaves_its_range_gives_no_bound(prior_fraction, shift):
    def shifted(logits, targets):
        return own_parts.wrong_tokens(logits, targets) * (0.2 if shift < 0 else 1) + shift

    with pytest.raises(ValueError, match=r"0.*1"):
        tagged(Task(shifted, own_parts.token_entropy), prior_fraction=prior_fraction)


def test_a_loss_of_nan_counts_as_the_worst():
    fitted = tagged(Task(lambda logits, targets: jnp.full(len(logits), jnp.nan), own_parts.token_entropy))
    assert fitted.bound == fitted.network.bound == 1


def test_a_loss_cannot_look_at_the_other_examples_of_its_batch():
    def best_in_batch(logits, targets):
        return jnp.full(len(logits), own_parts.wrong_tokens(logits, targets).min())

    honest, peeking = tagged(), tagged(dataclasses.replace(own_parts.tagging, loss=best_in_batch))
    assert (peeking.bound, peeking.network.bound) == pytest.approx((honest.bound, honest.network.bound))


@pytest.mark.parametrize(
    "task",
    [
        Task(lambda logits, targets: logits.argmax(-1) != targets, own_parts.token_entropy),
        Task(own_parts.wrong_tokens, lambda logits, targets: np.asarray(logits).sum((1, 2))),
        own_parts.wrong_tokens,
    ],
)
def test_a_task_that_does_not_fit_is_refused_before_training(task, tmp_path):
    with pytest.raises(ValueError, match=r"loss|surrogate|Task"):
        tagged(task, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_refuses_another_loss_of_the_same_name(tmp_path):
    tagged(workdir=tmp_path)
    halved = dataclasses.replace(own_parts.tagging, loss=lambda *pair: own_parts.wrong_tokens(*pair) / 2)
    with pytest.raises(ValueError, match="task"):
        tagged(halved, workdir=tmp_path)


def test_a_command_sweeps_and_verifies_a_named_task(tmp_path):
    np.savez(tmp_path / "tokens.npz", x=IDS, y=TAGS)
    code = ["--config.data.task=own_parts:tagging", "--config.model.name=own_parts:tagger"]
    fields = [f"data.path={tmp_path / 'tokens.npz'}", "data.encode=False", "prior.steps=50", "train.steps=10"]
    flags = [*code, *(f"--config.{each}" for each in (*fields, "certificate.mc_terms=500"))]
    workdir = f"--workdir={tmp_path / 'sweep'}"
    assert pacbayes("sweep", "--config=quickstart", workdir, *flags, "--sweep=prior.scale=0.01,0.03") == 0
    [best] = read_json(tmp_path / "sweep" / "result.json")["best"]
    assert best["certificate"]["num_priors"] == 2 and 1 < best["certificate"]["bound"] < 100
    assert pacbayes("verify", workdir, *code) == 0
    assert pacbayes("verify", workdir, code[1]) == 2  # A folder's own word never imports code.


def test_a_sweep_over_surrogates_pays_for_each():
    softer = dataclasses.replace(
        own_parts.tagging, surrogate=lambda *pair: own_parts.token_entropy(*pair) / 2
    )
    found = pacbayes_jax.sweep(own_parts.tagger, IDS, TAGS, {"task": [own_parts.tagging, softer]}, **QUICK)
    assert [run.certificate.num_priors for run in found.runs.values()] == [2, 2]
