"""Imports a library that only one of the package's extras installs."""

import importlib
from typing import Any

from pacbayes_jax._base.errors import InputError


def from_extra(extra: str, feature: str, module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{feature} needs an extra ({error}). In the clone, run: pip install '.[{extra}]'"
        ) from error
