"""A function or class that a config names as `module:name`."""

import hashlib
import importlib
import os
import sys
from pathlib import Path
from typing import Any

from pacbayes_jax._errors import InputError


def is_reference(text: str) -> bool:
    module, _, name = text.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), name))


def load(reference: str) -> Any:
    """The module may also be a file in the current folder, as it may for `python -m`."""
    module, _, name = reference.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(
            f"Cannot load {reference}: {type(error).__name__}: {error}. "
            "The module must be in the current folder or on PYTHONPATH."
        ) from error


def file_hash(reference: str) -> str:
    load(reference)
    path = sys.modules[reference.partition(":")[0]].__file__
    return hashlib.sha256(Path(path).read_bytes() if path else b"").hexdigest()
