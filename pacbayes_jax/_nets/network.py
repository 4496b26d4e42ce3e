"""A Flax module as pure functions of a flat dictionary of weights."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from pacbayes_jax._errors import InputError
from pacbayes_jax._nets.initialisers import DRAWINGS, Drawing
from pacbayes_jax._nets.models import MLP, MODELS, LayerFunction
from pacbayes_jax._tracing import Traced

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
    """`apply` reads the weights in `names`. Those of a dense layer are its bias and its kernel.

    A BatchNorm has `normalise`, which uses the batch's own statistics and also returns its new ones.
    """

    names: tuple[str, ...]
    apply: Apply
    is_dense: bool
    normalise: Callable[[Weights, jax.Array], tuple[jax.Array, Weights]] | None = None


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
    trace: Traced | None = None  # Of a user's module, on one example.
    types: Mapping[str, str] = field(default_factory=dict)  # Of the arrays that it rounds, as to bfloat16.

    @property
    def rounding(self) -> float:
        """How far another processor may move an output, relative to the outputs' size."""
        return max(1e-5, 4 * self.trace.resolution if self.trace else 0)

    def followed_by(self, change: Callable[[jax.Array], jax.Array]) -> "Network":
        def in_training(weights: Weights, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Weights]:
            assert self.apply_in_training
            outputs, statistics = self.apply_in_training(weights, x, key)
            return change(outputs), statistics

        return replace(
            self,
            apply=lambda weights, x: change(self.apply(weights, x)),
            apply_in_training=self.apply_in_training and in_training,
        )

    def input_of(self, index: int, weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        """What reaches the dense layer with this index."""
        earlier = [functools.partial(layer.apply, weights) for layer in self.layers[:index]]
        return self.connect([*earlier, lambda x: x], x)

    def block(self, data: Examples, start: int, size: int) -> jax.Array:
        """At most `size` inputs in whole micro-batches, going round the data from `start`."""
        n = len(data.y)
        return data.take((start + jnp.arange(min(size, n + -n % (self.micro_batch or 1)))) % n).x

    def in_parts(self, function: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array) -> jax.Array:
        """`function(part number, inputs)` over x, a micro-batch at a time, at full float32 precision."""
        parts = x.reshape(-1, self.micro_batch or len(x), *x.shape[1:])
        with jax.default_matmul_precision("highest"):
            result = jax.lax.map(lambda numbered: function(*numbered), (jnp.arange(len(parts)), parts))
        return result.reshape(len(x), -1)


def matching(pattern: str, names: Sequence[str], setting: str = "trainable") -> tuple[str, ...]:
    try:
        found = tuple(name for name in names if re.search(pattern, name))
    except re.error as error:
        raise InputError(f"{setting} is {pattern!r}, which is no regular expression: {error}.") from error
    if not found:
        raise InputError(
            f"{setting} is {pattern!r}, which matches no parameter. They are: {', '.join(names)}."
        )
    return found


def scale_factors(rules: str, names: Sequence[str]) -> dict[str, float]:
    """Each random array's factor on the prior's scale. Of the rules PATTERN=FACTOR, the last match wins."""
    factors = dict.fromkeys(names, 1.0)
    for rule in rules.split():
        pattern, equals, number = rule.rpartition("=")
        try:
            factor = float(number if equals else "")
        except ValueError:
            factor = -1
        if not (factor == 0 or 1e-6 <= factor <= 1e6):
            raise InputError(
                f"prior.scale_factors has {rule!r}. Write PATTERN=FACTOR, with spaces between rules, and "
                "a factor of 0 or from 1e-06 to 1e+06."
            )
        factors |= dict.fromkeys(matching(pattern, names, "A pattern of prior.scale_factors"), factor)
    if not any(factors.values()):
        raise InputError("prior.scale_factors leaves no parameter random. Give one a factor above 0.")
    return {name: factor for name, factor in factors.items() if factor}


@functools.cache  # Equal arguments give the same object, and so share compiled code.
def build_network(
    name: str,
    shape: tuple[int, ...],
    hidden: tuple[int, ...],
    classes: int,
    trainable: str = "",
    drawing: Drawing = DRAWINGS[0],
) -> Network:
    """The model `name` for examples of this shape."""

    @drawing.in_force()
    def create(key: jax.Array) -> Any:
        return MODELS[name](shape, hidden, classes, nnx.Rngs(key))

    model = nnx.eval_shape(lambda: create(jax.random.key(0)))
    layers = tuple(
        Layer(
            names=tuple(sorted(_weights_of(layer, f"layers/{index}/"))),
            apply=_as_function(layer, f"layers/{index}/"),
            is_dense=type(layer) is nnx.Linear,
            normalise=_on_batch(layer, f"layers/{index}/") if type(layer) is nnx.BatchNorm else None,
        )
        for index, layer in enumerate(model.layers)
    )
    moving = matching(trainable, list(_weights_of(model, kind=nnx.Param)))
    # A frozen layer's statistics stay frozen.
    learning = {name for layer in layers if set(layer.names) & set(moving) for name in layer.names}
    return Network(
        init=jax.jit(lambda key: _weights_of(create(key))),
        apply=_as_function(model),
        trainable=moving,
        layers=layers,
        connect=model.connect,
        micro_batch=model.cpu_micro_batch if jax.default_backend() == "cpu" else None,
        statistics=tuple(name for name in _weights_of(model, kind=nnx.BatchStat) if name in learning),
    )


def _weights_of(module: nnx.Module, prefix: str = "", kind: type[nnx.Variable] = nnx.Variable) -> Weights:
    variables = nnx.to_flat_state(nnx.state(module, kind))
    return {prefix + "/".join(map(str, path)): variable.get_value() for path, variable in variables}


def _as_function(module: nnx.Module, prefix: str = "") -> Apply:
    holding = _holding(module, prefix)
    return lambda weights, x: holding(weights)(x)


def _on_batch(module: nnx.Module, prefix: str) -> Callable[[Weights, jax.Array], tuple[jax.Array, Weights]]:
    holding = _holding(module, prefix)

    def normalise(weights: Weights, x: jax.Array) -> tuple[jax.Array, Weights]:
        layer = holding(weights)
        return layer(x, use_running_average=False), _weights_of(layer, prefix, nnx.BatchStat)

    return normalise


def _holding(module: nnx.Module, prefix: str) -> Callable[[Mapping[str, jax.Array]], Any]:
    """From weights to a copy of the module that holds them."""
    graph, state = nnx.split(module)
    structure = jax.tree.structure(state)
    names = list(_weights_of(module, prefix))
    return lambda weights: nnx.merge(graph, jax.tree.unflatten(structure, [weights[name] for name in names]))
