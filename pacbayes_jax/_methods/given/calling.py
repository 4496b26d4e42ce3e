"""Calls any predictor on a batch, and makes sure that no example's output depends on the other examples."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError, blaming_user, warn
from pacbayes_jax._methods.rates.evidence import Described
from pacbayes_jax._methods.rates.rechecking import differing

BATCH = 256
_PROBES = 16


class Model(NamedTuple):
    """`classes` name the columns of its scores. `trained_on` is the fingerprint of a run of ours."""

    call: Callable[[Any], Any]
    name: str
    classes: tuple[str, ...] = ()
    hash: str | None = None
    trained_on: str | None = None
    runs_alone: bool = False  # Whether each example gets a call of its own.
    prepared: Callable[[Any], Any] = lambda x: x  # From a whole table to what `call` takes.
    columns: tuple[str, ...] = ()  # Those of a table that it reads, if it knows.
    width: int | None = None  # Otherwise, how many it reads, if it knows that.

    def outputs(self, x: Any) -> np.ndarray:
        if self.runs_alone:
            return np.concatenate([self._called(rows_of(x, row, row + 1)) for row in range(length_of(x))])
        return self._called(x)

    def _called(self, x: Any) -> np.ndarray:
        """Axes of length 1 are dropped, since predictors differ in which of those they keep."""
        with blaming_user(f"The predictor {self.name} failed", "It must be fitted, and take a batch like x."):
            found = self.call(x)
            outputs = np.asarray(found.detach().cpu() if hasattr(found, "detach") else found)
        if length_of(x) == 1:
            return outputs.squeeze()[None]
        return outputs.squeeze(tuple(axis for axis, size in enumerate(outputs.shape) if axis and size == 1))


def fixed_outputs(model: Model, x: Any) -> tuple[Model, np.ndarray]:
    """A predictor whose outputs depend on the batch is a fixed one only for one example at a time."""
    outputs, size = model.outputs(x), length_of(x)
    if outputs.shape[:1] != (size,):
        raise InputError(
            f"The predictor gave outputs of shape {outputs.shape} for {size:,} examples, so their length is "
            "wrong. It must give one prediction, or one row of scores, for each example."
        )
    # A rare answer is what a rule such as "the top 5% of the batch" would change.
    first_other = int((outputs != outputs[0]).reshape(size, -1).any(axis=1).argmax())
    rows, alone = [*range(min(size, _PROBES)), first_other], model._replace(runs_alone=True)

    def one_by_one() -> np.ndarray:
        return np.concatenate([alone.outputs(rows_of(x, row, row + 1)) for row in rows])

    found = one_by_one()
    ignores_its_input = size > 1 and found.shape[1:] == outputs.shape
    if ignores_its_input or not differing(found, outputs[rows]):
        return model, outputs
    if differing(found, one_by_one()):
        raise InputError(
            f"The predictor {model.name} gives other outputs each time, so it is no fixed predictor. Turn "
            "its dropout or its sampling off. Of a trained run, give .network."
        )
    return alone, alone.outputs(x)


def probes_of(x: Any) -> Any:
    return copy.deepcopy(rows_of(x, 0, _PROBES))


def length_of(x: Any) -> int:
    x = next(iter(x.values())) if isinstance(x, Mapping) else x
    try:
        return x.shape[0] if hasattr(x, "shape") else len(x)
    except (TypeError, IndexError) as error:
        raise InputError(f"x is a {type(x).__name__}, but must be a batch of examples.") from error


def rows_of(x: Any, start: int, stop: int) -> Any:
    if isinstance(x, Mapping):
        return {name: rows_of(each, start, stop) for name, each in x.items()}
    return getattr(x, "iloc", x)[start:stop]


def in_batches(call: Callable[[Any], np.ndarray], x: Any, size: int = BATCH) -> np.ndarray:
    return np.concatenate([call(rows_of(x, start, start + size)) for start in range(0, length_of(x), size)])


def as_certified(model: Model, described: Described) -> Model:
    if model.hash != described.hash:
        raise InputError(f"{model.name} is not the predictor that was certified, whose hash is another.")
    if not model.hash:
        warn(f"The folder has no record of {described.name}, so another predictor would go unnoticed here.")
    return model._replace(runs_alone=described.runs_alone)
