"""Describes the objects of a Python sweep by the values that tell them apart, as in Lora(rank=4)."""

import dataclasses
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from pacbayes_jax._base.user_code import name_of
from pacbayes_jax._runs.config.identity import grouped

_DEEPEST = 4
_MOST_VALUES = 4


def labels_of(objects: Mapping[str, Any]) -> dict[str, str]:
    """Maps names to labels, where several objects would have one name and their values tell them apart."""
    labels = {}
    for names in grouped(objects, lambda name: name_of(objects[name])):
        values = [dict(_values(objects[name], "", _DEEPEST)) for name in names]
        paths: list[str] = []
        for path in dict.fromkeys(path for each in values for path in each):
            if _distinct(values, [*paths, path]) > _distinct(values, paths):
                paths.append(path)
        if len(names) > 1 and _distinct(values, paths[:_MOST_VALUES]) == len(names):
            for name, own in zip(names, values, strict=True):
                shown = ", ".join(f"{path}={own[path]}" for path in paths if path in own)
                labels[name] = f"{_stem(objects[name])}({shown})"
    return labels


def _stem(value: Any) -> str:
    return name_of(value.func if isinstance(value, functools.partial) else value)


def _distinct(values: list[dict[str, str]], paths: list[str]) -> int:
    return len({tuple(each.get(path) for path in paths) for each in values})


def _values(value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
    """Yields the numbers and short texts in an object's fields, keywords or closure, outermost first."""
    if _is_plain(value):
        yield path, repr(value)
        return
    parts = (
        {name: each for name, each in _parts(value).items() if not str(name).startswith("_")} if depth else {}
    )
    for name, part in sorted(parts.items(), key=lambda pair: not _is_plain(pair[1])):
        yield from _values(part, f"{path}.{name}".lstrip("."), depth - 1)
    if inspect.isroutine(value) or inspect.isclass(value):
        yield path or "function", getattr(value, "__name__", "")


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return len(value) <= 8 and all(map(_is_plain, value))
    return value is None or isinstance(value, int | float) or (isinstance(value, str) and len(value) <= 40)


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, functools.partial):
        return {**value.keywords, **dict(enumerate(value.args)), "function": value.func}
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        return {**defaults, **inspect.getclosurevars(value).nonlocals}
    if isinstance(value, tuple | list):
        return dict(enumerate(value[:100]))
    if inspect.isclass(value) or inspect.ismodule(value):
        return {}
    if dataclasses.is_dataclass(value):
        names = [each.name for each in dataclasses.fields(value) if each.name != "parent"]
        return {name: getattr(value, name, None) for name in names}
    return getattr(value, "__dict__", {})
