"""What a training step is given: the part that is compiled into it, and the part that is traced."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax

from pacbayes_jax._nets.families import Family
from pacbayes_jax._nets.images import Augmentation
from pacbayes_jax._nets.network import Network, Weights
from pacbayes_jax._nets.objectives import Hyperparameters, Objective
from pacbayes_jax._nets.optimizers import Optimizer


@dataclass(frozen=True)
class Recipe:
    """What is compiled into the step. The last three are for plain networks."""

    network: Network
    objective: Objective
    family: Family
    batch_size: int
    optimizer: Optimizer
    scale_factors: tuple[tuple[str, float], ...] = ()  # Of the random arrays. Empty: all that are trainable.
    weight_decay: float = 0.0
    dropout: float = 0.0
    augmentation: Augmentation = field(default_factory=Augmentation)


class Run(NamedTuple):
    """What one run keeps constant."""

    key: jax.Array
    centre: Weights
    hyper: Hyperparameters
