"""From a Python caller's labels to class numbers."""

from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _cautions as cautions


def label_array(y: Any, name: str) -> np.ndarray:
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or not len(labels):
        raise InputError(f"{name} must hold one label for each example, but has shape {labels.shape}.")
    return labels


def classes_of(labels: np.ndarray, declared: Any) -> tuple[np.ndarray, list[str]]:
    """Returns the classes, and what the bound must assume if they had to be read from the labels."""
    if declared is not None:
        classes = np.asarray(list(declared) if hasattr(declared, "__iter__") else [])
        if isinstance(declared, str | set) or classes.ndim != 1 or not 1 < len({*classes}) == len(classes):
            raise InputError(f"classes is {declared!r}, but must be a list of two or more different labels.")
        return classes, []
    found = set(labels.tolist())
    for pair in ([0, 1], [-1, 1]):
        if found <= set(pair):
            return np.array(pair, labels.dtype), []
    if len(found) < 2 or any(each is None or (isinstance(each, float) and each % 1 != 0) for each in found):
        problem = "has only one class" if len(found) < 2 else "holds fractions or missing values"
        raise InputError(f"y {problem}. Give each example its class, and list them all as classes.")
    classes = np.array(sorted(found, key=lambda each: (isinstance(each, str), each)), labels.dtype)
    return classes, [cautions.classes_assumption(list(map(str, classes)))]


def class_numbers(labels: np.ndarray, classes: np.ndarray, name: str) -> np.ndarray:
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    if list(numbers) in ([0, 1], [-1, 1]) and name == "y_test":  # It may spell two classes either way.
        numbers = {-1: 0, 0: 0, 1: 1}
    if unknown := [label for label in labels.tolist() if label not in numbers]:
        raise InputError(f"{name} holds {unknown[0]!r}, which is none of the classes. List them as classes.")
    return np.array([numbers[label] for label in labels.tolist()], np.int32)
