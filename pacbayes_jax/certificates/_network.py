"""What a certificate needs to know of a network: its outputs as a pure function of a flat set of weights."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.tracing import Traced
from pacbayes_jax.certificates._distributions import Weights

Apply = Callable[[Mapping[str, jax.Array], jax.Array], jax.Array]
LayerFunction = Callable[[jax.Array], jax.Array]

BLOCK = 1024  # Examples per call. It is constant, because the draws depend on it.
_MOST_BYTES = 2**31  # Of one set of a backbone's outputs, and of all that are kept.

_backbone_caches: list[dict[Hashable, jax.Array]] = []  # A backbone's outputs, within `sharing_backbones`.


class Examples(NamedTuple):
    """Inputs, and their targets, which may be any pytree of arrays with a row for each example."""

    x: Any
    y: Any

    def take(self, indices: jax.Array) -> "Examples":
        x, y = jax.tree.map(lambda array: array[indices], tuple(self))
        return Examples(scaled(x), y)


def scaled(x: Any) -> Any:
    """Divides uint8 by 255. Pixels stay uint8 until a batch is taken, which quarters their memory."""
    return x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 else x


def examples_of(x: Any, y: Any) -> Examples:
    """Checks that every example has its target, and moves both to the device."""
    x, y = (np.asarray(each) if isinstance(each, list) else each for each in (x, y))
    data = Examples(x, y)
    data = jax.tree.map(lambda each: each if isinstance(each, jax.Array) else np.asarray(each), data)
    lengths = {array.shape[:1] for array in jax.tree.leaves(data)}
    if not hasattr(data.x, "shape") or len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError("x must be one array of examples, and y must have one row for each of them.")
    return jax.device_put(data)


class Layer(NamedTuple):
    """`apply` reads the weights in `names`. Those of a dense layer are its bias and its kernel."""

    names: tuple[str, ...]
    apply: Apply
    is_dense: bool


def dense_chain(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
    """Flattens each example, and applies the layers with ReLU between them."""
    x = x.reshape(x.shape[0], -1)
    for layer in layers[:-1]:
        x = jax.nn.relu(layer(x))
    return layers[-1](x)


class Cut(NamedTuple):
    """A network as `head` after `backbone`, which reads only the weights in `read`."""

    backbone: "Network"
    read: tuple[str, ...]
    head: "Network"
    width: int  # The backbone's outputs for each example.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A model as pure functions. Make one with `models.from_flax` or `models.shipped`.

    Networks that compute the same function are equal, and share compiled code. Only the attributes below
    are public.

    Attributes:
        init: A function from a random key to the initial weights, which are float32 arrays by their names.
        apply: A function from such weights and a batch of inputs to the batch's outputs, in inference mode.
        trainable: The names of the parameters that are meant to be trained.
    """

    identity: Hashable
    init: Callable[[jax.Array], Weights]
    apply: Apply
    trainable: tuple[str, ...]
    template: Mapping[str, jax.ShapeDtypeStruct]
    # A shipped network has `layers`. `connect` applies each exactly once, and with them equals `apply`.
    layers: tuple[Layer, ...] = ()
    connect: Callable[[Sequence[LayerFunction], jax.Array], jax.Array] = dense_chain
    micro_batch: int | None = None
    # A user's network may have `kernels` that each meet an example once, in a product with a vector.
    # `apply_to_one(weights, products, example)` then leaves those products to the caller: see `Traced.run`.
    kernels: tuple[str, ...] = ()
    apply_to_one: Callable[..., jax.Array] | None = None
    # A plain network learns through this. It also takes a key and a dropout rate, and returns new statistics.
    apply_in_training: Callable[..., tuple[jax.Array, Weights]] | None = None
    statistics: tuple[str, ...] = ()
    initialisation: str = "own"  # By its "own" initialisers, Flax's "defaults", or "pretrained".
    trace: Traced | None = None  # A user's module, on one example.
    # It cuts the network before the arrays that change, for inference or for training mode.
    cut: Callable[[frozenset[str], bool], Cut | None] | None = None
    types: tuple[tuple[str, str], ...] = ()  # The arrays that it rounds, as to bfloat16.
    variables: Callable[[Weights], Any] = dict  # Lays the arrays out as the Flax module takes them.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self._compared == other._compared

    def __hash__(self) -> int:
        return hash(self._compared)

    def __repr__(self) -> str:
        return f"Network({', '.join(f'{name}: {array.shape}' for name, array in self.template.items())})"

    @property
    def rounding(self) -> float:
        """How far another processor may move an output, relative to the outputs' size."""
        return max(1e-5, 4 * self.trace.resolution if self.trace else 0)

    @property
    def _compared(self) -> Hashable:
        return self.identity, self.trainable, self.micro_batch, self.kernels


