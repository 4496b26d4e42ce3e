"""Reads a user's network as a classifier, where it has more or fewer outputs than there are classes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import Cut, Network


def classifier(network: Network, names: Sequence[str], keeps_all: bool) -> tuple[Network, tuple[str, ...]]:
    """Returns the network with one logit for each class, and the names of those classes.

    Where labels are the numbers of outputs, every output is a class, whether or not it occurs: to pick
    outputs by the labels would let the prior see them. Only a stored run may say that it did not keep all.
    """
    assert network.trace
    shape = network.trace.output.shape
    is_numbered = len(shape) == 1 and all(name.isdecimal() and int(name) < shape[0] for name in names)
    if shape in ((), (1,)) and len(names) == 2:
        return _with_columns(network, None), tuple(names)
    if is_numbered and keeps_all:
        return network, tuple(map(str, range(shape[0])))
    if is_numbered:
        return _with_columns(network, tuple(map(int, names))), tuple(names)
    raise InputError(
        f"For one example the model returns shape {(1, *shape)}, but the labels have {len(names)} classes. "
        f"Make it return (1, {len(names)}) logits, or declare a class for each output."
    )


def _with_columns(network: Network, columns: tuple[int, ...] | None) -> Network:
    """Picks these outputs. With None, the one output becomes the second of two logits, against 0."""

    def logits(output: jax.Array) -> jax.Array:
        return output[:, jnp.array(columns)] if columns else jnp.pad(output.reshape(-1, 1), [(0, 0), (1, 0)])

    def in_training(*arguments: Any) -> tuple[jax.Array, Weights]:
        assert network.apply_in_training
        outputs, statistics = network.apply_in_training(*arguments)
        return logits(outputs), statistics

    def apply_to_one(*arguments: Any) -> jax.Array:
        assert network.apply_to_one
        return logits(network.apply_to_one(*arguments)[None])[0]

    def cut(changing: frozenset[str], in_training: bool) -> Cut | None:
        found = network.cut and network.cut(changing, in_training)
        return found._replace(head=_with_columns(found.head, columns)) if found else None

    return dataclasses.replace(
        network,
        cut=cut,
        apply_to_one=apply_to_one,
        identity=(network.identity, columns),
        apply=lambda weights, x: logits(network.apply(weights, x)),
        apply_in_training=network.apply_in_training and in_training,
    )
