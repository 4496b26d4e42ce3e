"""Any Flax classifier as a `Network`. Nothing is assumed of its layers, so draws are per batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from pacbayes_jax._errors import InputError
from pacbayes_jax._nets.flax_modules import functions_of, is_module
from pacbayes_jax._nets.initialisers import Drawing
from pacbayes_jax._nets.network import Network, Weights, matching
from pacbayes_jax._tracing import Traced


def users_network(
    model: Any,
    example: jax.ShapeDtypeStruct,
    trainable: str,
    pretrained: bool,
    drawing: Drawing,
    types: Mapping[str, str],
) -> Network:
    """Its arrays are float32 even where the module's, or `types`, are narrower: the network rounds them."""
    if not is_module(model):
        raise InputError(
            f"Cannot use a {type(model).__name__} as a model. Give a Linen module, an NNX module, or a "
            "function from `rngs` to an NNX module."
        )
    functions = functions_of(model, example, pretrained, drawing)
    own = jax.eval_shape(functions.init, jax.random.key(0))
    floats = {name: array.dtype for name, array in own.items() if jnp.issubdtype(array.dtype, jnp.floating)}
    narrow = {name: kind.name for name, kind in floats.items() if kind.itemsize < 4} | dict(types)
    moving = matching(trainable, [name for name in functions.parameters if name in floats])

    def widened(arrays: Mapping[str, Any]) -> Weights:
        return {
            name: jnp.asarray(each, jnp.float32 if name in floats else None) for name, each in arrays.items()
        }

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

    def apply(weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        trace = traces["highest" if jax.config.values["jax_default_matmul_precision"] else None]
        return jax.vmap(trace, (None, 0))(dict(weights), x)

    def apply_in_training(weights: Weights, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Weights]:
        try:
            output, statistics = functions.train(rounded(weights), x, key)
            return output.astype(jnp.float32).reshape(len(x), *traces[None].output.shape), widened(statistics)
        except Exception as error:  # It is the user's code, and may raise anything.
            raise InputError(
                f"The model failed in training mode: {type(error).__name__}: {error}\nCorrect it, or use a "
                "data-free prior, which runs it in inference mode only."
            ) from error

    # A frozen layer's statistics stay frozen, and there is one mode for the whole module.
    can_train = _owners(functions.statistics) <= _owners(moving) or not trainable
    return Network(
        init=init if pretrained else jax.jit(init),
        apply=apply,
        trainable=moving,
        initialisation="pretrained" if pretrained else "defaults" if isinstance(model, nnx.Module) else "own",
        apply_in_training=apply_in_training if can_train else None,
        statistics=functions.statistics if can_train else (),
        trace=traces["highest"],
        types=narrow,
    )


def classifier(network: Network, names: Sequence[str], keeps_all: bool) -> tuple[Network, tuple[str, ...]]:
    """Returns the network with one logit for each class, and the names of those classes.

    Where labels are the numbers of outputs, every output is a class, whether or not it occurs: to pick
    outputs by the labels would let the prior see them. Only a stored run may say that it did not keep all.
    """
    assert network.trace
    shape = network.trace.output.shape
    is_numbered = len(shape) == 1 and all(name.isdecimal() and int(name) < shape[0] for name in names)
    if shape in ((), (1,)) and len(names) == 2:
        return network.followed_by(lambda output: jnp.pad(output.reshape(-1, 1), [(0, 0), (1, 0)])), tuple(
            names
        )
    if shape == (len(names),):
        return network, tuple(names)
    if is_numbered and keeps_all:
        return network, tuple(map(str, range(shape[0])))
    if is_numbered:
        columns = list(map(int, names))
        return network.followed_by(lambda output: output[:, jnp.array(columns)]), tuple(names)
    raise InputError(
        f"For one example the model returns shape {(1, *shape)}, but the labels have {len(names)} classes. "
        f"Make it return (1, {len(names)}) logits, or declare a class for each output."
    )


def _owners(names: Sequence[str]) -> set[str]:
    return {name.removeprefix("batch_stats/").rpartition("/")[0] for name in names}
