"""Settings as frozen dataclasses, in which each field knows its valid values."""

import dataclasses
import math
from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.user_code import is_reference


class Rule(NamedTuple):
    """The default's type is the setting's type. One that `takes_code` may also be a user's own object."""

    default: Any
    expected: str | Callable[[], str]
    accepts: Callable[[Any], bool] = lambda value: True
    convert: Callable[[Any], Any] = lambda value: value
    takes_code: bool = False

    def checked(self, name: str, given: Any) -> Any:
        value, kind = self.convert(plain(given)), type(self.default)
        if kind is float and type(value) is int:
            value = float(value)
        if not (type(value) is kind and (value == self.default or self.accepts(value))):
            expected = self.expected() if callable(self.expected) else self.expected
            raise InputError(f"{name} is {value!r}, but must be {expected}.")
        return value


class Section:
    """A dataclass of settings that checks them. Messages name each one after the `prefix`."""

    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for name, rule in rules_of(type(self)).items():
            value = getattr(self, name)
            if isinstance(value, str) or not rule.takes_code:
                object.__setattr__(self, name, rule.checked(self.prefix + name, value))


def rules_of(section: Any) -> dict[str, Rule]:
    return {
        each.name: each.metadata["rule"] for each in dataclasses.fields(section) if "rule" in each.metadata
    }


def plain(value: object) -> Any:
    """Returns Python's own number or text for NumPy's, and a tuple for a list."""
    if isinstance(value, np.generic):
        return value.item()
    return tuple(map(plain, value)) if isinstance(value, list | tuple | range) else value


def setting(default: Any, expected: str | Callable[[], str], *more: Any, **options: Any) -> Any:
    return dataclasses.field(default=default, metadata={"rule": Rule(default, expected, *more, **options)})


def choice(
    default: str,
    choices: Collection[str] | Callable[[], Collection[str]],
    takes_code: bool = False,
    usual: Collection[str] = (),
) -> Any:
    """Choices that are slow to import come from a function, which the default and the `usual` never call."""
    listed = choices if callable(choices) else lambda: choices
    return setting(
        default,
        lambda: f"{'module:function, or ' if takes_code else ''}one of: {', '.join(listed())}",
        lambda value: value in usual or (takes_code and is_reference(value)) or value in listed(),
        takes_code=takes_code,
    )


def whole(default: int, least: int, most: float = 2**31 - 1) -> Any:
    expected = f"a whole number from {least}" + (f" to {most:,}" if most < math.inf else " up")
    return setting(default, expected, lambda value: least <= value <= most)


def number(default: float, least: float, most: float = 1e30) -> Any:
    return setting(default, f"a number from {least:g} to {most:g}", lambda value: least <= value <= most)


def share(default: float) -> Any:
    return setting(default, "at least 0 and below 1", lambda value: 0 <= value < 1)


def probability(default: float) -> Any:
    return setting(default, "above 0 and below 1", lambda value: 0 < value < 1)


def switch(default: bool) -> Any:
    return setting(default, "true or false")


def keywords() -> Any:
    """Declares the hyper-parameters of a user's own code, by any names."""
    return dataclasses.field(default_factory=dict, metadata={"is_open": True})
