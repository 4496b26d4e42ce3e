"""What every finished run offers from Python."""

from collections.abc import Mapping, Sequence
from typing import Any

from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax.bounds import Statement
from pacbayes_jax.bounds._statement import as_html


class Result:
    """A finished run of any kind. Print it, or show it in a notebook, for its bounds in plain words.

    If the run is part of a sweep, every bound here is corrected for that search.

    Attributes:
        statements: What the run guarantees, with the confidence, the assumptions and the notes.
        certificate: The numbers behind the main bound, as a `bounds.Certificate` or as `gp.certify` returns
            them. It is None for a plain network.
        config: The run's settings, by their dotted paths, such as "prior.scale".
        assumptions: What the bounds assume beyond independent examples, in whole sentences.
        notes: The warnings and the search that bear on them, in whole sentences.
    """

    def __init__(
        self,
        config: Fields,
        record: Mapping[str, Any],
        statements: Sequence[Statement],
        certificate: Any,
        summary: str,
    ) -> None:
        self.statements: tuple[Statement, ...] = tuple(statements)
        self.certificate: Any = certificate
        plain = {path: str(value) if isinstance(value, str) else value for path, value in config.items()}
        self.config: Mapping[str, Any] = plain
        self.assumptions: tuple[str, ...] = tuple(record["assumptions"])
        notes = [*record["data"]["notes"], *(note for each in statements for note in each.notes)]
        self.notes: tuple[str, ...] = tuple(dict.fromkeys(notes))
        self._summary = summary

    @property
    def bound(self) -> float | None:
        """The first statement's bound, or None if the run states none."""
        return self.statements[0].bound if self.statements else None

    def __repr__(self) -> str:
        return self._summary

    def _repr_html_(self) -> str | None:
        return as_html(self.statements) or None
