"""Which arguments a user's function or class takes."""

import functools
import inspect
from typing import Any


def parameters_of(function: Any) -> list[inspect.Parameter]:
    if isinstance(function, functools.partial) and inspect.isclass(function.func):
        left = parameters_of(function.func)[len(function.args) :]
        return [each for each in left if each.name not in function.keywords]
    try:
        if inspect.isclass(function):  # NNX's metaclass hides the constructor's signature.
            return list(inspect.signature(function.__init__).parameters.values())[1:]
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def required_arguments(function: Any) -> list[str]:
    return [each.name for each in parameters_of(function) if each.default is each.empty]
