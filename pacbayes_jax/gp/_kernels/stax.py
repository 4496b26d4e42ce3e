"""Loads neural-tangents' `stax` on a JAX that the rest of that package does not support."""

import importlib
import importlib.util
import sys
from types import ModuleType

from pacbayes_jax._base.errors import InputError

INSTALL = "In the clone, run: uv pip install '.[gp]'"


def load_stax() -> ModuleType:
    """Loads the module with which neural-tangents defines kernels. Use it in place of a plain import.

    That package's `__init__` imports TensorFlow and parts of JAX that are gone, so it is never executed.

    Returns:
        The module `neural_tangents.stax`.

    Raises:
        ValueError: The `gp` extra is not installed.
    """
    try:
        if "neural_tangents" not in sys.modules and (spec := importlib.util.find_spec("neural_tangents")):
            sys.modules["neural_tangents"] = importlib.util.module_from_spec(spec)
        return importlib.import_module("neural_tangents.stax")
    except ModuleNotFoundError as error:
        raise InputError(f"Analytic kernels need the gp extra ({error}). {INSTALL}") from error
