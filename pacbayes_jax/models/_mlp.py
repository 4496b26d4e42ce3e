"""The MLP, in which every shipped architecture ends."""

import itertools
import math
from collections.abc import Sequence
from typing import ClassVar

import jax
from flax import nnx

from pacbayes_jax.certificates._network import LayerFunction, dense_chain


class LayerChain(nnx.Module):
    """A model whose `connect` applies each of `layers` exactly once, and holds no other weights.

    That promise is what makes sampling layer by layer an exact draw of the whole network. From its first
    dense layer on, the model is an MLP, so a pass can start at any of those.
    """

    # Examples at a time on a CPU, where larger batches' activations would fall out of the cache.
    cpu_micro_batch: ClassVar[int | None] = None
    layers: nnx.List

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        raise NotImplementedError

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.connect(list(self.layers), x)


class MLP(LayerChain):
    """Dense layers with ReLU between."""

    def __init__(self, shape: tuple[int, ...], hidden: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List(dense_layers((math.prod(shape), *hidden, classes), rngs))

    connect = staticmethod(dense_chain)


def dense_layers(widths: Sequence[int], rngs: nnx.Rngs) -> list[nnx.Linear]:
    return [nnx.Linear(inputs, outputs, rngs=rngs) for inputs, outputs in itertools.pairwise(widths)]
