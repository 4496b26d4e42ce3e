"""Any Flax module as a network. All that is known of its layers is read from the operations they perform."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._base.tracing import Traced, call_compiled, is_key
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import Cut, Network, example_like
from pacbayes_jax.models._flax import functions_of
from pacbayes_jax.models._initialisers import DRAWINGS, Drawing
from pacbayes_jax.models._modules import is_module
from pacbayes_jax.models._names import matching
from pacbayes_jax.models._traces import traced_network

_LEAST_KERNEL_WEIGHTS = 2**14  # Drawing fewer for each batch is quick as it is.
# As a share of the kernels' weights. The others are drawn for each example, in 15 times as many draws.
_MOST_OTHER_WEIGHTS = 1 / 16


def from_flax(model: Any, x: Any, *, trainable: str = "", pretrained: bool = False) -> Network:
    """Turns any Flax module into a network. The module is never changed, and its code is read once, here.

    Args:
        model: A Linen module, an NNX module, or a function from `rngs` to an NNX module. It maps a batch to
            one array of outputs.
        x: A batch of examples. Only the shape and type of one example are read, and uint8 stands for the
            floats that dividing by 255 gives.
        trainable: A regular expression for the names of the parameters to train. Empty means all.
        pretrained: Whether `init` returns the module's own weights instead of drawing new ones. Pass a
            Linen module as `model.bind(variables)`. They must never have seen the bound examples.

    Returns:
        The network. It runs each example through the module alone, so no output depends on another example.
    """
    return users_network(model, example_like(x), trainable, pretrained)


def users_network(
    model: Any,
    example: jax.ShapeDtypeStruct,
    trainable: str,
    pretrained: bool,
    drawing: Drawing = DRAWINGS[0],
    types: Iterable[tuple[str, str]] = (),
    unpack: Callable[[Any], Any] = lambda x: x,
) -> Network:
    """Its arrays are float32 even where the module's, or `types`, are narrower: the network rounds them."""
    if not is_module(model):
        raise InputError(
            f"Cannot use a {type(model).__name__} as a model. Give a Linen module, an NNX module, or a "
            "function from `rngs` to an NNX module."
        )
    functions = functions_of(model, example, pretrained, drawing, unpack=unpack)
    own = jax.eval_shape(functions.init, jax.random.key(0))
    floats = {name: array.dtype for name, array in own.items() if jnp.issubdtype(array.dtype, jnp.floating)}
    narrow = {name: kind.name for name, kind in floats.items() if kind.itemsize < 4} | dict(types)
    moving = matching(trainable, [name for name in functions.parameters if name in floats])

    def widened(arrays: Mapping[str, Any]) -> Weights:
        kinds = dict.fromkeys(floats, jnp.float32)
        return {name: jnp.asarray(each, kinds.get(name)) for name, each in arrays.items()}

    def rounded(weights: Mapping[str, jax.Array]) -> Weights:
        return {name: each.astype(narrow.get(name, each.dtype)) for name, each in weights.items()}

    def init(key: jax.Array) -> Weights:
        return widened(functions.init(key))

    def alone(weights: Weights, x: jax.Array) -> jax.Array:
        # Each example is a batch of its own, so no module can let one prediction depend on another example.
        batch = jnp.broadcast_to(x, (functions.least_batch, *x.shape))
        return functions.infer(rounded(weights), batch)[0].astype(jnp.float32)

    # The code is traced once, here, so that what predicts later is what was certified.
    template, traces = jax.eval_shape(init, jax.random.key(0)), {}
    for precision in (None, "highest"):
        with jax.default_matmul_precision(precision):
            traces[precision] = Traced(alone, template, example)

    def in_training(
        weights: Weights, x: jax.Array, key: jax.Array, dropout: float = 0
    ) -> tuple[jax.Array, Weights]:
        cure = "Correct it, or use a data-free prior, which runs it in inference mode only."
        with blaming_user("The model failed in training mode", cure):
            output, statistics = functions.train(rounded(weights), x, key)
            return output.astype(jnp.float32).reshape(len(x), *traces[None].output.shape), widened(statistics)

    key, training = jax.random.key(0, impl="threefry2x32"), None
    with contextlib.suppress(InputError):  # It is raised again if that mode is ever needed.
        pair = jax.ShapeDtypeStruct((2, *example.shape), example.dtype)
        training = Traced(in_training, template, pair, key)
    # A frozen layer's statistics stay frozen, and there is one mode for the whole module.
    can_train = _owners(functions.statistics) <= _owners(moving) or not trainable
    network = traced_network(
        traces,
        template,
        identity=(traces["highest"], training, can_train),
        init=init if pretrained else _compiled_init(init, drawing),
        trainable=moving,
        kernels=_kernels(traces["highest"], template, moving),
        apply_in_training=in_training if can_train else None,
        statistics=functions.statistics if can_train else (),
        initialisation="pretrained" if pretrained else "defaults" if isinstance(model, nnx.Module) else "own",
        types=tuple(narrow.items()),
        variables=lambda weights: functions.nested(rounded(weights)),
    )

    @functools.cache
    def cut(changing: frozenset[str], in_training: bool) -> Cut | None:
        if changing >= template.keys() and not any(each.size > 1 for each in traces["highest"].constants()):
            return None  # A backbone needs a frozen array, or one in the model's code.
        from pacbayes_jax.models._backbone import cut_of

        return cut_of(network, traces, example, functions.least_batch, changing, in_training)

    return dataclasses.replace(network, cut=cut)


def _kernels(trace: Traced, template: Mapping[str, Any], moving: Sequence[str]) -> tuple[str, ...]:
    """Names the arrays that meet an example once, as a dense layer's kernel does, if it pays to know them."""
    places = trace.vector_products()
    kernels = tuple(name for place, name in enumerate(sorted(template)) if place in places)
    inside, outside = (
        sum(template[name].size for name in moving if (name in kernels) == is_kernel)
        for is_kernel in (True, False)
    )
    return kernels if inside >= _LEAST_KERNEL_WEIGHTS and outside <= _MOST_OTHER_WEIGHTS * inside else ()


def _compiled_init(init: Callable[[jax.Array], Weights], drawing: Drawing) -> Callable[[jax.Array], Weights]:
    @functools.cache
    def traced(kind: Any) -> Traced:
        return Traced(init, jax.ShapeDtypeStruct((), kind))

    def draw(key: jax.Array) -> Weights:
        key = key if is_key(key) else jax.random.wrap_key_data(key)
        with drawing.in_force():
            return call_compiled(traced(key.dtype), key)

    return draw


def _owners(names: Sequence[str]) -> set[str]:
    return {name.removeprefix("batch_stats/").rpartition("/")[0] for name in names}
