"""A fixed predictor's limits, which all hold together. docs/reference/runs.md describes each field."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.evidence import Evidence, Sample, Search
from pacbayes_jax._methods.rates.rule import Rule
from pacbayes_jax.bounds._statement import Statement

# What is left to gain once a rate is required.
_GOALS = {"sensitivity": "specificity", "specificity": "sensitivity", "precision": "sensitivity"}
_GOALS |= {"npv": "specificity", "accuracy": "answered", "coverage": "width"}


class Rate(NamedTuple):
    """`limit` is an upper one for the error, and otherwise a lower one. `n` counts rows or groups."""

    limit: float
    measured: float | None
    n: int


class Point(NamedTuple):
    """The rule and its limits at one level. `shortfall` says why a requirement is not met, if it is not."""

    rule: Rule
    overall: Mapping[str, Rate]
    subgroups: Mapping[str, Mapping[str, Rate]]
    shortfall: str = ""
    test_error: float | None = None


class Described(NamedTuple):
    """A predictor that the user already had. `hash` is that of its ONNX file."""

    name: str
    hash: str | None = None
    gives_logits: bool = False
    runs_alone: bool = False
    classes: tuple[str, ...] = ()  # In the order of its scores.


@dataclasses.dataclass(frozen=True)
class RatesEvidence(Evidence):
    """The threshold depends on the level, so a sweep's run has a point for searches of many sizes."""

    n: int
    delta: float
    num_priors: int
    at_least: str
    by: str
    points: Mapping[int, Point]
    predictor: Described | None = None

    @property
    def point(self) -> Point:
        return self.points[self.paid_for]

    @property
    def paid_for(self) -> int:
        """The size of the smallest search that has a point, and covers `num_priors`."""
        if larger := [size for size in self.points if size >= self.num_priors]:
            return min(larger)
        raise InputError(
            f"These rates were certified for a search among at most {max(self.points):,} predictors, not "
            f"{self.num_priors:,}. Run the sweep in a new folder, and declare certificate.num_priors."
        )

    @property
    def search(self) -> Search:
        return Search(self.num_priors)

    def paying_for(self, search: Search, sample: Sample) -> "RatesEvidence":
        return dataclasses.replace(self, num_priors=search.num_priors)

    def statements(self, sample: Sample) -> list[Statement]:
        from pacbayes_jax._methods.rates.words import statement_of

        return [statement_of(self, sample)]

    def rates_of_predictor(self) -> "RatesEvidence":
        return self

    @property
    def figures(self) -> dict[str, float]:
        """The limits by the names that a sweep can rank by."""
        point = self.point
        found = {name: rate.limit for name, rate in point.overall.items()}
        for name in point.overall if point.subgroups else ():
            worst = max if name == "error" else min
            found[f"worst_{name}"] = worst(rates[name].limit for rates in point.subgroups.values())
        return found | ({"width": 2 * (point.rule.threshold or 0)} if point.rule.kind == "interval" else {})

    def goal(self, rank_by: str) -> str:
        return rank_by or _GOALS.get(self.at_least.partition("=")[0], "error")

    def cost(self, rank_by: str) -> float:
        """Returns a number that is least for the best run. One that misses its requirement comes last."""
        goal = self.goal(rank_by)
        if goal not in (figures := self.figures):
            raise InputError(f"sweep.rank_by is {goal!r}, but the runs' limits are: {', '.join(figures)}.")
        is_upper_limit = goal in ("error", "worst_error", "width")
        return math.inf if self.point.shortfall else figures[goal] if is_upper_limit else 1 - figures[goal]
