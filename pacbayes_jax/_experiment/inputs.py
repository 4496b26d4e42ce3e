"""What a config's run works on: its splits and its network."""

import logging
from typing import NamedTuple

from ml_collections import ConfigDict

from pacbayes_jax._data.dataset import Dataset
from pacbayes_jax._data.splits import Splits
from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import datasets, parts
from pacbayes_jax._nets.network import Network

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


def check_settings(config: ConfigDict, classes: int) -> None:
    parts.family_named(config.noise)
    if parts.objective_named(config.objective).uses_p_min and config.train.p_min >= 1 / classes:
        raise InputError(
            f"train.p_min is {config.train.p_min}, and the loss has no gradient below it. "
            f"With {classes} classes, set it well under {1 / classes:.3g}."
        )
