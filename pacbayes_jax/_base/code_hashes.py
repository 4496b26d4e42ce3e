"""Hashes of a user's source code, which show when it has been edited."""

import functools
import hashlib
import inspect
import re
import sys
import sysconfig
import textwrap
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from pacbayes_jax._base.user_code import load

_LIBRARY = re.compile(rf"^{re.escape(sysconfig.get_path('stdlib'))}|(site|dist)-packages")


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


def source_hash(function: Any) -> str | None:
    """Hashes the function's own text, or its class's. One that was typed at a prompt has none."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    try:
        source = inspect.getsource(function if inspect.isroutine(function) else type(function))
    except (OSError, TypeError):
        return None
    return f"sha256:{hashlib.sha256(textwrap.dedent(source).encode()).hexdigest()}"


def _is_users(module: ModuleType | None) -> bool:
    path, name = getattr(module, "__file__", None), getattr(module, "__name__", "")
    return bool(path) and not _LIBRARY.search(str(path)) and not name.startswith(("pacbayes_jax", "__main__"))
