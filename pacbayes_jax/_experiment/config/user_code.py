"""A function or class that a config names as `module:name`, or that a Python caller hands over."""

import hashlib
import importlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from pacbayes_jax._base.errors import blaming_user
from pacbayes_jax._base.signatures import parameters_of

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Given(str):
    """A config's name for an object from a Python call. Only the name is stored, and it imports nothing."""

    value: Any

    def __new__(cls, name: str, value: Any = None) -> "Given":
        given = super().__new__(cls, name)
        given.value = value
        return given


def is_named_code(text: str) -> bool:
    return is_reference(text) and not text.startswith("python:")


def is_reference(text: str) -> bool:
    module, _, name = text.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), name))


def load(reference: str) -> Any:
    """The module may also be a file in the current folder, as it may for `python -m`."""
    if isinstance(reference, Given):
        return reference.value
    module, _, name = reference.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with blaming_user(
        f"Cannot load {reference}", "The module must be in the current folder or on PYTHONPATH."
    ):
        return getattr(importlib.import_module(module), name)


def wanted(function: Any, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of the offered arguments that the function has a parameter for."""
    return {each.name: offered[each.name] for each in parameters_of(function) if each.name in offered}


def called(reference: str, function: Any, arguments: Mapping[str, Any]) -> Any:
    with blaming_user(f"{reference} failed", "Correct it."):
        return function(**arguments)


def code_hash(references: Iterable[str]) -> str:
    """Hashes the named modules' files, and the files outside libraries that they take names from."""
    sources: dict[str, bytes] = {}

    def visit(module: ModuleType) -> None:
        path = getattr(module, "__file__", None)
        if path and module.__name__ not in sources:
            sources[module.__name__] = Path(path).read_bytes()
            for other in filter(_is_users, map(inspect.getmodule, list(vars(module).values()))):
                assert other
                visit(other)

    for reference in references:
        load(reference)
        visit(sys.modules[reference.partition(":")[0]])
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:12] if sources else ""


def _is_users(module: ModuleType | None) -> bool:
    path = getattr(module, "__file__", None)
    return (
        bool(module and path)
        and not str(path).startswith(_LIBRARIES)
        and not getattr(module, "__name__", "").startswith(("pacbayes_jax", "__main__"))
    )
