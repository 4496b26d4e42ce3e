"""Hashes what a user's function reads besides its argument: variables, weights, files and other code."""

import collections
import contextlib
import dis
import enum
import functools
import hashlib
import inspect
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from pacbayes_jax.models._encoders.files import file_hash

CODE = "the code of "  # How the name of a function's own hash starts.

_PYTHON = "Python {}.{}".format(*sys.version_info)  # Bytecode can be compared within one version only.
_LIBRARY = re.compile(rf"^<frozen|^{re.escape(sysconfig.get_path('stdlib'))}|(site|dist)-packages")
_DEVICE = re.compile(r"(cpu|cuda|gpu|mps|tpu)(:\d+)?")
_CALLED_BY_LIBRARIES = ("__call__", "__getitem__", "__contains__", "forward", "setup")


def state_of(function: Any) -> dict[str, str]:
    """Returns a hash for each variable's name, which is the same in any process and on any machine."""
    return _Walk(function).hashes()


class _Walk:
    """An attribute is followed once the user's code names it, so an object's other fields may change."""

    def __init__(self, function: Any) -> None:
        self._root = function
        self._digests: dict[str, Any] = collections.defaultdict(hashlib.sha256)
        self._pending = collections.deque([("the encoder", function)])
        self._named, self._unnamed = set(_CALLED_BY_LIBRARIES), collections.defaultdict[str, list[Any]](list)

    def hashes(self) -> dict[str, str]:
        visited = {}  # It keeps each value alive, so that no id is used twice.
        while self._pending:
            name, value = self._pending.popleft()
            if (name, id(value)) not in visited:
                if not isinstance(value, str | int | float | None):
                    visited[name, id(value)] = value
                with contextlib.suppress(Exception):  # What cannot be read is left to the sample of examples.
                    self._visit(name, value)
        return {name: digest.hexdigest()[:16] for name, digest in sorted(self._digests.items())}

    def _add(self, name: str, content: Any) -> None:
        self._digests[name].update(f"{content!r},".encode(errors="replace"))

    def _visit(self, name: str, value: Any) -> None:
        if isinstance(value, str | PurePath):
            self._add_file(name, text := str(value))
            if not (
                _DEVICE.fullmatch(text) or (len(text) > 1 and os.path.isabs(text) and os.path.exists(text))
            ):
                self._add(name, text)
        elif isinstance(value, np.ndarray | np.generic | jax.Array):
            array = np.asarray(value)
            self._add(name, (array.shape, array.dtype.name))
            if array.dtype.hasobject:
                self._pending.append((name, array.tolist()))
            else:
                self._digests[name].update(array.ravel().view(np.uint8))
        elif isinstance(value, int | float | complex | bytes | bytearray | range | slice | enum.Enum | None):
            self._add(name, value)
        elif isinstance(value, Mapping | list | tuple | Set | collections.deque) and value is not os.environ:
            self._add_items(name, sorted(value, key=repr) if isinstance(value, Set) else value)
        elif isinstance(value, FunctionType) and (value is self._root or _is_users(value)):
            self._add_function(name, value)
        elif not isinstance(value, ModuleType) or _is_users(value):
            self._add(name, value.__name__ if inspect.isroutine(value) else "an object")
            self._add_attributes(value)
            self._pending.extend((name, each) for each in _contents(value))

    def _add_items(self, name: str, items: Any) -> None:
        try:
            self._add(name, json.dumps(items))  # It is far quicker, for a long list of words.
        except (TypeError, ValueError):
            self._add(name, len(items))
            parts = [list(items), list(items.values())] if isinstance(items, Mapping) else items
            self._pending.extend((name, each) for each in parts)

    def _add_file(self, name: str, text: str) -> None:
        if os.path.isfile(text):
            self._add(f"the file {name}", file_hash(Path(text).absolute()))

    def _add_attributes(self, value: Any) -> None:
        kinds = (value if isinstance(value, type) else type(value)).__mro__
        for holder in (value, *filter(_is_users, kinds)):
            for name, each in getattr(holder, "__dict__", {}).items():
                is_slot = inspect.ismemberdescriptor(each)
                self._unnamed[name].append(getattr(value, name, None) if is_slot else each)
                if name in self._named:
                    self._follow(name)

    def _follow(self, attribute: str) -> None:
        self._named.add(attribute)
        self._pending.extend((attribute, each) for each in self._unnamed.pop(attribute, ()))

    def _add_function(self, name: str, function: FunctionType) -> None:
        self._add(name, "a function")
        # Under the variable's name, so that one function in another's place is a change.
        title = f"{CODE}{name}, in {_PYTHON}"
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        self._pending.extend(
            (each.name, each.default) for each in parameters if each.default is not each.empty
        )
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has no value yet.
                self._pending.append((variable, cell.cell_contents))
        for step in _instructions(function.__code__):
            argument = None if isinstance(step.argval, CodeType) else step.argval
            self._add(
                title, (step.opname, sorted(map(repr, argument)) if isinstance(argument, Set) else argument)
            )
            if step.opname == "LOAD_GLOBAL" and argument in function.__globals__:
                self._pending.append((step.argval, function.__globals__[step.argval]))
            elif step.opname == "IMPORT_NAME" and argument in sys.modules:
                self._pending.append((step.argval, sys.modules[step.argval]))
            elif isinstance(argument, str) and step.opcode in (*dis.hasname, *dis.hasconst):
                self._follow(argument)
                if step.opcode in dis.hasconst:
                    self._add_file(argument, argument)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield step
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)


def _contents(value: Any) -> list[Any]:
    """Returns what a wrapper wraps or a model has learnt. A library's other fields vary between machines."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, re.Pattern):
        return [[value.pattern, value.flags]]
    if "torch" in libraries and hasattr(value, "state_dict"):
        return list(value.state_dict().values())
    if "torch" in libraries and hasattr(value, "detach"):
        return [value.detach().cpu().float().numpy()]
    if "ml_collections" in libraries:
        return [value.to_dict()]
    if "sklearn" in libraries:
        return [each for name, each in sorted(vars(value).items()) if not name.startswith("_")]
    if "pandas" in libraries:
        return [value.to_numpy(), *(axis.tolist() for axis in getattr(value, "axes", ()))]
    if callable(value) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    return [each for each in jax.tree.leaves(value) if isinstance(each, np.ndarray | jax.Array)]


def _is_users(value: FunctionType | ModuleType | type) -> bool:
    if isinstance(value, FunctionType):
        return not _LIBRARY.search(value.__code__.co_filename)
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    path = getattr(module, "__file__", None)
    return not _LIBRARY.search(path) if path else module is None or module.__name__ == "__main__"
