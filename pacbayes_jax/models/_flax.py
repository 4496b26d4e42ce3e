"""Finds a way to run any Flax module. The module itself is never changed."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import linen

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.models._initialisers import Drawing
from pacbayes_jax.models._modules import Functions


class ModelMismatch(InputError):
    """The module fails on examples of this shape."""


def functions_of(
    model: Any,
    example: Any,
    pretrained: bool,
    drawing: Drawing,
    numbers_generators: bool = False,
    unpack: Callable[[Any], Any] = lambda x: x,
) -> Functions:
    """Finds a way to run the module on batches of such examples. Initialisers only ever see zeros.

    `unpack` turns a batch into what the module takes, such as a dictionary of arrays.
    """
    failures: list[Exception] = []
    is_linen = isinstance(model, linen.Module)
    for size, is_forced in ((1, False), (2, False), (1, True), (2, True))[: 4 if is_linen else 2]:
        try:
            if is_linen:
                from pacbayes_jax.models._linen import from_linen

                zeros = unpack(np.zeros((size, *example.shape), example.dtype))
                functions = from_linen(model, zeros, pretrained, is_forced)
            else:
                from pacbayes_jax.models._nnx import from_nnx

                functions = from_nnx(model, pretrained, drawing.reads_layers, numbers_generators)
            functions = _unpacking(functions, unpack)
            # A module that squeezes its output loses a batch axis of 1. A batch of 2 must be no coincidence.
            for batch in {size, 2 * size - 1}:
                _check_output(functions, jax.ShapeDtypeStruct((batch, *example.shape), example.dtype))
            return functions._replace(init=drawing.in_force()(functions.init), least_batch=size)
        except InputError:
            raise
        except Exception as error:  # It is the user's code, and may raise anything.
            failures.append(error)
    raise ModelMismatch(
        f"Cannot run the model on examples of shape {example.shape} and type {example.dtype}: "
        f"{type(failures[0]).__name__}: {failures[0]}\nIt must map a batch, along the first axis, to one "
        "array of logits. A module with BatchNorm or dropout needs an argument or a field named train."
    ) from failures[0]


def _unpacking(functions: Functions, unpack: Callable[[Any], Any]) -> Functions:
    return functions._replace(
        infer=lambda arrays, x, *more, **options: functions.infer(arrays, unpack(x), *more, **options),
        train=lambda arrays, x, key: functions.train(arrays, unpack(x), key),
    )


def _check_output(functions: Functions, batch: jax.ShapeDtypeStruct) -> None:
    output = jax.eval_shape(lambda x: functions.infer(functions.init(jax.random.key(0)), x), batch)
    if not isinstance(output, jax.ShapeDtypeStruct):
        raise InputError(
            f"The model returns a {type(output).__name__}. Make it return the logits alone, as one array."
        )
    if output.shape[:1] != batch.shape[:1]:
        raise ValueError(f"for a batch of {batch.shape[0]} it returns shape {output.shape}")
