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
from pacbayes_jax._experiment import cautions, datasets, evaluation
from pacbayes_jax._experiment.devices import device_name
from pacbayes_jax._experiment.folder import FORMAT
from pacbayes_jax._experiment.inputs import Inputs
from pacbayes_jax._experiment.loop import Trained
from pacbayes_jax._nets import behaviour
from pacbayes_jax._nets.families import FAMILIES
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
            "name": datasets.data_title(config),
            "fingerprint": inputs.fingerprint,
            "test_size": len(splits.test.y),
            "notes": cautions.notes(config, inputs),
        },
        "assumptions": cautions.assumptions(config, inputs),
        "inputs": datasets.describe_inputs(inputs.dataset, splits, inputs.classes),
        "model": None,
        "initialisation": inputs.network.initialisation,
        "kl_checked": config.noise in FAMILIES,
        "weights_fingerprint": None,
        "device": device_name(),
        "versions": versions(),
    }


def measure(
    config: ConfigDict,
    trained: Trained,
    bound: Examples,
    test: Examples,
    shows_progress: bool,
    draw: tuple[int, int] = (0, 1),
) -> dict[str, Any]:
    recipe, centre = trained.stage.recipe, trained.stage.run.centre
    weights = jax.device_put(trained.weights)
    measured: dict[str, Any] = {}
    started = time.monotonic()
    if recipe.objective.is_stochastic:
        prior = evaluation.prior_around(centre, config, recipe.network)
        certificate = dataclasses.asdict(
            evaluation.certificate(config, recipe, weights, prior, bound, shows_progress, draw)
        )
        if recipe.objective.moves_prior:
            measured["as_published"] = _as_published(config, trained) | {"true_certificate": certificate}
        else:
            measured["certificate"] = certificate
    if config.prior.fraction > 0:
        unseen = jax.device_put(centre) if recipe.objective.is_stochastic else dict(weights.loc)
        measured["holdout"] = dataclasses.asdict(evaluation.holdout(config, recipe.network, unseen, bound))
    measured["seconds"] = {"train": trained.seconds, "certify": time.monotonic() - started}
    measured["test_error"] = evaluation.errors_on_test_set(config, recipe, weights, test)
    return measured


def signature(trained: Trained, result: dict[str, Any]) -> dict[str, Any]:
    recipe = trained.stage.recipe
    return {
        "model": behaviour.signature(recipe.network, recipe.family, trained.weights.loc, result["inputs"])
    }


def arrays(config: ConfigDict, trained: Trained, splits: Splits) -> dict[str, Any]:
    groups: dict[str, Any] = {"fixed": trained.weights.loc}
    if trained.stage.recipe.objective.is_stochastic:
        prior = evaluation.prior_around(trained.stage.run.centre, config, trained.stage.recipe.network)
        groups = {
            "fixed": {name: array for name, array in prior.loc.items() if name not in prior.scale},
            "prior/loc": {name: prior.loc[name] for name in prior.scale},
            "prior/scale": prior.scale,
            "posterior/loc": {name: trained.weights.loc[name] for name in prior.scale},
            "posterior/scale": trained.weights.scale,
            "moved_prior/loc": _moved_centre(trained),
        }
    groups["fixed/preprocessing"] = splits.preprocessing
    named = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
    return named | {"bound_indices": splits.bound_indices, "prior_indices": splits.prior_indices}


def _as_published(config: ConfigDict, trained: Trained) -> dict[str, float]:
    moved = evaluation.prior_around(
        trained.stage.run.centre | _moved_centre(trained), config, trained.stage.recipe.network
    )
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
