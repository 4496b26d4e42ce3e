"""Reads what a given predictor returns: as labels, as scores or as a regression's numbers."""

from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.given.calling import Model
from pacbayes_jax._methods.given.settings import GivenSettings
from pacbayes_jax._methods.rates.evidence import Described
from pacbayes_jax._methods.rates.measuring import positive_class
from pacbayes_jax._methods.rates.rule import NO_CLASS
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._class_names import class_number
from pacbayes_jax.data._texts import as_text, listed, numbered

_SUM_ROUNDING = 1e-2  # Probabilities in 16 bits add up to 1 no better than this.


def described(model: Model, outputs: np.ndarray, classes: tuple[str, ...], are_declared: bool) -> Described:
    """Settles what the outputs mean, once, so that new examples' outputs are read in the same way."""
    found = Described(model.name, model.hash, runs_alone=model.runs_alone, classes=model.classes)
    if outputs.ndim == 1 or not classes:
        return found
    scores = _numbers(outputs, "score")
    numbers = tuple(map(str, range(scores.shape[1])))
    are_numbered = all(class_number(name, numbers) is not None for name in classes)
    is_in_order = len(numbers) == len(classes) and (are_declared or not are_numbered)
    columns = model.classes or (classes if is_in_order else numbers if are_numbered else ())
    if scores.ndim != 2 or len(columns) != scores.shape[1]:
        raise InputError(
            f"The predictor gives scores of shape {scores.shape[1:]} for each example, but the classes are "
            f"{listed(columns or classes)}. Give classes, with one for each score and in their order."
        )
    are_probabilities = scores.min() >= 0 and np.abs(scores.sum(axis=1) - 1).max() <= _SUM_ROUNDING
    return found._replace(gives_logits=not are_probabilities, classes=columns)


def with_predictors_classes(classes: tuple[str, ...], predictor: Described) -> tuple[str, ...]:
    """Adds those classes of the predictor that no example has."""
    others = tuple(name for name in predictor.classes if class_number(name, classes) is None)
    if others and others == predictor.classes:
        raise _other_classes(others, classes)
    return classes + others


def read_outputs(
    outputs: np.ndarray, predictor: Described, classes: tuple[str, ...], settings: GivenSettings
) -> np.ndarray:
    """Returns a regression's numbers, class numbers, or scores in the order of `classes`."""
    if not classes:
        if outputs.ndim > 1:
            raise InputError(f"A regression needs one number for each example, not {outputs.shape[1:]}.")
        return _numbers(outputs, "prediction")
    if outputs.ndim > 1:
        scores = np.full((len(outputs), len(classes)), -np.inf if predictor.gives_logits else 0.0)
        columns = np.array([class_number(name, classes) for name in predictor.classes])
        scores[:, columns] = _numbers(outputs, "score")
        return scores
    if not settings.needs_scores:
        return _class_numbers(outputs, classes)
    scores = _numbers(outputs, "score")
    if len(outside := np.flatnonzero((scores < 0) | (scores > 1))):
        raise InputError(
            f"The score of example {outside[0]:,}, counting from 0, is {scores[outside[0]]:g}, which is "
            f"outside the range from 0 to 1 ({len(outside):,} in all). Give probabilities, or map the scores "
            "into that range by a fixed function, such as a sigmoid."
        )
    if len(classes) != 2:
        raise InputError(f"One score serves two classes, but there are {len(classes):,}: {listed(classes)}.")
    is_second = positive_class(settings.rates, classes, is_needed=True)
    return np.column_stack((1 - scores, scores) if is_second else (scores, 1 - scores))


def unknown_labels_notes(outputs: np.ndarray, answers: np.ndarray, classes: tuple[str, ...]) -> list[str]:
    if not classes or answers.ndim > 1 or not len(unknown := outputs[answers == NO_CLASS]):
        return []
    names = sorted(numbered(as_text(unknown))[0])
    if len(unknown) == len(answers):
        raise _other_classes(tuple(names), classes)
    return [f"{len(unknown):,} predictions are no example's class, and count as wrong: {listed(names, 5)}."]


def _class_numbers(outputs: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    texts = as_text(outputs)
    _refuse_missing(numerals.is_missing(texts), "prediction")
    if outputs.dtype.kind == "f":  # Scores have too many values to look each one up.
        _refuse_fractions(outputs[~np.isin(outputs, numerals.values(as_text(np.array(classes)), "."))])
    values, codes = numbered(texts)
    numbers = np.array([NO_CLASS if (own := class_number(each, classes)) is None else own for each in values])
    _refuse_fractions(numerals.values_by_either_mark(as_text(np.array(values)[numbers == NO_CLASS])))
    return numbers.astype(np.int32)[codes]


def _refuse_fractions(unknown: np.ndarray) -> None:
    if len(fractions := unknown[unknown % 1 > 0]):
        raise InputError(
            f"The predictions hold numbers such as {fractions[0]:g}, which are no class. If they are scores, "
            "give a threshold, or a requirement as at_least. For quantities, set the task to regression."
        )


def _numbers(outputs: np.ndarray, what: str) -> np.ndarray:
    try:
        numbers = outputs.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The predictor gives {outputs.flat[0]!s:.40}, where a {what} must be a number. For a threshold, "
            "it needs predict_proba, or must return the positive class's probability."
        ) from error
    _refuse_missing(~np.isfinite(numbers).reshape(len(numbers), -1).all(axis=1), what)
    return numbers


def _refuse_missing(is_missing: Any, what: str) -> None:
    if is_missing.any():
        raise InputError(
            f"The {what} of example {is_missing.argmax():,}, counting from 0, is missing, NaN or infinite "
            f"({is_missing.sum():,} in all). The predictor must answer every example, and none may be "
            "removed."
        )


def _other_classes(predicted: tuple[str, ...], classes: tuple[str, ...]) -> InputError:
    return InputError(
        f"The predictor's classes are {listed(predicted, 5)}, but the labels are {listed(classes, 5)}. Spell "
        "both in the same way."
    )
