"""One config field: its default, its valid values, and the roles that it plays."""

import enum
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from pacbayes_jax._experiment.config.user_code import is_reference


class Role(enum.Flag):
    """A field with no role is part of the prior, so a search pays for a new field until it is told not to."""

    NONE = 0
    OPERATIONAL = enum.auto()  # It cannot change a result, so it is no part of a run's identity.
    POSTERIOR = enum.auto()  # It leaves the prior and the bound examples as they are.
    TASK = enum.auto()  # Runs compete only if it is equal: it sets the problem, or the confidence.
    REPLICATE = enum.auto()  # Runs that differ only here are repeats of one setting.
    TRACED = enum.auto()  # The compiled step takes it as an array, or never reads it.
    CENTRE = enum.auto()  # It matters only where the prior's centre is learnt.
    SPREAD = enum.auto()  # It shapes the prior around its centre.
    SCREEN = enum.auto()  # Runs that differ only here bound the same thing, so one can screen for another.
    CODE = enum.auto()  # It may name a user's code.
    SUPPLIED = enum.auto()  # Whoever opens a finished folder may set it.
    LEVEL = enum.auto()  # It is a chance of failure, and all of those must sum to under 1.
    UNSWEPT = enum.auto()  # It must be the same in all the runs of a sweep.


class Field(NamedTuple):
    """The default's type is the field's type. Choices are functions, so that no check imports ahead."""

    default: Any
    expected: str | Callable[[], str]
    accepts: Callable[[Any], bool] = lambda value: True
    roles: Role = Role.NONE
    space: str = ""  # The one kind of bound that reads it, if not all do.

    def playing(self, roles: Role) -> "Field":
        return self._replace(roles=self.roles | roles)


def choice(default: str, choices: Callable[[], Collection[str]]) -> Field:
    return Field(default, lambda: f"one of: {', '.join(choices())}", lambda value: value in choices())


def choice_or_code(default: str, choices: Callable[[], Collection[str]]) -> Field:
    def expected() -> str:
        return f"module:function, or one of: {', '.join(choices())}"

    return Field(default, expected, lambda value: is_reference(value) or value in choices(), Role.CODE)


def whole(default: int, least: int, most: float = 2**31 - 1) -> Field:
    expected = f"a whole number from {least}" + (f" to {most:,}" if most < math.inf else " up")
    return Field(default, expected, lambda value: least <= value <= most)


def number(default: float, least: float, most: float = 1e30) -> Field:
    return Field(default, f"a number from {least:g} to {most:g}", lambda value: least <= value <= most)


def share(default: float) -> Field:
    return Field(default, "at least 0 and below 1", lambda value: 0 <= value < 1)


def probability(default: float) -> Field:
    return Field(default, "above 0 and below 1", lambda value: 0 < value < 1)


def switch(default: bool) -> Field:
    return Field(default, "true or false")
