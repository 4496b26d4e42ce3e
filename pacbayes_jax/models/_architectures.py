"""The shipped architectures, as ordinary Flax modules."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from flax import nnx

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.certificates._network import LayerFunction, dense_chain
from pacbayes_jax.models import _colour_histograms, _histograms
from pacbayes_jax.models._convolution import image_shape, max_pool, valid_convolution
from pacbayes_jax.models._mlp import MLP, LayerChain, dense_layers
from pacbayes_jax.models._residual import ResNet


class CNN(LayerChain):
    """32 and 64 filters of 3 x 3, each with ReLU, then 2 x 2 max pooling, then an MLP."""

    cpu_micro_batch = 16

    def __init__(self, shape: tuple[int, ...], hidden: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> None:
        height, width, channels = image_shape("cnn", shape, least=6)
        convolutions = [_convolution(*sizes, 3, rngs) for sizes in itertools.pairwise((channels, 32, 64))]
        features = (height - 4) // 2 * ((width - 4) // 2) * 64
        self.layers = nnx.List([*convolutions, *dense_layers((features, *hidden, classes), rngs)])

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        x = layers[1](jax.nn.relu(layers[0](x)))
        # ReLU commutes with max pooling, and after it has a quarter of the work.
        return dense_chain(layers[2:], jax.nn.relu(max_pool(x)))


class SmallCNN(LayerChain):
    """12 and 24 filters of 5 x 5, each with 2 x 2 max pooling and ReLU, then an MLP."""

    cpu_micro_batch = 64

    def __init__(self, shape: tuple[int, ...], hidden: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> None:
        height, width, channels = image_shape("small_cnn", shape, least=16)
        convolutions = [_convolution(*sizes, 5, rngs) for sizes in itertools.pairwise((channels, 12, 24))]
        features = math.prod(((side - 4) // 2 - 4) // 2 for side in (height, width)) * 24
        self.layers = nnx.List([*convolutions, *dense_layers((features, *hidden, classes), rngs)])

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        for convolution in layers[:2]:
            x = jax.nn.relu(max_pool(convolution(x)))
        return dense_chain(layers[2:], x)


class BatchNormCNN(LayerChain):
    """32 filters of 5 x 5, pooling, twice 64 of 3 x 3, pooling, then an MLP. BatchNorm precedes each ReLU."""

    cpu_micro_batch = 16

    def __init__(self, shape: tuple[int, ...], hidden: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> None:
        height, width, channels = image_shape("cnn_bn", shape, least=16)
        layers: list[nnx.Module] = []
        for inputs, outputs, side in ((channels, 32, 5), (32, 64, 3), (64, 64, 3)):
            layers.append(_convolution(inputs, outputs, side, rngs, use_bias=False))
            layers.append(nnx.BatchNorm(outputs, use_running_average=True, momentum=0.98, rngs=rngs))
        features = math.prod(((side - 4) // 2 - 4) // 2 for side in (height, width)) * 64
        self.layers = nnx.List([*layers, *dense_layers((features, *hidden, classes), rngs)])

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        x = jax.nn.relu(layers[1](max_pool(layers[0](x))))
        x = jax.nn.relu(layers[3](layers[2](x)))
        return dense_chain(layers[6:], jax.nn.relu(layers[5](max_pool(layers[4](x)))))


class Histograms(LayerChain):
    """An MLP on fixed histograms of edge directions."""

    cpu_micro_batch = 64

    def __init__(self, shape: tuple[int, ...], hidden: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> None:
        image_shape("histograms", shape, least=7)
        self.layers = nnx.List(dense_layers((_histograms.SIZE, *hidden, classes), rngs))

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        return dense_chain(layers, _histograms.histogram_features(x, aligns=False))


class AlignedHistograms(Histograms):
    """For one bright figure on black, such as a digit, which is first centred and set upright."""

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        return dense_chain(layers, _histograms.histogram_features(x, aligns=True))


class ColourHistograms(LayerChain):
    """An MLP on fixed histograms of a photograph's edges, texture and colour."""

    cpu_micro_batch = 64

    def __init__(self, shape: tuple[int, ...], hidden: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> None:
        if (channels := image_shape("colour_histograms", shape, least=8)[2]) != 3:
            raise InputError(
                f"model.name=colour_histograms needs 3 channels, not {channels}. Use histograms."
            )
        self.layers = nnx.List(dense_layers((_colour_histograms.SIZE, *hidden, classes), rngs))

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        return dense_chain(layers, _colour_histograms.colour_features(x))


def _convolution(inputs: int, outputs: int, side: int, rngs: nnx.Rngs, use_bias: bool = True) -> nnx.Conv:
    settings: dict[str, Any] = {"padding": "VALID", "conv_general_dilated": valid_convolution}
    return nnx.Conv(inputs, outputs, (side, side), use_bias=use_bias, rngs=rngs, **settings)


MODELS: dict[str, Callable[..., LayerChain]] = {
    "mlp": MLP,
    "cnn": CNN,
    "small_cnn": SmallCNN,
    "cnn_bn": BatchNormCNN,
    "resnet": ResNet,
    "histograms": Histograms,
    "aligned_histograms": AlignedHistograms,
    "colour_histograms": ColourHistograms,
}
