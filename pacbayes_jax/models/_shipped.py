"""The shipped architectures as networks whose layers are known, which makes certifying them much faster."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.errors import InputError
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import Cut, Layer, Network, dense_chain, input_of
from pacbayes_jax.models._initialisers import DRAWINGS, Drawing
from pacbayes_jax.models._mlp import MLP, LayerChain
from pacbayes_jax.models._names import matching
from pacbayes_jax.models._nnx import from_nnx


def shipped(name: str, x: Any, *, hidden: Sequence[int], outputs: int, trainable: str = "") -> Network:
    """Builds one of the shipped architectures.

    Args:
        name: One of "mlp", "cnn", "small_cnn", "cnn_bn", "resnet", "histograms", "aligned_histograms"
            and "colour_histograms". All but the first take images of shape (height, width, channels).
        x: A batch of examples. Only the shape of one example is read.
        hidden: The widths of the hidden dense layers, which have ReLU between them.
        outputs: The number of outputs, such as one for each class.
        trainable: A regular expression for the names of the parameters to train. Empty means all.

    Returns:
        The network. Its arrays are named `layers/<i>/kernel` and `layers/<i>/bias`, and its outputs have
        the shape (examples, outputs).
    """
    return shipped_network(name, tuple(x.shape[1:]), tuple(hidden), outputs, trainable)


@functools.lru_cache(8)  # A sweep asks for the same one many times.
def shipped_network(
    name: str,
    shape: tuple[int, ...],
    hidden: tuple[int, ...],
    outputs: int,
    trainable: str = "",
    drawing: Drawing = DRAWINGS[0],
) -> Network:
    build = functools.partial(_architecture(name), shape, hidden, outputs)
    whole, model = from_nnx(build), nnx.eval_shape(lambda: build(nnx.Rngs(0)))
    template = jax.eval_shape(whole.init, jax.random.key(0))
    layers, normalisers = zip(
        *(_layer(each, f"layers/{index}/") for index, each in enumerate(model.layers)), strict=True
    )
    moving = matching(trainable, whole.parameters)
    # A frozen layer's statistics stay frozen.
    learning = {name for layer in layers if set(layer.names) & set(moving) for name in layer.names}
    statistics = tuple(name for name in whole.statistics if name in learning)

    def apply(weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        return model.connect([functools.partial(layer.apply, weights) for layer in layers], x)

    def apply_in_training(
        weights: Weights, x: jax.Array, key: jax.Array, dropout: float
    ) -> tuple[jax.Array, Weights]:
        """Dropout acts on the inputs of the dense layers, unless one is the first layer."""
        updated: Weights = {}

        def through(index: int, x: jax.Array) -> jax.Array:
            if layers[index].is_dense and index and dropout:
                is_kept = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - dropout, x.shape)
                x = jnp.where(is_kept, x / (1 - dropout), 0)
            if not set(layers[index].names) & set(statistics):
                return layers[index].apply(weights, x)
            output, own = normalisers[index](weights, x, key)
            updated.update(own)
            return output

        return model.connect([functools.partial(through, index) for index in range(len(layers))], x), updated

    identity = (name, shape, hidden, outputs)
    network = Network(
        identity,
        init=functools.partial(_initial_weights, identity, drawing),
        apply=apply,
        trainable=moving,
        template=template,
        layers=layers,
        connect=model.connect,
        micro_batch=model.cpu_micro_batch if jax.default_backend() == "cpu" else None,
        apply_in_training=apply_in_training,
        statistics=statistics,
        variables=whole.nested,
    )
    return dataclasses.replace(network, cut=functools.partial(_cut, network))


def _architecture(name: str) -> Callable[..., LayerChain]:
    if name == "mlp":
        return MLP
    from pacbayes_jax.models._architectures import MODELS  # The others need convolutions or histograms.

    if name not in MODELS:
        raise InputError(f"There is no model {name!r}. The shipped ones are: {', '.join(MODELS)}.")
    return MODELS[name]


def _cut(network: Network, changing: frozenset[str], in_training: bool) -> Cut | None:
    """Cuts before the first layer that changes, if the rest is an MLP and the network is more than that."""
    fixed = next((i for i, layer in enumerate(network.layers) if changing & set(layer.names)), 0)
    layers, identity = network.layers[fixed:], (network.identity, fixed)
    is_shorter = fixed or network.connect is not dense_chain
    if not (is_shorter and all(layer.is_dense for layer in layers)):
        return None

    def apply(weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        return dense_chain([functools.partial(layer.apply, weights) for layer in layers], x)

    to_head = functools.partial(input_of, network, fixed)
    backbone = dataclasses.replace(network, identity=("backbone", identity), apply=to_head)
    head = Network(identity, network.init, apply, network.trainable, network.template, layers)
    read = tuple(name for layer in network.layers[:fixed] for name in layer.names)
    width = network.template[layers[0].names[1]].shape[0]
    return Cut(backbone, read, head, width)


def _layer(module: nnx.Module, prefix: str) -> tuple[Layer, Callable[..., tuple[jax.Array, Weights]]]:
    """Returns the layer, and a function that runs it in training mode."""
    functions = from_nnx(module, pretrained=True)
    names = sorted(functions.parameters + functions.statistics)

    def own(weights: Mapping[str, jax.Array]) -> Weights:
        return {name: weights[prefix + name] for name in names}

    def in_training(weights: Weights, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Weights]:
        output, statistics = functions.train(own(weights), x, key)
        return output, {prefix + name: array for name, array in statistics.items()}

    def apply(weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        return functions.infer(own(weights), x)

    return Layer(tuple(prefix + name for name in names), apply, type(module) is nnx.Linear), in_training


def _initial_weights(identity: tuple[Any, ...], drawing: Drawing, key: jax.Array) -> Weights:
    with drawing.in_force():
        return _drawn(identity, key)


@compiled(static=1)
def _drawn(identity: tuple[Any, ...], key: jax.Array) -> Weights:
    name, *sizes = identity
    return from_nnx(functools.partial(_architecture(name), *sizes)).init(key)
