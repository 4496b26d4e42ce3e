"""What a config's run works on, what is refused in it, and what its bounds must be qualified by."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._base.memory import require_memory
from pacbayes_jax._experiment import datasets
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods.weights import parts
from pacbayes_jax.certificates import Network
from pacbayes_jax.certificates._distributions import FAMILIES
from pacbayes_jax.data._dataset import Dataset
from pacbayes_jax.data._splits import Splits
from pacbayes_jax.models import _behaviour
from pacbayes_jax.models._images import Augmentation
from pacbayes_jax.models._initialisers import unseeded_assumption
from pacbayes_jax.models._names import scale_factors
from pacbayes_jax.models._users import example_like

_TRAINED_COPIES = 12  # Offsets and scales, with their gradients, momenta and copies on the host.
_PRETRAINED = "The prior starts from pretrained weights. That they never saw these data is the user's word."
_UNCHECKED = "The KL is UNCHECKED: it comes from the user's own noise family."
_PROBABILITIES = (
    "The model seems to return probabilities, where logits are wanted. The bound is true of the network as "
    "it is, but training suffers, and a single output then always means the second class. Remove its last "
    "sigmoid or softmax."
)


class Inputs(NamedTuple):
    splits: Splits
    fingerprint: str
    network: Network
    dataset: Dataset
    classes: tuple[str, ...]  # One for each logit, which may be more than occur in the data.


def load_inputs(
    config: Fields, dataset: Dataset | None = None, result: Mapping[str, Any] | None = None
) -> Inputs:
    dataset = dataset or datasets.load_dataset(config)
    splits = datasets.split_by(config, dataset, config["prior.fraction"])
    network, classes = parts.network_for(
        config, example_like(splits.bound_set.x), datasets.class_names(dataset), result
    )
    if len(classes) > dataset.classes:
        splits = splits.relabelled(np.array(dataset.class_names).astype(np.int32), len(classes))
    return Inputs(splits, dataset.fingerprint(), network, dataset, classes)


def augmentation(config: Fields) -> Augmentation:
    return Augmentation(*(config[f"prior.{name}"] for name in ("shift", "warp", "elastic", "flip")))


def check_settings(config: Fields, inputs: Inputs) -> None:
    """Refuses what a stage could not run, before any of them starts."""
    network, classes, shape = inputs.network, len(inputs.classes), inputs.splits.bound_set.x.shape[1:]
    # This counts only the copies that the host surely holds at once, so nothing that would fit is refused.
    size, trained = (
        sum(network.template[name].size for name in names) for names in (network.template, network.trainable)
    )
    cure = "Lower model.hidden, or train fewer of the weights"
    require_memory(4 * (3 * size + _TRAINED_COPIES * trained), f"A network of {size:,} weights", cure)
    parts.family_for(config)
    parts.objective_for(config, 1)
    for stage in ("prior", "train"):
        parts.optimizer_for(config, stage)
    if parts.uses_p_min(config) and config["train.p_min"] >= 1 / classes:
        raise InputError(
            f"train.p_min is {config['train.p_min']}, and the loss has no gradient below it. "
            f"With {classes} classes, set it well under {1 / classes:.3g}."
        )
    random = scale_factors(config["prior.scale_factors"], network.trainable)
    can_integrate = (
        config["noise"] == "gaussian" and network.layers and set(network.layers[-1].names) & set(random)
    )
    if config["train.loss"] == "gibbs_error" and not (can_integrate or parts.is_plain(config)):
        raise InputError(
            "train.loss=gibbs_error needs a shipped model with Gaussian noise on its last layer. "
            "Use soft_error."
        )
    if config["prior.dropout"] and not network.layers:
        raise InputError("prior.dropout is for the shipped models. Put dropout in your own module instead.")
    if augmentation(config) and len(shape) != 3:
        raise InputError(
            "prior.shift, prior.warp, prior.elastic and prior.flip need images of height x width x channels, "
            f"but an example has shape {shape}. Turn them off."
        )


class Cautions(NamedTuple):
    """`surprises` are those assumptions and notes that the user did not ask for, and should hear of early."""

    assumptions: list[str]
    notes: list[str]
    surprises: list[str]

    def warn(self) -> None:
        for surprise in self.surprises:
            warn(surprise)


def cautions_of(config: Fields, inputs: Inputs) -> Cautions:
    of_classes, of_singletons = datasets.class_cautions(config, inputs.dataset, inputs.classes)
    of_arrays = [] if config["model.pretrained"] else unseeded_assumption(_behaviour.unseeded(inputs.network))
    declared = [_PRETRAINED] * config["model.pretrained"] + [_UNCHECKED] * (config["noise"] not in FAMILIES)
    of_outputs = [_PROBABILITIES] * _behaviour.returns_probabilities(
        inputs.network, inputs.splits.bound_set.x
    )
    found = [*inputs.splits.notes, *of_outputs, *of_singletons]
    return Cautions([*of_classes, *of_arrays], [*declared, *found], [*of_arrays, *found])
