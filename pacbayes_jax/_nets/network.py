"""A Flax module as pure functions of a flat dictionary of weights."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from pacbayes_jax._errors import InputError
from pacbayes_jax._nets.models import MLP, MODELS, LayerFunction

Weights = dict[str, jax.Array]  # Keyed by path, such as "layers/0/kernel".
Apply = Callable[[Mapping[str, jax.Array], jax.Array], jax.Array]


class Examples(NamedTuple):
    """Inputs (uint8 pixels, or ready for use) and int32 labels."""

    x: Any
    y: Any

    def take(self, indices: jax.Array) -> "Examples":
        """A batch for the network. Pixels stay uint8 until here, which quarters their memory."""
        x = self.x[indices]
        return Examples(x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 else x, self.y[indices])


class Layer(NamedTuple):
    """`apply` reads the weights in `names`. Those of a dense layer are its bias and its kernel."""

    names: tuple[str, ...]
    apply: Apply
    is_dense: bool


@dataclass(frozen=True, eq=False)
class Network:
    """Static under `jit`. Only `trainable` arrays get gradients and noise.

    Our own networks have `layers`: `connect` applies each once, and with them equals `apply`. A user's may
    have `apply_in_training`, for plain training only, which takes a key and returns new `statistics` too.
    """

    init: Callable[[jax.Array], Weights]
    apply: Apply
    trainable: tuple[str, ...]
    initialisation: str = "own"  # By the model's "own" initialisers, Flax's "defaults", or "pretrained".
    layers: tuple[Layer, ...] = ()
    connect: Callable[[Sequence[LayerFunction], jax.Array], jax.Array] = MLP.connect
    micro_batch: int | None = None
    apply_in_training: Callable[[Weights, jax.Array, jax.Array], tuple[jax.Array, Weights]] | None = None
    statistics: tuple[str, ...] = ()


def matching(pattern: str, names: Sequence[str]) -> tuple[str, ...]:
    try:
        found = tuple(name for name in names if re.search(pattern, name))
    except re.error as error:
        raise InputError(f"trainable is {pattern!r}, which is no regular expression: {error}.") from error
    if not found:
        raise InputError(
            f"trainable is {pattern!r}, which matches no parameter. They are: {', '.join(names)}."
        )
    return found


@functools.cache  # Equal arguments give the same object, and so share compiled code.
def build_network(
    name: str, shape: tuple[int, ...], hidden: tuple[int, ...], classes: int, trainable: str = ""
) -> Network:
    """The model `name` for examples of this shape."""

    def create(key: jax.Array) -> Any:
        return MODELS[name](shape, hidden, classes, nnx.Rngs(key))

    model = nnx.eval_shape(lambda: create(jax.random.key(0)))
    layers = tuple(
        Layer(
            names=tuple(sorted(_weights_of(layer, f"layers/{index}/"))),
            apply=_as_function(layer, f"layers/{index}/"),
            is_dense=type(layer) is nnx.Linear,
        )
        for index, layer in enumerate(model.layers)
    )
    return Network(
        init=jax.jit(lambda key: _weights_of(create(key))),
        apply=_as_function(model),
        trainable=matching(trainable, list(_weights_of(model))),
        layers=layers,
        connect=model.connect,
        micro_batch=model.cpu_micro_batch if jax.default_backend() == "cpu" else None,
    )


def _weights_of(module: nnx.Module, prefix: str = "") -> Weights:
    variables = nnx.to_flat_state(nnx.state(module))
    return {prefix + "/".join(map(str, path)): variable.get_value() for path, variable in variables}


def _as_function(module: nnx.Module, prefix: str = "") -> Apply:
    graph, state = nnx.split(module)
    structure = jax.tree.structure(state)
    names = list(_weights_of(module, prefix))

    def apply(weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        return nnx.merge(graph, jax.tree.unflatten(structure, [weights[name] for name in names]))(x)

    return apply
