"""What a finished run knows: its sample, and the numbers that its bounds follow from."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from pacbayes_jax.bounds._statement import Statement, decimals, guessing_notes, rounded_up
from pacbayes_jax.data._input_format import InputFormat


class Measure(NamedTuple):
    """All that a stored run knows of its task."""

    kind: str = "classification"  # Or "regression", or "own".
    name: str = ""
    scale: float = 1.0

    @classmethod
    def of_regression(cls, max_error: float) -> "Measure":
        return cls(
            "regression", f"the absolute error in the target's units, clipped at {max_error:.12g}", max_error
        )

    @property
    def has_classes(self) -> bool:
        return self.kind == "classification"

    def limit(self, bound: float) -> str:
        return f"{rounded_up(bound):.2%}" if self.has_classes else f"{rounded_up(bound, self.scale):f}"

    def estimate(self, error: float) -> str:
        return f"{error:.{decimals(self.scale)}f}"


class Search(NamedTuple):
    """The number of priors, J, and of candidates, C, that a bound is chosen among."""

    num_priors: int = 1
    num_candidates: int = 1


class GroupCounts(NamedTuple):
    """The groups in each part, and their column unless a Python caller listed them."""

    column: str | None
    prior: int
    bound_set: int
    test: int


@dataclasses.dataclass(frozen=True)
class Sample:
    """The examples of a run, in all that its statements and its reports need of them."""

    name: str
    fingerprint: str
    test_size: int
    measure: Measure
    baseline: float | None  # The error of always answering the commonest class, or the median.
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    class_counts: Mapping[str, list[int]] | None = None
    groups: GroupCounts | None = None
    inputs: InputFormat | None = None
    corruption: float = 0.0

    def qualified(self, assumptions: Sequence[str] = (), notes: Sequence[str] = ()) -> "Sample":
        return dataclasses.replace(
            self,
            assumptions=tuple(dict.fromkeys([*self.assumptions, *assumptions])),
            notes=tuple(dict.fromkeys([*notes, *self.notes])),
        )

    @property
    def over_groups(self) -> str:
        """Follows any error rate, since with groups none is a plain mean over the rows."""
        return ", on average over groups" if self.groups else ""

    def errs_at_most(self, bound: float) -> str:
        measure = self.measure
        new = "a new group's rows, on average over groups" if self.groups else "new examples"
        if measure.has_classes:
            return f"misclassifies at most {measure.limit(bound)} of {new}."
        return f"has a mean loss of at most {measure.limit(bound)} on {new}. The loss is {measure.name}."

    def assuming(self, n: int, choices: int, subject: str) -> str:
        """Says what every bound on n units assumes, when its `subject` is one of so many choices."""
        units = f"new examples and the {n:,} bound examples"
        if self.groups:
            column = f" (by {self.groups.column!r})" if self.groups.column else ""
            units = f"new groups and the {n:,} bound groups{column}"
        menu = "was not chosen by comparing runs on them"
        if choices > 1:
            count = f"{choices:,}" if choices < 10**15 else f"about {Decimal(choices):.1e}"
            menu = f"is one of {count} fixed in advance"
        return (
            f"This assumes that {units} are drawn independently from one distribution, "
            f"and that the {subject} {menu}."
        )


class Evidence(abc.ABC):
    """A method's numbers. Sweeps, reports and print-outs need nothing else of it, and none of its code."""

    @property
    @abc.abstractmethod
    def search(self) -> Search:
        """The search that its bounds pay for."""

    @abc.abstractmethod
    def paying_for(self, search: Search, sample: Sample) -> "Evidence":
        """Restates the bounds at the levels that hold whichever run of such a search is picked."""

    @abc.abstractmethod
    def statements(self, sample: Sample) -> list[Statement]:
        """Returns the bounds in words. A sweep ranks its runs by the first."""

    def rates_of_predictor(self) -> Any:
        """Returns the `RatesEvidence` of the predictor that ships, if rates were asked for."""
        return None

    def remarks(self, sample: Sample) -> tuple[str, str]:
        """Returns what a print-out says before the statements, and after them."""
        return "", ""

    def certificate_for(self, statements: Sequence[Statement]) -> Any:
        """Returns what a result offers as `.certificate`."""
        return self


class Failure(NamedTuple):
    """Why a run has no bound. Training fails at a step, and anything else for a reason."""

    stage: str
    step: int | None = None
    reason: str = ""

    def __str__(self) -> str:
        if self.step is None:
            return f"There is no bound. {self.reason}"
        return (
            f"Training diverged at step {self.step} of {self.stage}, so there is no certificate. "
            f"Lower {self.stage}.learning_rate."
        )


@dataclasses.dataclass(frozen=True)
class Record:
    """A finished run, apart from its arrays. `adaptive` means that no correction makes its bounds true."""

    sample: Sample
    evidence: Evidence | None
    failure: Failure | None
    seconds: Mapping[str, float | None]
    weights_fingerprint: str | None
    device: str
    versions: Mapping[str, str]
    adaptive: bool = False

    @property
    def statements(self) -> list[Statement]:
        """Every statement that is shown comes through here, so what qualifies it travels with its number."""
        return list(map(self.qualified, self.evidence.statements(self.sample))) if self.evidence else []

    @property
    def claims(self) -> list[str]:
        return [f"{each.claim} {each.detail}" for each in self.statements]

    def qualified(self, claim: Statement) -> Statement:
        sample, (kind, loss, scale) = self.sample, self.sample.measure
        baseline, warnings = sample.baseline or 0, tuple[str, ...]()
        if kind == "classification":
            warnings = guessing_notes(claim.name, claim.bound, baseline)
        if kind == "regression" and claim.bound >= baseline:
            warnings = (f"The {claim.name} does NOT beat always predicting the median.",)
        return dataclasses.replace(
            claim,
            assumptions=sample.assumptions,
            notes=(*sample.notes, *claim.notes, *warnings),
            pays_for_search=not self.adaptive,
            loss=loss,
            scale=scale,
        )

    def paying_for(self, search: Search) -> "Record":
        evidence = self.evidence and self.evidence.paying_for(search, self.sample)
        return dataclasses.replace(self, evidence=evidence)

    def noting(self, *notes: str, adaptive: bool = False) -> "Record":
        sample = self.sample.qualified(notes=notes)
        return dataclasses.replace(self, sample=sample, adaptive=self.adaptive or adaptive)
