"""The record of what has been checked, which stops at the first check that fails."""

import math
from collections.abc import Mapping
from typing import Any

from pacbayes_jax._base.errors import RunError

ROUNDING = 1e-9


class Refuted(RunError):
    """The folder does not support what it states."""


class Audit:
    def __init__(self) -> None:
        self.passed: list[str] = []
        self.unchecked: dict[str, None] = {}

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            raise Refuted(problem)

    def require_equal(self, stated: Any, expected: Any, what: str) -> None:
        """Through dictionaries and lists, and for floats up to rounding."""
        if isinstance(expected, Mapping) and isinstance(stated, Mapping):
            for name, value in expected.items():
                self.require_equal(stated.get(name), value, f"{what}.{name}")
        elif isinstance(expected, list) and isinstance(stated, list) and len(stated) == len(expected):
            for index, value in enumerate(expected):
                self.require_equal(stated[index], value, f"{what}[{index}]")
        else:
            is_close = isinstance(expected, float) and isinstance(stated, int | float)
            self.require(
                math.isclose(stated, expected, rel_tol=ROUNDING, abs_tol=1e-12)
                if is_close
                else stated == expected,
                f"{what} is {stated!r}, but should be {expected!r}.",
            )

    def cannot_check(self, *claims: str) -> None:
        self.unchecked |= dict.fromkeys(claims)
