"""What a config's run works on: its splits and its network."""

import logging
from typing import NamedTuple

from ml_collections import ConfigDict

from pacbayes_jax._data.dataset import Dataset
from pacbayes_jax._data.splits import Splits
from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import datasets, parts, stages
from pacbayes_jax._nets.network import Network, scale_factors
from pacbayes_jax._nets.objectives import with_loss

_log = logging.getLogger(__name__)


class Inputs(NamedTuple):
    splits: Splits
    fingerprint: str
    network: Network
    dataset: Dataset


def load_inputs(config: ConfigDict) -> Inputs:
    dataset = datasets.load_dataset(config)
    splits = datasets.split_by(config, dataset, config.prior.fraction)
    network = parts.network_for(config, parts.example_like(splits.bound.x), datasets.class_names(dataset))
    return Inputs(splits, dataset.fingerprint(), network, dataset)


def log_splits(config: ConfigDict, inputs: Inputs) -> None:
    splits, name = inputs.splits, datasets.data_title(config)
    sizes = (len(part.y) for part in (splits.prior, splits.bound, splits.test))
    _log.info("Data: %s, with %d examples for the prior, %d for the bound and %d for testing", name, *sizes)
    datasets.log_columns(inputs.dataset, splits)
    for note in splits.notes:
        _log.warning("%s", note)


def check_settings(config: ConfigDict, inputs: Inputs) -> None:
    """Refuses what a stage could not run, before any of them starts."""
    network, classes, shape = inputs.network, inputs.splits.classes, inputs.splits.bound.x.shape[1:]
    parts.family_named(config.noise)
    for section in (config.prior, config.train):
        parts.optimizer_for(section)
    objective = with_loss(parts.objective_named(config.objective), config.train.loss)
    if objective.uses_p_min and config.train.p_min >= 1 / classes:
        raise InputError(
            f"train.p_min is {config.train.p_min}, and the loss has no gradient below it. "
            f"With {classes} classes, set it well under {1 / classes:.3g}."
        )
    random = scale_factors(config.prior.scale_factors, network.trainable)
    can_integrate = (
        config.noise == "gaussian" and network.layers and set(network.layers[-1].names) & set(random)
    )
    if objective.integrates_last_layer and objective.is_stochastic and not can_integrate:
        raise InputError(
            "train.loss=gibbs_error needs a shipped model with Gaussian noise on its last layer. "
            "Use soft_error."
        )
    if config.prior.dropout and not network.layers:
        raise InputError("prior.dropout is for the shipped models. Put dropout in your own module instead.")
    if stages.augmentation(config) and len(shape) != 3:
        raise InputError(
            "prior.shift, prior.warp, prior.elastic and prior.flip need images of height x width x channels, "
            f"but an example has shape {shape}. Turn them off."
        )
