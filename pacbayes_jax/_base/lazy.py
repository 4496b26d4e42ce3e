"""Lets a package offer names without importing their modules until they are used."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def imported_on_use(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Returns the package's `__getattr__` and `__dir__`. `homes` maps each name to its module."""

    def attribute(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(homes[name], package)
        return module if homes[name] == f".{name}" else getattr(module, name)

    return attribute, lambda: sorted(homes)
