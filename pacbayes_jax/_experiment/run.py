"""One run, from a config to result.json."""

import dataclasses
import importlib.metadata
import logging
import platform
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

import pacbayes_jax
from pacbayes_jax._data import catalogue, files
from pacbayes_jax._data.splits import Splits, split
from pacbayes_jax._errors import InputError, RunError
from pacbayes_jax._experiment import evaluation, stages
from pacbayes_jax._experiment.config import validated
from pacbayes_jax._experiment.devices import device_in_use
from pacbayes_jax._experiment.folder import FORMAT, RunFolder
from pacbayes_jax._experiment.loop import Diverged, train_stage
from pacbayes_jax._experiment.metrics import require_tensorboard
from pacbayes_jax._nets.network import Network, build_network
from pacbayes_jax._nets.objectives import OBJECTIVES

_log = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")


def train(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Trains and certifies, resumes, or reads a finished run. Returns the content of result.json."""
    config, folder = validated(config), RunFolder(workdir)
    result = folder.finished_result(config) or _finish(config, folder)
    if diverged := result["diverged"]:
        stage = diverged["stage"]
        raise RunError(
            f"Training diverged at step {diverged['step']} of {stage}, so there is no certificate. "
            f"Lower {stage}.learning_rate, and choose another --workdir."
        )
    return result


def _finish(config: ConfigDict, folder: RunFolder) -> dict[str, Any]:
    # All that can be refused is refused before the folder is touched.
    if config.runtime.tensorboard:
        require_tensorboard()
    device = device_in_use(config.runtime.require_accelerator)
    splits, fingerprint = load_splits(config)
    network = build_network(config.model.name, splits.bound.x.shape[1:], config.model.hidden, splits.classes)
    _check_p_min(config, splits.classes)

    with folder.locked():
        if result := folder.finished_result(config):  # Another process may have been here meanwhile.
            return result
        result = _blank_result(config, splits, fingerprint, device)
        try:
            folder.claim(config, fingerprint)
            try:
                result |= _train_and_measure(config, network, splits, folder)
            except Diverged as diverged:
                result["diverged"] = {"stage": diverged.stage, "step": diverged.step}
            folder.write_json("result.json", result)
        except OSError as error:
            raise RunError(
                f"Cannot write to {folder.path}: {error}. If the disk is full, free some space. "
                "The same command then resumes from the last checkpoint."
            ) from error
    return result


def load_splits(config: ConfigDict) -> tuple[Splits, str]:
    data = config.data
    dataset = catalogue.load(data.name, files.data_root(data.dir))
    if data.binary:
        dataset = catalogue.binarised(dataset)
    splits = split(
        dataset,
        seed=data.seed,
        train_size=data.train_size,
        shuffle=data.shuffle,
        test_fraction=data.test_fraction,
        prior_fraction=config.prior.fraction,
    )
    sizes = (len(part.y) for part in (splits.prior, splits.bound, splits.test))
    _log.info(
        "Data: %s, with %d examples for the prior, %d for the bound and %d for testing", data.name, *sizes
    )
    for note in splits.notes:
        _log.warning("%s", note)
    return splits, dataset.fingerprint()


def _check_p_min(config: ConfigDict, classes: int) -> None:
    if OBJECTIVES[config.objective].uses_p_min and config.train.p_min >= 1 / classes:
        raise InputError(
            f"train.p_min is {config.train.p_min}, and the loss has no gradient below it. "
            f"With {classes} classes, set it well under {1 / classes:.3g}."
        )


def _train_and_measure(
    config: ConfigDict, network: Network, splits: Splits, folder: RunFolder
) -> dict[str, Any]:
    is_stochastic, holds_out = OBJECTIVES[config.objective].is_stochastic, config.prior.fraction > 0
    prior_data, bound, test = map(stages.on_device, (splits.prior, splits.bound, splits.test))
    centre, train_seconds = stages.initial_weights(config, network), 0.0

    if is_stochastic and holds_out:
        learnt = train_stage(
            stages.prior_stage(config, network, centre, prior_data), test, config, folder.path
        )
        centre, train_seconds = dict(learnt.weights.loc), learnt.seconds
    if is_stochastic:
        data = bound  # The certificate measures the error on these alone, so these alone are worth KL.
    elif holds_out:
        data = prior_data
    else:
        data = jax.tree.map(lambda *parts: jnp.concatenate(parts), prior_data, bound)
    trained = train_stage(stages.main_stage(config, network, centre, data), test, config, folder.path)

    measured: dict[str, Any] = {}
    started = time.monotonic()
    if is_stochastic:
        prior = evaluation.prior_around(trained.centre, config)
        certificate = evaluation.certificate(config, network, trained.weights, prior, bound)
        measured["certificate"] = dataclasses.asdict(certificate)
        groups = {
            "prior/loc": prior.loc,
            "prior/scale": prior.scale,
            "posterior/loc": trained.weights.loc,
            "posterior/scale": trained.weights.scale,
        }
    else:
        groups = {"fixed": trained.weights.loc}
    if holds_out:
        unseen = trained.centre if is_stochastic else dict(trained.weights.loc)
        measured["holdout"] = dataclasses.asdict(evaluation.holdout(config, network, unseen, bound))
    measured["seconds"] = {"train": train_seconds + trained.seconds, "certify": time.monotonic() - started}

    _log.info("Measuring test errors")
    measured["test_error"] = evaluation.errors_on_test_set(config, network, trained.weights, test)
    groups["fixed/preprocessing"] = splits.preprocessing
    folder.write_weights(
        {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}
        | {"bound_indices": splits.bound_indices, "prior_indices": splits.prior_indices}
    )
    return measured


def _blank_result(config: ConfigDict, splits: Splits, fingerprint: str, device: str) -> dict[str, Any]:
    """Every key of result.json, with null for what training has yet to measure."""
    labels = np.concatenate([splits.prior.y, splits.bound.y])
    return {
        "format": FORMAT,
        "certificate": None,
        "holdout": None,
        "diverged": None,
        "test_error": dict.fromkeys(("stochastic", "mean", "ensemble")),
        "majority_class_error": 1 - int(np.bincount(labels).max()) / len(labels),
        "seconds": dict.fromkeys(("train", "certify")),
        "data": {
            "name": config.data.name,
            "fingerprint": fingerprint,
            "test_size": len(splits.test.y),
            "notes": list(splits.notes),
        },
        "device": device,
        "versions": {"pacbayes_jax": pacbayes_jax.__version__, "python": platform.python_version()}
        | {library: importlib.metadata.version(library) for library in _LIBRARIES},
    }
