"""What a config's run works on: its splits and its network."""

import logging
from typing import NamedTuple

from ml_collections import ConfigDict

from pacbayes_jax._data import catalogue, files
from pacbayes_jax._data.splits import Splits, split
from pacbayes_jax._errors import InputError
from pacbayes_jax._nets.network import Network, build_network
from pacbayes_jax._nets.objectives import OBJECTIVES

_log = logging.getLogger(__name__)


class Inputs(NamedTuple):
    splits: Splits
    fingerprint: str
    network: Network


def load_inputs(config: ConfigDict) -> Inputs:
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
    network = build_network(config.model.name, splits.bound.x.shape[1:], config.model.hidden, splits.classes)
    return Inputs(splits, dataset.fingerprint(), network)


def log_splits(name: str, splits: Splits) -> None:
    sizes = (len(part.y) for part in (splits.prior, splits.bound, splits.test))
    _log.info("Data: %s, with %d examples for the prior, %d for the bound and %d for testing", name, *sizes)
    for note in splits.notes:
        _log.warning("%s", note)


def check_p_min(config: ConfigDict, classes: int) -> None:
    if OBJECTIVES[config.objective].uses_p_min and config.train.p_min >= 1 / classes:
        raise InputError(
            f"train.p_min is {config.train.p_min}, and the loss has no gradient below it. "
            f"With {classes} classes, set it well under {1 / classes:.3g}."
        )
