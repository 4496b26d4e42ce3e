"""A user's function or class, which a setting holds itself or names as `module:name`."""

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from pacbayes_jax._base.errors import blaming_user
from pacbayes_jax._base.signatures import parameters_of

FROM_PYTHON = "python:"  # It starts the name of an object that a Python caller gave. Nothing imports by it.


def is_reference(text: str) -> bool:
    module, _, name = text.partition(":")
    return text.startswith(FROM_PYTHON) or all(part.isidentifier() for part in (*module.split("."), name))


def is_named_code(value: Any) -> bool:
    return isinstance(value, str) and is_reference(value) and not value.startswith(FROM_PYTHON)


def is_users(value: Any) -> bool:
    """Says whether a setting stands for a user's code, and not for something that is shipped."""
    return not isinstance(value, str) or is_reference(value)


def name_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    name = getattr(value, "__name__", type(value).__name__)
    return FROM_PYTHON + (name if name.isidentifier() else "anonymous")


def load(value: Any) -> Any:
    """Imports what a name stands for. Its module may be a file in the current folder, as for `python -m`."""
    if not isinstance(value, str):
        return value
    module, _, name = value.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    cure = "The module must be in the current folder, beside the config file, or on PYTHONPATH."
    with blaming_user(f"Cannot load {value}", cure):
        return getattr(importlib.import_module(module), name)


def wanted(function: Any, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of the offered arguments that the function has a parameter for."""
    return {each.name: offered[each.name] for each in parameters_of(function) if each.name in offered}


def called(name: str, function: Any, arguments: Mapping[str, Any]) -> Any:
    with blaming_user(f"{name} failed", "Correct it."):
        return function(**arguments)
