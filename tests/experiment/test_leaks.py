"""What each part of a run may depend on."""

import jax
import numpy as np
import pytest
from support import FULL_STRENGTH, assert_identical, saved, small_run, use_dataset

from pacbayes_jax import Trainer, certificates
from pacbayes_jax._methods.pac_bayes.protocol import Stream, stream_key
from pacbayes_jax.certificates import _monte_carlo
from pacbayes_jax.data._dataset import Dataset, Labelled, Table
from pacbayes_jax.training import _grid

pytestmark = pytest.mark.slow


def dataset(kind, redrawn=()):
    """Fixed examples, but for the rows in `redrawn`, which get other inputs and other labels."""
    rng = np.random.default_rng(0)
    changed = np.isin(np.arange(600), redrawn)
    y = np.int32((rng.integers(0, 3, 600) + changed) % 3)
    if kind == "images":
        x = rng.integers(0, 100, (600, 16, 16, 1), dtype=np.uint8)
        x[changed] += 150
        return Dataset(Labelled(x, y), None, 3)
    numbers, categories = rng.normal(size=(600, 3)), rng.choice(["a", "b"], (600, 2))
    numbers[changed], categories[changed] = [np.nan, 50, -3], "z"
    return Dataset(Labelled(Table(numbers, categories), y), None, 3)


def run_on(monkeypatch, examples, config, workdir):
    use_dataset(monkeypatch, examples)
    return small_run(workdir, config | {"data.independent": True})  # A table's redrawn rows are all alike.


@pytest.mark.parametrize("fraction", [0.0, 0.5])
@pytest.mark.parametrize("kind", ["images", "table"])
def test_changing_the_bound_examples_leaves_the_prior_bit_identical(tmp_path, monkeypatch, kind, fraction):
    config, first, second = ({"prior.fraction": fraction}, tmp_path / "first", tmp_path / "second")
    run_on(monkeypatch, dataset(kind), config, first)
    run_on(monkeypatch, dataset(kind, saved(first)["bound_indices"]), config, second)
    before, after = saved(first), saved(second)
    changed = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    assert before.keys() == after.keys()
    # A draw comes from the posterior, while the hold-out network must not see the bound examples.
    may_see = ("posterior/",) if fraction else ("posterior/", "network/")
    assert changed == {name for name in before if name.startswith(may_see)}


def test_a_prior_at_full_strength_and_its_statistics_ignore_the_bound_examples(tmp_path, monkeypatch):
    config, first, second = FULL_STRENGTH, tmp_path / "first", tmp_path / "second"
    run_on(monkeypatch, dataset("images"), config, first)
    run_on(monkeypatch, dataset("images", saved(first)["bound_indices"]), config, second)
    before, after = saved(first), saved(second)
    changed = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    assert changed == {
        f"posterior/{part}/layers/7/{p}" for part in ("loc", "scale") for p in ("bias", "kernel")
    }
    assert not np.allclose(before["fixed/layers/5/var"], 1)


def test_a_learnt_prior_does_depend_on_its_own_examples(tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    run_on(monkeypatch, dataset("images"), {}, first)
    run_on(monkeypatch, dataset("images", saved(first)["prior_indices"]), {}, second)
    assert not np.array_equal(*(saved(folder)["prior/loc/layers/0/kernel"] for folder in (first, second)))


def test_sgd_never_sees_its_held_out_examples(tmp_path, monkeypatch):
    config, first, second = {"objective": "sgd"}, tmp_path / "first", tmp_path / "second"
    run_on(monkeypatch, dataset("table"), config, first)
    run_on(monkeypatch, dataset("table", saved(first)["bound_indices"]), config, second)
    assert_identical(saved(first), saved(second))


def test_the_test_set_chooses_nothing(tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    before = run_on(monkeypatch, dataset("table"), {}, first)
    others = np.setdiff1d(np.arange(600), [*saved(first)["bound_indices"], *saved(first)["prior_indices"]])
    after = run_on(monkeypatch, dataset("table", others), {}, second)
    assert_identical(saved(first), saved(second))
    assert before["certificate"] == after["certificate"]
    assert before["test_error"] != after["test_error"]


def test_posterior_settings_leave_the_prior_alone(tmp_path):
    other = {
        "objective": "bbb",
        "train.steps": 7,
        "train.learning_rate": 0.02,
        "train.batch_size": 5,
        "train.p_min": 0.01,
    }
    small_run(tmp_path / "first")
    small_run(tmp_path / "second", other)
    assert_identical(saved(tmp_path / "first", "prior/"), saved(tmp_path / "second", "prior/"))


def test_the_certificates_key_is_used_once_and_for_nothing_else(tmp_path, monkeypatch):
    keys = {"training": [], "estimates": []}
    advance, estimate_risk = _grid.advance, certificates.estimate_risk

    def record(purpose, key):
        keys[purpose].append(jax.random.key_data(key).tolist())

    def spy_on_training(recipe, run, *args):
        record("training", run.key)
        return advance(recipe, run, *args)

    def spy_on_estimates(key, *args, **kwargs):
        record("estimates", key)
        return estimate_risk(key, *args, **kwargs)

    monkeypatch.setattr(_grid, "advance", spy_on_training)
    for module in (certificates, _monte_carlo):
        monkeypatch.setattr(module, "estimate_risk", spy_on_estimates)
    small_run(tmp_path)
    certificate_key = jax.random.key_data(stream_key(0, Stream.CERTIFICATE)).tolist()
    assert keys["training"]
    assert certificate_key not in keys["training"]
    assert len(keys["estimates"]) > 1  # The test errors and the metrics draw too.
    assert keys["estimates"].count(certificate_key) == 1


def test_each_candidate_of_a_trainer_is_certified_with_a_key_of_its_own(monkeypatch):
    """A later candidate may depend on the earlier draws, so it must not meet them again."""
    keys, certify = [], certificates.certify

    def spy(key, *args, **kwargs):
        keys.append(tuple(jax.random.key_data(key).tolist()))
        return certify(key, *args, **kwargs)

    monkeypatch.setattr(certificates, "certify", spy)
    x = np.float32(np.random.default_rng(0).normal(size=(100, 2)))
    settings = {"hidden": (), "prior_steps": 1, "mc_terms": 100, "progress": False}
    trainer = Trainer("mlp", x, x[:, 0] > 0, num_candidates=3, **settings)
    for _ in range(3):
        trainer.certify(trainer.init())
    assert len(set(keys)) == len(keys) == 3
