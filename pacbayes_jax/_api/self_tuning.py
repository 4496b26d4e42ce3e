"""The settings that a run gets when its user leaves the posterior to us. They need no tuning."""

from collections.abc import Collection, Mapping
from typing import Any

# Whoever sets one of these has a posterior of their own in mind.
_OF_TRAINING = {"prior.scale", "objective", "train.optimizer", "train.learning_rate"}
_OF_TRAINING |= {"train.loss", "train.p_min"}
_OPTIMIZER = {
    "train.optimizer": "adam",
    "train.learning_rate": 0.05,
    "train.momentum": 0.9,
    "train.schedule": "warmup_cosine",
    "train.in_prior_units": True,
}


def self_tuning(config: Mapping[str, Any], named: Collection[str], by_default: bool) -> dict[str, Any]:
    """Returns values for fields that the user has not `named`, or nothing for a diagonal, fixed-scale run.

    A data-free run tunes itself `by_default`. Any other does once it asks for a form or for learnt scales.
    """
    is_data_free, found = config["prior.fraction"] == 0, dict[str, Any]()
    if by_default and is_data_free and _OF_TRAINING.isdisjoint(named):
        found = {
            "posterior.form": "kronecker" if config["noise"] == "gaussian" else "diagonal",
            "prior.learn_scales": True,
        }
    chosen = {**config, **{path: value for path, value in found.items() if path not in named}}
    if chosen["posterior.form"] == "diagonal" and not chosen["prior.learn_scales"]:
        return {}
    found |= {"objective": "pb_kl", "train.steps": 2000, "train.batch_size": 512}
    found |= {} if "train.optimizer" in named else _OPTIMIZER
    found |= {"prior.scale": 0.05} if is_data_free and not config["model.pretrained"] else {}
    found |= {"train.loss": "smoothed_error"} if config["data.task"] == "classification" else {}
    return {path: value for path, value in found.items() if path not in named}
