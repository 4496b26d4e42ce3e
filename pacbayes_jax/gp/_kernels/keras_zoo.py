"""The eight Keras architectures of the paper's Appendix B, untrained, on Keras's JAX backend."""

import functools
import importlib.util
import math
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.gp._kernels.architectures import require_images
from pacbayes_jax.gp._kernels.stax import INSTALL
from pacbayes_jax.models._convolution import depthwise_convolution, strided_convolution


class _Application(NamedTuple):
    builder: str
    width: int
    millions_of_weights: int


ZOO = {
    "vgg16": _Application("VGG16", 512, 15),
    "vgg19": _Application("VGG19", 512, 21),
    "resnet50": _Application("ResNet50", 2048, 24),
    "densenet121": _Application("DenseNet121", 1024, 8),
    "densenet169": _Application("DenseNet169", 1664, 13),
    "densenet201": _Application("DenseNet201", 1920, 19),
    "mobilenetv2": _Application("MobileNetV2", 1280, 3),
    "nasnet": _Application("NASNetLarge", 4032, 85),
}
_SMALLEST_SIDE = 32
_TRUNCATED_DEVIATION = 0.87962566103423978  # Of a standard normal cut at 2.
# Keras's 0.99 and more would leave the statistics stale for thousands of steps after a fit.
_BATCH_NORM_MOMENTUM = 0.9

Weights = tuple[list[Any], list[Any]]  # Those that training moves, and BatchNorm's statistics.


class KerasNetwork:
    """A Keras network up to its global average pooling. It is built on first use, and holds no weights."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        if importlib.util.find_spec("keras") is None:
            raise InputError(f"The {name} kernel needs the gp extra, for Keras. {INSTALL}")
        require_images(name, shape)
        self._application, self.width = ZOO[name], ZOO[name].width
        self._shape = (max(shape[0], _SMALLEST_SIDE), max(shape[1], _SMALLEST_SIDE), shape[2])

    @functools.cached_property
    def model(self) -> Any:
        keras = import_keras()
        with keras.StatelessScope(initialize_variables=False):
            build = getattr(keras.applications, self._application.builder)
            model = build(include_top=False, weights=None, input_shape=self._shape, pooling="avg")
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = _BATCH_NORM_MOMENTUM
            if jax.default_backend() == "cpu":
                _speed_up(layer)
        return model

    def draw(self, key: jax.Array) -> Weights:
        """Draws each layer by its own initialiser, on the host, since hundreds of shapes compile slowly."""
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        values = {
            id(variable): jnp.asarray(_sample(_initialiser(layer, variable.name), tuple(variable.shape), rng))
            for layer in self.model.layers
            for variable in layer.weights
        }
        trainable, statistics = self.model.trainable_variables, self.model.non_trainable_variables
        return [values[id(each)] for each in trainable], [values[id(each)] for each in statistics]

    def apply(self, weights: Weights, x: jax.Array, is_training: bool) -> tuple[jax.Array, list[Any]]:
        """Returns the features and the new statistics. Images that are too small get a black border."""
        model = self.model
        borders = [(gap // 2, gap - gap // 2) for gap in np.subtract(self._shape, x.shape[1:]).tolist()]
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        mapping = list(zip(variables, [*weights[0], *weights[1]], strict=True))
        with import_keras().StatelessScope(mapping, initialize_variables=False) as scope:
            features = model(jnp.pad(x, [(0, 0), *borders]), training=is_training)
        return features, [scope.get_current_value(each) for each in model.non_trainable_variables]

    def features(self, weights: Weights, x: jax.Array) -> jax.Array:
        return self.apply(weights, x, is_training=False)[0]


def import_keras() -> Any:
    if "keras" not in sys.modules:  # It reads its backend once, from the environment.
        before, os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND"), "jax"
        try:
            importlib.import_module("keras")
        finally:
            os.environ.pop("KERAS_BACKEND")
            os.environ.update({} if before is None else {"KERAS_BACKEND": before})
    keras = sys.modules["keras"]
    if (keras.config.backend(), keras.config.image_data_format()) != ("jax", "channels_last"):
        raise InputError(
            f"Keras runs on {keras.config.backend()} with {keras.config.image_data_format()}. Set "
            "KERAS_BACKEND=jax before importing it, and keep its default of channels_last."
        )
    return keras


def _speed_up(layer: Any) -> None:
    """Gives a convolutional layer a form that is faster on a CPU than XLA's own."""
    layers = import_keras().layers
    if isinstance(layer, layers.Conv2D):
        layer.convolution_op = functools.partial(_convolve, strided_convolution, layer)
    elif isinstance(layer, layers.DepthwiseConv2D) and _is_bare(layer):
        layer.call = lambda x: _convolve(depthwise_convolution, layer, x, layer.kernel)
    elif isinstance(layer, layers.SeparableConv2D) and _is_bare(layer):
        layer.call = lambda x: (
            _convolve(depthwise_convolution, layer, x, layer.depthwise_kernel)
            @ _value(layer.pointwise_kernel)[0, 0]
        )


def _is_bare(layer: Any) -> bool:
    """Says whether a layer that filters each channel alone does nothing else, as in all of these networks."""
    settings = layer.get_config()
    bare = {"use_bias": False, "activation": "linear", "depth_multiplier": 1, "dilation_rate": (1, 1)}
    return bare.items() <= settings.items()


def _convolve(convolution: Callable[..., jax.Array], layer: Any, x: jax.Array, kernel: Any) -> jax.Array:
    return convolution(layer.strides, layer.padding.upper(), x, _value(kernel))


def _value(variable: Any) -> jax.Array:
    return import_keras().ops.convert_to_tensor(variable)


def _initialiser(layer: Any, name: str) -> Any:
    # A depthwise layer calls its weight "kernel", and a separable one has "depthwise_kernel" and another.
    return getattr(layer, f"{name.removesuffix('_kernel')}_initializer", None) or layer.depthwise_initializer


def _sample(initialiser: Any, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if not hasattr(initialiser, "distribution"):
        return np.full(shape, {"Zeros": 0, "Ones": 1}[type(initialiser).__name__], np.float32)
    fan_in, fan_out = (math.prod(shape[:-2]) * size for size in shape[-2:])
    fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[initialiser.mode]
    deviation = math.sqrt(initialiser.scale / fan)
    if initialiser.distribution == "uniform":
        return (rng.random(shape, np.float32) - 0.5) * (math.sqrt(12) * deviation)
    values = rng.standard_normal(shape, np.float32)
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(outside.sum(), np.float32)
    return values * (deviation / _TRUNCATED_DEVIATION)
