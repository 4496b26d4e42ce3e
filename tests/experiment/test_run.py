"""Whole runs, audited from the files that they leave."""

import json
import math

import numpy as np
import pytest
from scipy import special, stats
from sklearn.datasets import load_digits
from support import reference_draw, reference_logits, saved, small_run, write_idx_set
from tensorboardX.proto.event_pb2 import Event

from pacbayes_jax._runs import single
from pacbayes_jax._runs.config.fields import completed, flattened
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax.configs import binary_mnist, mnist
from pacbayes_jax.data._catalogue.prepared_tfds import _tfrecords

pytestmark = pytest.mark.slow

DIGITS = load_digits()


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def binary_kl(q, p):
    return special.rel_entr([q, 1 - q], [p, 1 - p]).sum()


def audit_certificate(certificate, workdir, noise, x, y):
    groups = [
        saved(workdir, f"{group}/")
        for group in ("posterior/loc", "posterior/scale", "prior/loc", "prior/scale")
    ]
    m, s, m0, s0 = (
        np.float64(np.concatenate([group[name].ravel() for name in groups[0]])) for group in groups
    )
    if noise == "gaussian":
        kl = np.sum(np.log(s0 / s) + (s**2 + (m - m0) ** 2) / (2 * s0**2) - 0.5)
    else:
        kl = np.sum(np.log(s0 / s) + abs(m - m0) / s0 + s / s0 * np.exp(-abs(m - m0) / s) - 1)
    assert kl > 0
    assert certificate["kl"] == pytest.approx(kl, rel=1e-6)
    assert (certificate["n"], certificate["num_priors"], saved(workdir, "fixed/")) == (len(y), 3, {})

    budget = (kl + math.log(2 * math.sqrt(len(y)) * 3 / 0.025)) / len(y)
    bound = certificate["bound"]
    assert bound > 1 - 1e-9 or binary_kl(certificate["empirical_risk_upper"], bound) == pytest.approx(
        budget, rel=1e-6
    )

    rng = np.random.default_rng(0)
    errors = [
        np.mean(reference_logits(reference_draw(rng, noise, *groups[:2]), x).argmax(1) != y)
        for _ in range(30)
    ]
    variance = np.var(errors) / 30 + certificate["empirical_risk"] / certificate["mc_terms"] / (
        1 if noise == "gaussian" else 10
    )
    assert abs(certificate["empirical_risk"] - np.mean(errors)) <= 4 * math.sqrt(variance) + 0.005


@pytest.mark.parametrize("fraction", [0.0, 0.5])
@pytest.mark.parametrize("objective", ["pb_quad", "pb_lambda", "bbb", "sgd"])
@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_every_combination_leaves_files_that_support_its_result(tmp_path, model, noise, objective, fraction):
    choices = {"model.name": model, "noise": noise, "objective": objective, "prior.fraction": fraction}
    effort = {"data.test_fraction": 0.0, "certificate.mc_terms": 1000 if noise == "gaussian" else 64}
    small_run(tmp_path, choices | effort | {"certificate.num_priors": 3})
    result, arrays = strict_json((tmp_path / "result.json").read_text()), saved(tmp_path)
    bound_rows, prior_rows = arrays["bound_indices"], arrays["prior_indices"]
    x, y = DIGITS.images[bound_rows, :, :, None] / 16, DIGITS.target[bound_rows]
    assert (len(prior_rows), len({*bound_rows, *prior_rows})) == (400 * fraction, 400)
    assert (
        result["majority_class_error"]
        == 1 - np.bincount(DIGITS.target[[*bound_rows, *prior_rows]]).max() / 400
    )

    if objective == "sgd":
        assert result["certificate"] is None
    else:
        audit_certificate(result["certificate"], tmp_path, noise, x, y)
    if fraction:
        unseen = saved(tmp_path, "fixed/" if objective == "sgd" else "prior/loc/")
        errors = np.sum(reference_logits(unseen, x).argmax(axis=1) != y)
        assert result["holdout"]["bound"] == pytest.approx(
            stats.beta.isf(0.035 / 3, errors + 1, len(y) - errors)
        )
    else:
        assert result["holdout"] is None


def test_metrics_go_to_json_lines_and_tensorboard(tmp_path):
    result = small_run(tmp_path, {"objective": "pb_lambda", "train.steps": 50, "runtime.tensorboard": True})
    rows = [strict_json(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    expected = [("prior", 20), ("prior", 40), ("prior", 60), ("train", 20), ("train", 40), ("train", 50)]
    assert [(row["stage"], row["step"]) for row in rows] == expected
    assert 0.9 < rows[-1]["lambda"] < 1
    assert 0 < rows[-1]["loss"] < rows[-1]["objective"]
    assert rows[-1]["kl_per_n"] * 200 == pytest.approx(result["certificate"]["kl"], rel=0.1)
    assert rows[-1]["test_error"] == pytest.approx(result["test_error"]["stochastic"], abs=0.03)

    [path] = (tmp_path / "tensorboard" / "train").iterdir()
    events = [Event.FromString(record) for record in _tfrecords(path)]
    scalars = {
        (event.step, value.tag): value.simple_value for event in events for value in event.summary.value
    }
    assert scalars[50, "objective"] == pytest.approx(rows[-1]["objective"])


def test_a_batch_larger_than_the_data_is_the_whole_data(tmp_path):
    results = [
        small_run(tmp_path / str(size), {"train.batch_size": size, "prior.batch_size": size})
        for size in (200, 10**9)
    ]
    assert results[0]["certificate"] == results[1]["certificate"]


@pytest.mark.parametrize(("module", "classes"), [(mnist, 10), (binary_mnist, 2)])
def test_the_mnist_configs_build_the_papers_networks_on_pixels_over_255(tmp_path, module, classes):
    images, labels = write_idx_set(tmp_path / "mnist", packed=False, train=300)
    config = module.get_config()
    assert (config.data.train_size, config.prior.fraction) == (50_000, 0)
    config.update_from_flattened_dict(
        {
            "data.dir": str(tmp_path),
            "data.train_size": 0,
            "objective": "sgd",
            "train.steps": 1,
            "train.batch_size": 300,
        }
    )
    config.train.learning_rate = 0
    single.run(Spec(completed(flattened(config.to_dict()))), tmp_path / "run")
    weights = saved(tmp_path / "run", "fixed/")
    shapes = [weights[f"layers/{index}/kernel"].shape for index in range(4)]
    assert shapes == [(784, 600), (600, 600), (600, 600), (600, classes)]
    log_p = special.log_softmax(reference_logits(weights, images / 255), axis=1)
    loss = -log_p[np.arange(300), labels if classes == 10 else labels // 5].mean()
    assert strict_json((tmp_path / "run" / "metrics.jsonl").read_text())["loss"] == pytest.approx(
        loss, rel=1e-3
    )


@pytest.mark.parametrize(
    "name", ["mnist", "uci/mushroom", "uci/breast", "uci/avsb", "uci/ionosphere", "uci/skin"]
)
def test_real_data_are_certified_between_their_test_error_and_guessing(tmp_path, real_data, name):
    source = {"data.name": name, "data.dir": str(real_data(name.partition("/")[0]))}
    size = {
        "data.train_size": 0 if name.startswith("uci") else 5000,
        "model.hidden": (32,),
        "prior.steps": 500,
    }
    result = small_run(tmp_path, source | size | {"certificate.mc_terms": 20_000, "runtime.log_every": 999})
    assert (
        result["test_error"]["stochastic"] < result["certificate"]["bound"] < result["majority_class_error"]
    )
