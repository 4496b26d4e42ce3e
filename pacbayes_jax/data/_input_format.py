"""What a run records of its examples, so that new ones can be prepared in exactly the same way."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pacbayes_jax.data._packing import Packing
    from pacbayes_jax.data._tables.columns import Column


class TargetScaling(NamedTuple):
    """A regression's network sees (target - centre) / spread, and its outputs are scaled back."""

    centre: float = 0.0
    spread: float = 1.0


class Unknown(NamedTuple):
    """For each column, the share of the bound examples whose value a table's encoding does not know."""

    rows: int
    shares: dict[str, float]


@dataclass(frozen=True)
class EncoderRecord:
    """docs/reference/runs.md describes each field."""

    name: str
    revision: str | None
    hash: str | None
    takes: str
    column: str | None
    example: dict[str, Any] | None
    size: int | None
    features: int
    normalised: bool
    cut_short: int | None
    probes: Any
    is_function: bool = False
    code: str | None = None
    state: dict[str, str] | None = None
    padded: bool = False


@dataclass(frozen=True)
class InputFormat:
    """docs/reference/runs.md describes each field. With an encoder, `shape` is that of the head's input."""

    classes: tuple[str, ...] = ()
    classes_in_data: int = 0
    names: list[str] | None = None
    labels_are_text: bool = False
    largest: float | None = None
    shape: tuple[int, ...] = ()
    type: str = "float32"
    columns: "tuple[Column, ...] | None" = None
    roles: dict[str, str] | None = None
    separator: str = ""
    unknown: Unknown | None = None
    encoder: EncoderRecord | None = None
    white_level: int | None = None
    packing: "Packing | None" = None
    target_packing: "Packing | None" = None
    target_size: int = 0  # The numbers in one target, where there are no classes.
    target_scaling: TargetScaling | None = None
