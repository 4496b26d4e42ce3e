"""The content of a trained run's result.json and weights.npz."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_jax._experiment import datasets
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.devices import device_name, versions
from pacbayes_jax._experiment.methods.interface import Record
from pacbayes_jax._experiment.methods.weights import estimates, fixed_network, parts, protocol
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, cautions_of, groups_of
from pacbayes_jax._experiment.store.folder import FORMAT
from pacbayes_jax._experiment.store.stored import arrays_fingerprint
from pacbayes_jax.certificates import Distribution, NoiseFamily
from pacbayes_jax.certificates._distributions import FAMILIES, Weights
from pacbayes_jax.certificates._network import outputs_past_backbone
from pacbayes_jax.data._arrays import widened
from pacbayes_jax.data._splits import Splits
from pacbayes_jax.models import _behaviour
from pacbayes_jax.training._as_published import moved_prior
from pacbayes_jax.training._driver import Trained
from pacbayes_jax.training._sampling import example_weights

Arrays = dict[str, np.ndarray]


def blank(config: Fields, inputs: Inputs) -> Record:
    """Returns every key of result.json, with null for what training has yet to measure."""
    splits, cautions = inputs.splits, cautions_of(config, inputs)
    counts = {
        part: np.bincount(getattr(splits, part).y, minlength=len(inputs.classes)).tolist()
        for part in ("prior", "bound_set", "test")
    }
    return {
        "format": FORMAT,
        **dict.fromkeys(("certificate", "holdout", "network", "as_published", "diverged")),
        "test_error": dict.fromkeys(("stochastic", "mean", "ensemble")),
        "majority_class_error": _majority_class_error(splits),
        "seconds": dict.fromkeys(("train", "certify")),
        "data": {
            "name": datasets.data_title(config),
            "fingerprint": inputs.fingerprint,
            "test_size": len(splits.test.y),
            "class_counts": counts,
            "groups": datasets.describe_groups(config, inputs.dataset, splits),
            "notes": cautions.notes,
        },
        "assumptions": cautions.assumptions,
        "inputs": datasets.describe_inputs(inputs.dataset, splits, inputs.classes),
        "model": None,
        "initialisation": inputs.network.initialisation,
        "kl_checked": config["noise"] in FAMILIES,
        "weights_fingerprint": None,
        "device": device_name(),
        "versions": versions(),
    }


def measured(
    config: Fields, inputs: Inputs, result: Record, trained: Trained, shows_progress: bool, candidate: int = 0
) -> tuple[Record, Arrays]:
    """Fills a blank result in, and returns it with the arrays of weights.npz."""
    result, started, moved = dict(result), time.monotonic(), {}
    if trained.weights.scale:
        certificate = protocol.certificate(config, inputs, trained, shows_progress, candidate)
        result["certificate"] = dataclasses.asdict(certificate)
    if parts.moves_prior(config):
        prior = moved_prior(trained.stage.run.prior, trained.state)
        moved = {name: prior.loc[name] for name in prior.scale}
        result["as_published"] = {
            "last_objective": float(trained.state.metrics.objective),
            "mean_objective": estimates.mean_objective(trained),
            "kl_to_moved_prior": trained.weights.kl(prior),
            "true_certificate": result["certificate"],
        }
        result["certificate"] = None
    fixed, result["holdout"], result["network"] = _fixed_network(config, inputs, trained, shows_progress)
    result["seconds"] = {"train": trained.seconds, "certify": time.monotonic() - started}
    result["test_error"] = estimates.errors_on_test_set(
        config, inputs.network, trained.weights, inputs.splits.test, groups_of(inputs.splits, "test")
    )
    result["model"] = _behaviour.signature(inputs.network, trained.weights, result["inputs"])
    arrays = _arrays(trained, inputs, moved, fixed)
    return result | {"weights_fingerprint": arrays_fingerprint(arrays)}, arrays


def group(arrays: Mapping[str, np.ndarray], prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def distribution(arrays: Mapping[str, np.ndarray], which: str, family: NoiseFamily) -> Distribution:
    """Reads the "prior" or the "posterior", with the fixed arrays among its locations."""
    fixed = {
        name: widened(each)
        for name, each in group(arrays, "fixed/").items()
        if not name.startswith("preprocessing/")
    }
    scales = group(arrays, f"{which}/scale/")
    return Distribution(
        fixed | group(arrays, f"{which}/loc/"), scales, family if scales else FAMILIES["gaussian"]
    )


def _majority_class_error(splits: Splits) -> float:
    def shares(part: str) -> np.ndarray:
        y = getattr(splits, part).y
        return np.bincount(y, example_weights(y, groups_of(splits, part), False), minlength=splits.classes)

    totals = shares("prior") + shares("bound_set")
    return float(1 - totals.max() / totals.sum())


def _fixed_network(
    config: Fields, inputs: Inputs, trained: Trained, shows_progress: bool
) -> tuple[Weights, Record | None, Record | None]:
    """Returns the fixed network's weights, the result's `holdout`, and its `network`."""
    method, splits, holdout = parts.network_method(config), inputs.splits, None
    weights, found = protocol.unseen_weights(config, trained), dict[str, Any]()

    def outputs(weights: Weights, x: np.ndarray) -> np.ndarray:
        return outputs_past_backbone(
            inputs.network, weights, trained.weights.scale or inputs.network.trainable, x
        )

    if config["prior.fraction"] > 0 or method == "holdout":
        logits = outputs(weights, splits.bound_set.x)
    if config["prior.fraction"] > 0:
        holdout = dataclasses.asdict(protocol.holdout(config, inputs, logits))
    if method == "none":
        return {}, holdout, None
    if method == "draw":
        weights, found = protocol.drawn_network(config, inputs, trained, shows_progress)
        logits = outputs(weights, splits.bound_set.x)
    counts = fixed_network.counts_of(logits, inputs, config["certificate.per_class"])
    network = fixed_network.bounded(
        {"method": method, **counts, "delta": protocol.whole_level(config), **found},
        bool(splits.groups),
        config["certificate.num_priors"],
        config["certificate.num_candidates"],
    )
    on_test = outputs(weights, splits.test.x) if len(splits.test.y) else logits[:0]
    return (
        weights,
        holdout,
        fixed_network.with_estimates(network, inputs, {"bound_set": logits, "test": on_test}),
    )


def _arrays(trained: Trained, inputs: Inputs, moved: Mapping[str, Any], fixed: Weights) -> Arrays:
    prior, posterior, splits = trained.stage.run.prior, trained.weights, inputs.splits
    groups = {
        "fixed": {name: array for name, array in posterior.loc.items() if name not in prior.scale},
        "prior/loc": {name: prior.loc[name] for name in prior.scale},
        "prior/scale": {name: np.full(prior.loc[name].shape, scale) for name, scale in prior.scale.items()},
        "posterior/loc": {name: posterior.loc[name] for name in prior.scale},
        "posterior/scale": posterior.scale,
        "moved_prior/loc": moved,
        "network": {name: array for name, array in fixed.items() if name in prior.scale},
        "fixed/preprocessing": splits.preprocessing,
    }
    named = {
        f"{prefix}/{name}": np.asarray(array)
        for prefix, members in groups.items()
        for name, array in members.items()
    }
    return named | {"bound_indices": splits.bound_indices, "prior_indices": splits.prior_indices}