def outputs_of(network: Network, weights: Mapping[str, Any], x: Any) -> np.ndarray:
    """Returns one fixed network's outputs for all the inputs."""
    weights, x = jax.device_put((dict(weights), x))
    blocks = [block_of_outputs(network, weights, x, start) for start in range(0, len(x), BLOCK)]
    return np.concatenate(blocks)[: len(x)]


def losses_of(
    network: Network, weights: Mapping[str, Any], x: Any, y: Any, losses: Callable[[Any, Any], np.ndarray]
) -> np.ndarray:
    """Applies `losses` to one block of outputs at a time, since a language model's are large."""
    weights, x = jax.device_put((dict(weights), x))

    def block(start: int) -> np.ndarray:
        outputs = np.asarray(block_of_outputs(network, weights, x, start))
        return losses(outputs[: len(x) - start], y[start : start + BLOCK])

    return np.concatenate([block(start) for start in range(0, len(x), BLOCK)])


def in_parts(
    network: Network, function: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array
) -> jax.Array:
    """Calls `function(part number, inputs)` on a micro-batch at a time, at full float32 precision."""
    parts = x.reshape(-1, network.micro_batch or len(x), *x.shape[1:])
    with jax.default_matmul_precision("highest"):
        result = jax.lax.map(lambda numbered: function(*numbered), (jnp.arange(len(parts)), parts))
    return result.reshape(len(x), *result.shape[2:])


def input_of(network: Network, index: int, weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
    """Returns what reaches the dense layer with this index."""
    earlier = [functools.partial(layer.apply, weights) for layer in network.layers[:index]]
    return network.connect([*earlier, lambda x: x], x)


def past_fixed_layers(
    network: Network,
    weights: Mapping[str, Any],
    changing: Collection[str],
    data: Examples,
    in_training: bool = False,
) -> tuple[Network, Examples]:
    """Returns the same function of the `changing` arrays as a shorter network, where that pays."""
    cut = network.cut and network.cut(frozenset(changing), in_training)
    if not (cut and 0 < 4 * cut.width * len(data.x) <= _MOST_BYTES):
        return network, data
    digest, known = hashlib.sha256(), next(iter(_backbone_caches), {})
    for array in (*(weights[name] for name in cut.read), data.x):
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    device = jax.config.values["jax_default_device"]
    request = (cut.backbone, digest.digest(), data.x.shape, data.x.dtype, device)
    if (found := known.get(request)) is None:
        found = jax.device_put(outputs_of(cut.backbone, weights, data.x))
        if found.nbytes + sum(each.nbytes for each in list(known.values())) <= _MOST_BYTES:
            known[request] = found
    return cut.head, Examples(found, data.y)


def arrays_before(network: Network, changing: Collection[str], in_training: bool = False) -> Sequence[str]:
    """Names the arrays that `past_fixed_layers` applies ahead."""
    cut = network.cut and network.cut(frozenset(changing), in_training)
    return cut.read if cut else ()


@contextlib.contextmanager
def sharing_backbones() -> Iterator[None]:
    """Within the block, a backbone meets each set of examples once. Its outputs are freed at the end."""
    outputs: dict[Hashable, jax.Array] = {}
    _backbone_caches.append(outputs)
    try:
        yield
    finally:
        _backbone_caches[:] = [each for each in _backbone_caches if each is not outputs]


@compiled(static=1)
def block_of_outputs(network: Network, weights: Weights, x: jax.Array, start: int) -> jax.Array:
    """Takes whole micro-batches, going round the inputs from `start`."""
    size = min(BLOCK, len(x) + -len(x) % (network.micro_batch or 1))
    block = scaled(x[(start + jnp.arange(size)) % len(x)])
    return in_parts(network, lambda _, part: network.apply(weights, part), block)


def example_like(x: Any) -> jax.ShapeDtypeStruct:
    """Describes one example as the network gets it, with its pixels scaled."""
    is_integer = jnp.issubdtype(x.dtype, jnp.integer) and x.dtype != jnp.uint8
    return jax.ShapeDtypeStruct(x.shape[1:], jnp.int32 if is_integer else jnp.float32)
