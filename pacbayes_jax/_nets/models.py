"""The shipped architectures, as ordinary Flax modules."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax
from flax import nnx

from pacbayes_jax._errors import InputError
from pacbayes_jax._nets.convolution import valid_convolution

LayerFunction = Callable[[jax.Array], jax.Array]


class LayerChain(nnx.Module):
    """A model whose `connect` applies each of `layers` exactly once, and holds no other weights.

    That promise is what makes sampling layer by layer an exact draw of the whole network.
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
        self.layers = nnx.List(_dense_layers((math.prod(shape), *hidden, classes), rngs))

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1)
        for layer in layers[:-1]:
            x = jax.nn.relu(layer(x))
        return layers[-1](x)


class CNN(LayerChain):
    """32 and 64 filters of 3 x 3, each with ReLU, then 2 x 2 max pooling, then an MLP."""

    cpu_micro_batch = 16

    def __init__(self, shape: tuple[int, ...], hidden: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> None:
        if len(shape) != 3 or min(shape[:2]) < 6:
            raise InputError(
                f"model.name=cnn needs images of at least 6 x 6 pixels, but an example has shape {shape}. "
                "Use model.name=mlp."
            )
        height, width, channels = shape
        convolutions = [
            nnx.Conv(*sizes, (3, 3), padding="VALID", conv_general_dilated=valid_convolution, rngs=rngs)
            for sizes in itertools.pairwise((channels, 32, 64))
        ]
        features = (height - 4) // 2 * ((width - 4) // 2) * 64
        self.layers = nnx.List([*convolutions, *_dense_layers((features, *hidden, classes), rngs)])

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        x = layers[1](jax.nn.relu(layers[0](x)))
        # ReLU commutes with max pooling, and after it has a quarter of the work.
        return MLP.connect(layers[2:], jax.nn.relu(_max_pool(x)))


def _dense_layers(widths: Sequence[int], rngs: nnx.Rngs) -> list[nnx.Linear]:
    return [nnx.Linear(inputs, outputs, rngs=rngs) for inputs, outputs in itertools.pairwise(widths)]


def _max_pool(x: jax.Array) -> jax.Array:
    """2 x 2 pooling as a reshape, whose gradient needs no scatter."""
    batch, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


MODELS: dict[str, type[MLP] | type[CNN]] = {"mlp": MLP, "cnn": CNN}
