"""Which rates are asked for. docs/reference/config.md says what each setting does."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.settings import Section, number, setting

REQUIREMENTS = ("sensitivity", "specificity", "precision", "npv", "accuracy", "coverage")


def _as_text(given: Any) -> Any:
    if isinstance(given, Mapping):
        given = ",".join(f"{name}={level}" for name, level in given.items())
    return "".join(given.split()) if isinstance(given, str) else given


def _is_requirement(text: str) -> bool:
    name, _, level = text.partition("=")
    return name in REQUIREMENTS and level.replace(".", "", 1).isdecimal() and 0 < float(level) < 1


@dataclass(frozen=True)
class Rates(Section):
    prefix = "rates."
    positive: str = setting("", "a class", convert=str)
    at_least: str = setting(
        "",
        f"one rate and a level above 0 and below 1, such as sensitivity=0.9. The rates are: "
        f"{', '.join(REQUIREMENTS)}",
        _is_requirement,
        _as_text,
    )
    threshold: float = number(0.0, 0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.at_least and self.threshold:
            raise InputError("at_least chooses the threshold, so it cannot be given too. Remove one of them.")
