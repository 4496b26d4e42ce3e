"""A user's network as a frozen backbone and a head, so that the backbone need not run at every step."""

from typing import Any

import jax
import jax.numpy as jnp

from pacbayes_jax._base.splitting import Halves, halves
from pacbayes_jax._base.tracing import Traced
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import Cut, Network
from pacbayes_jax.models._traces import Traces, traced_network


def cut_of(
    network: Network,
    traces: Traces,
    example: jax.ShapeDtypeStruct,
    least_batch: int,
    changing: frozenset[str],
    in_training: bool,
) -> Cut | None:
    found = _cut(network, traces, example, changing)
    if found and in_training and network.apply_in_training:
        return _cut_in_training(network, example, least_batch, changing)
    return found


def _cut(
    network: Network, traces: Traces, example: jax.ShapeDtypeStruct, changing: frozenset[str]
) -> Cut | None:
    usual, exact = (_halves(network, traces[precision], changing) for precision in (None, "highest"))
    if not (usual and exact and usual.size == exact.size):
        return None
    backs = {None: _back(network, usual), "highest": _back(network, exact)}
    same = {"init": network.init, "trainable": network.trainable, "kernels": network.kernels}
    head = traced_network(backs, network.template, identity=backs["highest"], **same)
    return _with_front(network, exact, head, example)


def _cut_in_training(
    network: Network, example: jax.ShapeDtypeStruct, least_batch: int, changing: frozenset[str]
) -> Cut | None:
    """With no statistics to learn, training mode too can take each example alone."""
    if network.statistics:
        return None

    def alone(weights: Weights, x: jax.Array, key: jax.Array) -> jax.Array:
        assert network.apply_in_training
        return network.apply_in_training(weights, jnp.broadcast_to(x, (least_batch, *x.shape)), key)[0][0]

    key = jax.random.key(0, impl="threefry2x32")
    if not (parts := _halves(network, Traced(alone, network.template, example, key), changing, has_key=True)):
        return None
    back = _back(network, parts, key)

    def in_training(weights: Weights, x: jax.Array, key: jax.Array, dropout: float) -> tuple[Any, Weights]:
        return jax.vmap(back, (None, 0, 0))(dict(weights), x, jax.random.split(key, len(x))), {}

    head = Network(
        back,
        network.init,
        lambda weights, x: in_training(dict(weights), x, key, 0)[0],
        network.trainable,
        network.template,
        apply_in_training=in_training,
        trace=back,
    )
    return _with_front(network, parts, head, example, key)


def _halves(
    network: Network, trace: Traced, changing: frozenset[str], has_key: bool = False
) -> Halves | None:
    """A trace's leaves are the weights in the order of their names, then the example, then any key."""
    names = sorted(network.template)
    places = [place for place, name in enumerate(names) if name in changing]
    return halves(trace.closed, len(names), places + [len(names) + 1] * has_key)


def _back(network: Network, parts: Halves, *key: jax.Array) -> Traced:
    def back(weights: Weights, vector: jax.Array, *key: jax.Array) -> jax.Array:
        return parts.back(vector, *jax.tree.leaves(weights), *key)[0]

    return Traced(back, network.template, jax.ShapeDtypeStruct((parts.size,), jnp.float32), *key)


def _with_front(
    network: Network, parts: Halves, head: Network, example: jax.ShapeDtypeStruct, *key: jax.Array
) -> Cut:
    template, names = network.template, sorted(network.template)
    trace = Traced(lambda weights, x: parts.front(*jax.tree.leaves(weights), x, *key), template, example)
    traces = {None: trace, "highest": trace}
    front = traced_network(traces, template, identity=trace, init=network.init, trainable=())
    read = tuple(names[place] for place in parts.read)

    return Cut(front, read, head, parts.size)
