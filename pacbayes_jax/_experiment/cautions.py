"""What a trained run's bound assumes beyond independent examples, and the warnings that bear on it."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._experiment import datasets
from pacbayes_jax._nets import behaviour
from pacbayes_jax._nets.families import FAMILIES
from pacbayes_jax._nets.initialisers import unseeded_arrays, unseeded_assumption
from pacbayes_jax._nets.network import Network

if TYPE_CHECKING:
    from pacbayes_jax._experiment.inputs import Inputs

_PRETRAINED = "The prior starts from pretrained weights. That they never saw these data is the user's word."
_UNCHECKED = "The KL is UNCHECKED: it comes from the user's own noise family."
DECLARED = (_PRETRAINED, _UNCHECKED)  # The user asked for these, so Python does not warn of them.
_PROBABILITIES = (
    "The model seems to return probabilities, where logits are wanted. The bound is true of the network as "
    "it is, but training suffers, and a single output then always means the second class. Remove its last "
    "sigmoid or softmax."
)


def assumptions(config: ConfigDict, inputs: "Inputs") -> list[str]:
    of_classes, _ = datasets.class_cautions(config, inputs.dataset, inputs.classes)
    return [*of_classes, *unseeded(inputs.network, config)]


def notes(config: ConfigDict, inputs: "Inputs") -> list[str]:
    _, of_classes = datasets.class_cautions(config, inputs.dataset, inputs.classes)
    caveats = {
        _PRETRAINED: config.model.pretrained,
        _UNCHECKED: config.noise not in FAMILIES,
        _PROBABILITIES: behaviour.returns_probabilities(inputs.network, inputs.splits.bound.x),
    }
    return [*inputs.splits.notes, *(note for note, applies in caveats.items() if applies), *of_classes]


def unseeded(network: Network, config: ConfigDict) -> list[str]:
    return unseeded_assumption(unseeded_names(network, config))


def unseeded_names(network: Network, config: ConfigDict) -> list[str]:
    if network.trace is None or config.model.pretrained:
        return []
    first, second = (jax.tree.map(np.asarray, network.init(jax.random.key(seed))) for seed in (0, 1))
    return unseeded_arrays(first, second, network.trace.constants())
