"""What a config's run works on: its splits and its network."""

import logging
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._data.dataset import Dataset
from pacbayes_jax._data.splits import Splits
from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import cautions, datasets, parts, stages
from pacbayes_jax._memory import require_memory
from pacbayes_jax._nets.network import Network, scale_factors
from pacbayes_jax._nets.objectives import with_loss

_log = logging.getLogger(__name__)

_TRAINED_COPIES = 12  # Offsets and scales, with their gradients, momenta and copies on the host.


class Inputs(NamedTuple):
    splits: Splits
    fingerprint: str
    network: Network
    dataset: Dataset
    classes: tuple[str, ...]  # One for each logit, which may be more than occur in the data.


def load_inputs(config: ConfigDict) -> Inputs:
    dataset = datasets.load_dataset(config)
    splits = datasets.split_by(config, dataset, config.prior.fraction)
    example = parts.example_like(splits.bound.x)
    return inputs_of(dataset, splits, *parts.network_for(config, example, datasets.class_names(dataset)))


def inputs_of(dataset: Dataset, splits: Splits, network: Network, classes: tuple[str, ...]) -> Inputs:
    if len(classes) > dataset.classes:
        splits = splits.relabelled(np.array(dataset.class_names).astype(np.int32), len(classes))
    return Inputs(splits, dataset.fingerprint(), network, dataset, classes)


def log_splits(config: ConfigDict, inputs: Inputs) -> None:
    splits, name = inputs.splits, datasets.data_title(config)
    sizes = (len(part.y) for part in (splits.prior, splits.bound, splits.test))
    _log.info("Data: %s, with %d examples for the prior, %d for the bound and %d for testing", name, *sizes)
    datasets.log_columns(inputs.dataset, splits)
    for note in (*cautions.unseeded(inputs.network, config), *cautions.notes(config, inputs)):
        _log.warning("%s", note)


def check_settings(config: ConfigDict, inputs: Inputs) -> None:
    """Refuses what a stage could not run, before any of them starts."""
    network, classes, shape = inputs.network, inputs.splits.classes, inputs.splits.bound.x.shape[1:]
    require_room(network)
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


def require_room(network: Network) -> None:
    """Counts the copies that the host surely holds at once, so that nothing that would fit is refused."""
    sizes = {name: array.size for name, array in jax.eval_shape(network.init, jax.random.key(0)).items()}
    numbers = 3 * sum(sizes.values()) + _TRAINED_COPIES * sum(sizes[name] for name in network.trainable)
    what = f"A network of {sum(sizes.values()):,} weights"
    require_memory(4 * numbers, what, "Lower model.hidden, or train fewer of the weights")
