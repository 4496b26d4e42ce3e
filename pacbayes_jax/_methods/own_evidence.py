"""The evidence of a user's own method. It is stored as a table, so that no search needs the user's code."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pacbayes_jax._base.code_hashes import source_hash
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.evidence import Evidence, Sample, Search
from pacbayes_jax.bounds._statement import Statement

if TYPE_CHECKING:
    from pacbayes_jax._methods.problem import Problem

# A search of any other size pays for the next of these, which costs under 0.7 nats more.
_SEARCHES = (*range(1, 65), *(2**power for power in range(7, 25)))


@dataclasses.dataclass(frozen=True)
class OwnEvidence(Evidence):
    """`bounds` maps each size of a search to the bound at the level delta divided by that size."""

    name: str
    bound: float
    n: int
    delta: float
    num_priors: int
    numbers: Mapping[str, float]
    test_error: float | None
    bounds: Mapping[int, float]
    source: str | None = dataclasses.field(default=None, compare=False)  # The hash of the method's class.

    @property
    def search(self) -> Search:
        return Search(self.num_priors)

    def paying_for(self, search: Search, sample: Sample) -> "OwnEvidence":
        larger = [size for size in self.bounds if size >= search.num_priors]
        bound = self.bounds[min(larger)] if larger else sample.measure.scale
        return dataclasses.replace(self, bound=bound, num_priors=search.num_priors)

    def statements(self, sample: Sample) -> list[Statement]:
        terms = ", ".join(f"{name} = {value:,.6g}" for name, value in self.numbers.items())
        assuming = sample.assuming(self.n, self.num_priors, "run")
        claim = f"the predictor {sample.errs_at_most(self.bound)} {assuming}"
        note = "The bound comes from the user's own method, whose mathematics is UNCHECKED."
        detail = terms and f"It rests on {terms}."
        stated = Statement(self.name, self.bound, "own", (self.delta,), claim, notes=(note,))
        return [dataclasses.replace(stated, detail=detail, terms=terms, test_error=self.test_error)]


def evidence_of(
    problem: "Problem",
    name: str,
    bound_at: Callable[[float], float],
    numbers: Mapping[str, Any],
    test_error: float | None,
) -> OwnEvidence:
    delta, declared = problem.settings.certificate.whole, problem.settings.certificate.num_priors
    table = _tabulated(bound_at, delta, declared, problem.sample.measure.scale)
    found = OwnEvidence(name, table[declared], problem.n, delta, declared, _plain(numbers), test_error, table)
    return dataclasses.replace(found, source=source_hash(problem.settings.method))


def _tabulated(
    bound_at: Callable[[float], float], delta: float, declared: int, scale: float
) -> dict[int, float]:
    table: dict[int, float] = {}
    for size in sorted({declared, *(size for size in _SEARCHES if size > declared)}):
        bound = float(bound_at(delta / size))
        if not bound >= max(table.values(), default=0) / scale * (1 - 1e-9):
            raise InputError(
                f"The method's bound is {bound} at the level {delta / size:.3g}. It must be a number from 0 "
                "up, and must not fall as the level does."
            )
        table[size] = min(bound, 1) * scale
    return table


def _plain(numbers: Mapping[str, Any]) -> dict[str, float]:
    found = {name: value.item() if hasattr(value, "item") else value for name, value in numbers.items()}
    for name, value in found.items():
        if not (isinstance(value, int | float) and math.isfinite(value)):
            raise InputError(f"The method's evidence has {name}={value!r}, which is no finite number.")
    return found
