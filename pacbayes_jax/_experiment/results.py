"""The content of a run's result.json and weights.npz."""

import dataclasses
import functools
import importlib.metadata
import platform
import time
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import pacbayes_jax
from pacbayes_jax._data.splits import Splits
from pacbayes_jax._experiment import evaluation
from pacbayes_jax._experiment.devices import device_name
from pacbayes_jax._experiment.folder import FORMAT
from pacbayes_jax._experiment.inputs import Inputs
from pacbayes_jax._experiment.loop import Trained
from pacbayes_jax._nets.network import Examples, Weights
from pacbayes_jax.bounds._divergence import total_kl

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")


def blank(config: ConfigDict, inputs: Inputs) -> dict[str, Any]:
    """Every key of result.json, with null for what training has yet to measure."""
    splits = inputs.splits
    labels = np.concatenate([splits.prior.y, splits.bound.y])
    return {
        "format": FORMAT,
        "certificate": None,
        "holdout": None,
        "as_published": None,
        "diverged": None,
        "test_error": dict.fromkeys(("stochastic", "mean", "ensemble")),
        "majority_class_error": 1 - int(np.bincount(labels).max()) / len(labels),
        "seconds": dict.fromkeys(("train", "certify")),
        "data": {
            "name": config.data.name,
            "fingerprint": inputs.fingerprint,
            "test_size": len(splits.test.y),
            "notes": list(splits.notes),
        },
        "device": device_name(),
        "versions": versions(),
    }


def measure(
    config: ConfigDict, trained: Trained, bound: Examples, test: Examples, shows_progress: bool
) -> dict[str, Any]:
    recipe, centre = trained.stage.recipe, trained.stage.run.centre
    weights = jax.device_put(trained.weights)
    measured: dict[str, Any] = {}
    started = time.monotonic()
    if recipe.objective.is_stochastic:
        prior = evaluation.prior_around(centre, config)
        certificate = dataclasses.asdict(
            evaluation.certificate(config, recipe.network, weights, prior, bound, shows_progress)
        )
        if recipe.objective.moves_prior:
            measured["as_published"] = _as_published(config, trained) | {"true_certificate": certificate}
        else:
            measured["certificate"] = certificate
    if config.prior.fraction > 0:
        unseen = jax.device_put(centre) if recipe.objective.is_stochastic else dict(weights.loc)
        measured["holdout"] = dataclasses.asdict(evaluation.holdout(config, recipe.network, unseen, bound))
    measured["seconds"] = {"train": trained.seconds, "certify": time.monotonic() - started}
    measured["test_error"] = evaluation.errors_on_test_set(config, recipe.network, weights, test)
    return measured


def arrays(config: ConfigDict, trained: Trained, splits: Splits) -> dict[str, Any]:
    groups: dict[str, Any] = {"fixed": trained.weights.loc}
    if trained.stage.recipe.objective.is_stochastic:
        prior = evaluation.prior_around(trained.stage.run.centre, config)
        groups = {
            "prior/loc": prior.loc,
            "prior/scale": prior.scale,
            "posterior/loc": trained.weights.loc,
            "posterior/scale": trained.weights.scale,
            "moved_prior/loc": _moved_centre(trained),
        }
    groups["fixed/preprocessing"] = splits.preprocessing
    named = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
    return named | {"bound_indices": splits.bound_indices, "prior_indices": splits.prior_indices}


def _as_published(config: ConfigDict, trained: Trained) -> dict[str, float]:
    moved = evaluation.prior_around(_moved_centre(trained), config)
    return {
        "last_objective": float(trained.state.metrics.objective),
        "mean_objective": evaluation.mean_objective(trained.stage, trained.state),
        "kl_to_moved_prior": total_kl(trained.stage.recipe.family.exact_kl, trained.weights, moved),
    }


def _moved_centre(trained: Trained) -> Weights:
    """Empty unless the objective moves the prior."""
    centre = trained.stage.run.centre
    return {name: centre[name] + offset for name, offset in trained.state.parameters.prior_offset.items()}


@functools.cache
def versions() -> dict[str, str]:
    ours = {"pacbayes_jax": pacbayes_jax.__version__, "python": platform.python_version()}
    return ours | {library: importlib.metadata.version(library) for library in _LIBRARIES}
