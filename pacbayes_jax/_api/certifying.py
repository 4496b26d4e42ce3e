"""Certifies a predictor that the user already has."""

import functools
import os
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

import numpy as np

from pacbayes_jax._api.certified import Certified
from pacbayes_jax._api.frames import without_group_column
from pacbayes_jax._api.results import Origin, config_of
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._methods import interface
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.given.adapters import model_of
from pacbayes_jax._methods.given.calling import fixed_outputs, probes_of
from pacbayes_jax._methods.given.examples import Scored, scored
from pacbayes_jax._methods.given.in_memory import examples_in_memory
from pacbayes_jax._methods.given.method import GivenPredictor
from pacbayes_jax._methods.given.settings import GivenSettings, Location
from pacbayes_jax._methods.rates.settings import Rates
from pacbayes_jax._methods.settings import Data, Levels, Settings
from pacbayes_jax._methods.source import Source


def certify(
    predictor: Any,
    x: Any,
    y: Any,
    groups: Any = None,
    by: Any = None,
    confidence: float = 0.95,
    positive: Any = None,
    at_least: Mapping[str, float] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    *,
    threshold: float | None = None,
    task: str = "classification",
    max_error: float | None = None,
    classes: Sequence[Any] | None = None,
    independent: bool = False,
    num_predictors: int = 1,
) -> Certified:
    """Proves limits on the error and other rates of a predictor, from examples that it has never seen.

    Args:
        predictor: A function of a batch, an object with `predict` or `predict_proba`, a PyTorch module, or an
            ONNX file's path. It gives each example a label, a score for each class, or a regression's number.
            For a threshold, it may give the probability of `positive` alone.
        x: The examples, as the predictor takes them. They must have had no part in its training or tuning.
        y: One label for each example, of any type, or a regression's numbers.
        groups: Which rows belong together, such as one patient's: one value for each example, or the name of
            a DataFrame's column, which is then no input. Each rate is then for a random row of a new group.
        by: Subgroups that get rates of their own: one value for each example, or the name of a column of `x`.
        confidence: The probability with which all the limits hold together.
        positive: The class that sensitivity and precision are about. Of two classes, it is otherwise the one
            named 1, true, yes or positive or, without a threshold, the rarer.
        at_least: One required rate, such as `{"sensitivity": 0.9}`, for which the operating point is chosen.
            "sensitivity", "specificity", "precision" and "npv" set a threshold on the score. "accuracy"
            abstains on unsure examples. "coverage" gives a regression an interval.
        workdir: A local folder for the result and its page. It keeps the labels and outputs, but no inputs.
        threshold: The least score that counts as positive, if you fixed that without these examples.
        task: "classification" or "regression".
        max_error: For a regression, the absolute error at which the loss is clipped, in the target's units.
        classes: The list of classes, in the order of the predictor's scores. Without it they are the
            predictor's own, or else the sorted labels.
        independent: Your word that the examples are independent draws, though they look dependent.
        num_predictors: The number of predictors or requirements, fixed in advance, that you compare on these
            examples. The limits then hold for whichever you pick.

    Returns:
        The predictor with its `.bound`, `.limits`, `.threshold` and `.predict(x)`.

    Raises:
        ValueError: The input is bad, or the examples are too few for the requirement. The message says how.
    """
    x, groups, column = without_group_column(x, groups)
    rates = Rates(
        "" if positive is None else positive,
        cast(str, at_least or ""),
        0.0 if threshold is None else threshold,
    )
    if threshold == 0:
        raise InputError("threshold is 0, which makes every example positive. Give one above 0.")
    model = model_of(predictor, GivenSettings(rates=rates).needs_scores)
    file = str(Path(predictor).expanduser().resolve()) if model.hash else ""
    data = Data(
        name="arrays",
        task=task,
        max_error=max_error or 0.0,
        group="" if groups is None else column,
        by="" if by is None else by if isinstance(by, str) else str(getattr(by, "name", None) or "subgroup"),
        classes=() if classes is None else tuple(np.asarray(list(classes)).tolist()),
        independent=independent,
    )
    method = GivenPredictor(Location(model.name, file), rates)
    settings = Settings(method, certificate=levels_for(confidence, num_predictors), data=data)
    examples, inputs = examples_in_memory(x, y, groups, by, data), model.prepared(x)
    model, outputs = fixed_outputs(model, inputs)
    examples = scored(examples, model, outputs, settings)
    record, arrays = certified(settings, examples, workdir)
    origin = Origin(functools.partial(config_of, settings), lambda: arrays, None, labels=_spelt(y, examples))
    probes = probes_of(inputs)
    return Certified(record, origin, method, lambda: model, (probes, model.outputs(probes)))


def levels_for(confidence: float, num_predictors: int) -> Levels:
    """There is no Monte Carlo step, so the limits get both parts of the level."""
    if not (isinstance(confidence, float | np.floating) and 0 < confidence < 1):
        raise InputError(f"confidence is {confidence!r}, but must be above 0 and below 1, such as 0.95.")
    if not (isinstance(num_predictors, int | np.integer) and num_predictors > 0):
        raise InputError(f"num_predictors is {num_predictors!r}, but must be a whole number from 1 up.")
    half = float((1 - Decimal(str(confidence))) / 2)
    return Levels(delta=half, delta_mc=half, num_priors=num_predictors)


def certified(
    settings: Settings, examples: Scored, workdir: str | os.PathLike[str] | None
) -> tuple[Record, interface.Arrays]:
    if settings.data.task not in ("classification", "regression"):
        raise InputError('certify takes the task "classification" or "regression".')
    problem = settings.method.prepare(Source(settings, examples))
    problem.announce(logs_reading=False)
    outcome = settings.method.run(problem)
    if shortfall := outcome.evidence.point.shortfall:
        raise InputError(shortfall)
    record, arrays = interface.recorded(problem, outcome)
    if workdir is not None:
        from pacbayes_jax._report.files import read_runs, write_report
        from pacbayes_jax._runs.store.saving import save_once

        path = local_path(workdir, "workdir")
        save_once(path, config_of(settings), record, arrays)
        write_report(path, *read_runs(path))
    return record, arrays


def _spelt(y: Any, examples: Scored) -> np.ndarray | None:
    """Returns the labels as the caller spelt them, if the examples show every class."""
    counts = np.bincount(examples.train.y, minlength=examples.classes) if examples.classes else np.zeros(1)
    if not counts.all():
        return None
    some_row = np.empty(examples.classes, int)
    some_row[examples.train.y] = np.arange(len(examples.train.y))
    return np.asarray(y).ravel()[some_row]
