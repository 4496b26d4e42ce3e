"""The record of what has been checked, which stops at the first check that fails."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import RunError

ROUNDING = 1e-9
OTHER_PROCESSOR = 1e-5  # How far rounding may move a regenerated weight or a bound, relatively.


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
        """Compares through dataclasses, dictionaries and lists, and floats up to rounding."""
        stated, expected = map(_by_name, (stated, expected))
        if isinstance(expected, Mapping) and isinstance(stated, Mapping):
            for name, value in expected.items():
                self.require_equal(stated.get(name), value, f"{what}.{name}")
        elif isinstance(expected, list) and isinstance(stated, list) and len(stated) == len(expected):
            for index, value in enumerate(expected):
                self.require_equal(stated[index], value, f"{what}[{index}]")
        else:
            is_same = stated == expected
            if isinstance(expected, float) and isinstance(stated, int | float):
                is_same = math.isclose(stated, expected, rel_tol=ROUNDING, abs_tol=1e-12)
            self.require(is_same, f"{what} is {stated!r}, but should be {expected!r}.")

    def cannot_check(self, *claims: str) -> None:
        self.unchecked |= dict.fromkeys(claims)


def _by_name(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.compare}
    if isinstance(value, tuple):
        return value._asdict() if hasattr(value, "_asdict") else list(value)
    return value


def are_close(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> bool:
    """Says whether two sets of arrays differ by no more than another processor's rounding."""

    def is_close(left: np.ndarray, right: np.ndarray) -> bool:
        if left.dtype.kind != "f" or left.shape != right.shape:
            return np.array_equal(left, right)
        return np.allclose(left, right, rtol=OTHER_PROCESSOR, atol=1e-7)

    return ours.keys() == theirs.keys() and all(is_close(ours[name], theirs[name]) for name in ours)
