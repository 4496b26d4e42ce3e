"""A user's objective that sees each example's loss, and may have parameters of its own."""

import abc
from typing import Any

import jax


class LearntObjective(abc.ABC):
    """An objective of each example's loss, whose own parameters are trained with the posterior.

    Give an instance to `fit` as `objective`. Whatever it computes, it cannot make a certificate false.
    """

    def init(self) -> Any:
        """Returns its first parameters, as a pytree of floats. By default it has none."""
        return {}

    @abc.abstractmethod
    def __call__(self, losses: jax.Array, kl: jax.Array, n: jax.Array, parameters: Any) -> jax.Array:
        """Returns the scalar to minimise, given a minibatch's losses, the KL and the bound's n."""
