"""What a config's run works on, what is refused in it, and what its bounds must be qualified by."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._base.memory import require_memory
from pacbayes_jax._experiment import datasets, encoding
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods.audit import Audit
from pacbayes_jax._experiment.methods.weights import parts
from pacbayes_jax.certificates import Network
from pacbayes_jax.certificates._distributions import FAMILIES
from pacbayes_jax.data._dataset import Dataset
from pacbayes_jax.data._splits import Splits
from pacbayes_jax.data._tables.cells import listed
from pacbayes_jax.models import _behaviour
from pacbayes_jax.models._images import Augmentation
from pacbayes_jax.models._initialisers import unseeded_assumption
from pacbayes_jax.models._names import scale_factors
from pacbayes_jax.models._users import example_like

_TRAINED_COPIES = 12  # Offsets and scales, with their gradients, momenta and copies on the host.
_RARE = 0.4  # Of an even share, so that it is a fifth of the examples for two classes.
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
    config: Fields,
    dataset: Dataset | None = None,
    result: Mapping[str, Any] | None = None,
    audit: Audit | None = None,
) -> Inputs:
    dataset = dataset or datasets.load_dataset(config)
    splits = datasets.split_by(config, dataset, config["prior.fraction"])
    splits = encoding.with_features(config, splits, (result or {}).get("inputs", {}).get("encoder"), audit)
    network, classes = parts.network_for(
        config, example_like(splits.bound_set.x), datasets.class_names(dataset), result
    )
    if len(classes) > dataset.classes:
        splits = splits.relabelled(np.array(dataset.class_names).astype(np.int32), len(classes))
    return Inputs(splits, dataset.fingerprint(), network, dataset, classes)


def rounding_of(inputs: Inputs) -> float:
    """Says how far another processor may move a logit, relative to the logits' size."""
    return max(_behaviour.rounding_of(inputs.network), encoding.ROUNDING if inputs.splits.encoder else 0)


def groups_of(splits: Splits, part: str) -> np.ndarray | None:
    """Returns the group of each row of "prior", "bound_set" or "test", if the data have groups."""
    return None if splits.groups is None else getattr(splits.groups, part)


def bound_size(splits: Splits) -> int:
    """Returns n, which counts the bound examples, or their groups."""
    groups = groups_of(splits, "bound_set")
    return len(splits.bound_set.y if groups is None else np.unique(groups))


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
    _check_fixed_network(config)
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


def _check_fixed_network(config: Fields) -> None:
    method = parts.network_method(config)
    if method == "holdout" and not parts.has_unseen_network(config):
        raise InputError(
            "network.method=holdout needs a network that was learnt without the bound examples. "
            "Raise prior.fraction above 0, or set network.method=auto."
        )
    if method == "draw" and not parts.can_draw(config):
        raise InputError(
            "network.method=draw needs a certified posterior with gaussian or laplace noise, but the "
            f"objective is {config['objective']} and the noise {config['noise']}. Set network.method=auto."
        )
    if method == "none" and config["certificate.per_class"]:
        raise InputError(
            "certificate.per_class bounds the fixed network, and this run has none. Set network.method=auto "
            "and prior.fraction above 0, or turn certificate.per_class off."
        )


class Cautions(NamedTuple):
    """`surprises` are those assumptions and notes that the user did not ask for, and should hear of early."""

    assumptions: list[str]
    notes: list[str]
    surprises: list[str]

    def warn(self) -> None:
        for surprise in self.surprises:
            warn(surprise)


def cautions_of(config: Fields, inputs: Inputs, vouches_for_weights: bool = False) -> Cautions:
    """Raises InputError on evidence that the bounds would be false, unless the user has answered it."""
    of_rows = datasets.require_independence(config, inputs.dataset, inputs.splits)
    of_classes, of_singletons = datasets.class_cautions(config, inputs.dataset, inputs.classes)
    of_arrays = [] if config["model.pretrained"] else unseeded_assumption(_behaviour.unseeded(inputs.network))
    if of_arrays and not vouches_for_weights and (trained := _behaviour.look_trained(inputs.network)):
        raise InputError(
            f"The parameters {listed(trained)} start from many distinct values that ignore the seed, as "
            "trained weights do. If they were trained on these examples, the bound would be false. Draw them "
            "from the seed or, if they never saw these examples, declare that with "
            "--config.model.pretrained=true or pretrained=True."
        )
    declared = [_PRETRAINED] * config["model.pretrained"] + [_UNCHECKED] * (config["noise"] not in FAMILIES)
    of_outputs = [_PROBABILITIES] * _behaviour.returns_probabilities(
        inputs.network, inputs.splits.bound_set.x
    )
    found = [*inputs.splits.notes, *of_outputs, *of_singletons, *_absent_classes(config, inputs)]
    notes = [*declared, *found, *_rare_classes(config, inputs)]
    return Cautions(
        [*encoding.assumptions_of(inputs.splits.encoder), *of_rows, *of_classes, *of_arrays],
        notes,
        [*of_arrays, *found],
    )


def _absent_classes(config: Fields, inputs: Inputs) -> list[str]:
    counts = np.bincount(inputs.splits.bound_set.y, minlength=len(inputs.classes))
    absent = [name for name, count in zip(inputs.classes, counts, strict=True) if not count]
    if not (absent and config["certificate.per_class"]):
        return []
    return [
        f"No bound example has the class {listed(absent)}, so the bound on such a class is 1, which says "
        "nothing. It takes more examples of it."
    ]


def _rare_classes(config: Fields, inputs: Inputs) -> list[str]:
    labels = np.concatenate([inputs.splits.prior.y, inputs.splits.bound_set.y])
    occurring, counts = np.unique(labels, return_counts=True)
    rare = np.count_nonzero(counts < _RARE * counts.mean())
    if not rare:
        return []
    others = f", as {'is' if rare == 2 else 'are'} {rare - 1:,} more" if rare > 1 else ""
    cure = "Set certificate.per_class=true to bound each class"
    advice = "Rely on the bound for each class" if config["certificate.per_class"] else cure
    return [
        f"The class {inputs.classes[occurring[counts.argmin()]]!r} is rare, at "
        f"{100 * counts.min() / len(labels):.2g}% of the examples{others}. The overall error is then "
        f"misleading, since it can be low while a rare class is often missed. {advice}."
    ]
