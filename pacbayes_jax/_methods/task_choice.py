"""The task that a run's settings name, and the error of a constant answer to it."""

import dataclasses

import numpy as np

from pacbayes_jax._base import user_code
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.settings import Data
from pacbayes_jax._methods.task import Classification, Task
from pacbayes_jax.bounds._groups import example_weights
from pacbayes_jax.certificates._losses import Loss
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._splits import Splits


def baseline_of(task: Task, splits: Splits) -> float | None:
    """Returns the error, on all the training examples, of the commonest class or of the median."""
    y, groups = np.concatenate([splits.prior.y, splits.bound_set.y]), splits.groups
    weights = example_weights(y, groups and np.concatenate([groups.prior + len(y), groups.bound_set]), False)
    if task._measure.has_classes:
        totals = np.bincount(y, weights)
        return float(1 - totals.max() / totals.sum())
    if task._measure.kind == "regression":
        return task.scale * float(np.average(task.losses(np.full_like(y, np.median(y)), y), weights=weights))
    return None


def task_for(data: Data, inputs: InputFormat) -> Task:
    """Returns the task as it applies to the targets that the splits hold."""
    if data.task == "classification":
        return Classification()
    if inputs.target_scaling:
        from pacbayes_jax._methods.regression import Regression

        return Regression.clipped_at(data.max_error, inputs.target_scaling.spread)
    if not isinstance(task := user_code.load(data.task), Task):
        raise InputError(
            f"The task is a {type(task).__name__}, but must be classification, regression or a "
            "pacbayes_jax.Task."
        )
    if not (packing := inputs.target_packing):
        return task
    from pacbayes_jax.data._packing import unpacked

    def on_rows(loss: Loss) -> Loss:
        return lambda outputs, rows: loss(outputs, unpacked(packing, rows))

    return dataclasses.replace(task, loss=on_rows(task.loss), surrogate=on_rows(task.surrogate or task.loss))
