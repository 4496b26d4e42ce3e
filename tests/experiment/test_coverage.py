"""Whole runs on a distribution whose true risk is known must stay under their certificates."""

import dataclasses

import numpy as np
import pytest
from scipy import stats
from support import reference_draw, reference_logits, saved, small_run, use_dataset

from pacbayes_jax._methods import source
from pacbayes_jax.data._dataset import Dataset, Labelled

FLIP = 0.15


def true_risk(workdir, noise, points):
    """Inputs are uniform on `points`, and the label is the first coordinate's sign, flipped with FLIP."""
    loc, scale = saved(workdir, "posterior/loc/"), saved(workdir, "posterior/scale/")
    signs = np.sign(points[:, 0])
    if noise == "gaussian":  # The margin of a linear classifier is Gaussian, so this is exact.
        variance = reference_logits({name: array**2 for name, array in scale.items()}, points**2).sum(axis=1)
        wrong = stats.norm.cdf(
            -signs * np.diff(reference_logits(loc, points)).ravel() / np.sqrt(variance)
        ).mean()
    else:
        rng = np.random.default_rng(0)
        margins = [
            np.diff(reference_logits(reference_draw(rng, noise, loc, scale), points)) for _ in range(400)
        ]
        wrong = np.mean(signs * np.squeeze(margins) < 0)
    return FLIP + (1 - 2 * FLIP) * wrong


def gaps(tmp_path, monkeypatch, *, runs, dimension, size, overrides):
    """Certificate minus true risk, for each of several independent samples."""
    points = np.float32(np.random.default_rng(0).normal(size=(2000, dimension)))
    found = []
    for seed in range(runs):
        rng = np.random.default_rng([1, seed])
        x = points[rng.integers(len(points), size=size)]
        use_dataset(
            monkeypatch, Dataset(Labelled(x, np.int32((x[:, 0] > 0) ^ (rng.random(size) < FLIP))), None, 2)
        )
        linear = {
            "model.hidden": (),
            "data.train_size": 0,
            "data.test_fraction": 0.0,
            "data.independent": True,  # Draws from so few points repeat.
            "runtime.log_every": 1000,
        }
        effort = {"prior.steps": 300, "train.steps": 300, "certificate.mc_terms": 2000}
        fields = linear | effort | overrides | {"seed": seed, "data.seed": seed}
        bound = small_run(tmp_path / str(seed), fields)["certificate"]["bound"]
        found.append(bound - true_risk(tmp_path / str(seed), fields.get("noise", "gaussian"), points))
    return np.array(found)


def are_covered(gaps):
    """False if there are more violations than a failure probability of 0.035 can explain."""
    return stats.binom.sf(np.sum(gaps < 0) - 1, len(gaps), 0.035) > 0.01


@pytest.mark.parametrize(
    "overrides",
    [
        {"prior.fraction": 0.0, "prior.scale": 0.5, "train.learning_rate": 0.1},
        {"objective": "pb_lambda", "noise": "laplace"},
    ],
)
def test_certificates_cover_the_true_risk_closely(tmp_path, monkeypatch, overrides):
    found = gaps(tmp_path, monkeypatch, runs=25, dimension=3, size=2000, overrides=overrides)
    assert are_covered(found)
    assert np.median(found) < 0.1  # A vacuous bound would cover too.


# With more dimensions than examples, the network memorises whatever it sees.
MEMORISING = {"runs": 15, "dimension": 200, "size": 160}


@pytest.mark.parametrize(
    "overrides", [{}, {"objective": "bbb", "train.eta": 0.01, "train.learning_rate": 0.01}]
)
def test_certificates_cover_a_network_that_can_memorise(tmp_path, monkeypatch, overrides):
    assert are_covered(gaps(tmp_path, monkeypatch, **MEMORISING, overrides=overrides))


def test_a_prior_that_saw_the_bound_examples_is_caught(tmp_path, monkeypatch):
    honest_split = source.split

    def leaky_split(*args, **kwargs):
        splits = honest_split(*args, **kwargs)
        return dataclasses.replace(splits, prior=splits.bound_set)

    monkeypatch.setattr(source, "split", leaky_split)
    assert not are_covered(gaps(tmp_path, monkeypatch, **MEMORISING, overrides={}))
