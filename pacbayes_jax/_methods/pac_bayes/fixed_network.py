"""The bounds of the one fixed network that a run ends with."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from pacbayes_jax._methods.evidence import Sample, Search
from pacbayes_jax.bounds._inequalities import HoldoutBound, draw_bound, grouped_holdout_bound, holdout_bound

if TYPE_CHECKING:
    from pacbayes_jax.bounds._draw_plans import Choice


class ClassBound(NamedTuple):
    """The bound on the share of one class that the network gets wrong, and the counts behind it.

    With groups, `bound` and `test_error` are averages over the groups that have the class, and `n` counts
    those. Each weighs the same, so the share of all the rows of the class that are wrong may be far higher.
    """

    bound: float
    errors: float
    n: int
    test_error: float | None = None


@dataclasses.dataclass(frozen=True)
class FixedBound:
    """docs/reference/runs.md describes each field."""

    method: str
    bound: float
    errors: float
    n: int
    delta: float
    num_priors: int = 1
    num_candidates: int = 1
    log_ratio: float | None = None
    log_choices: float | None = None
    draw: "Choice | None" = None
    per_class: Mapping[str, ClassBound] | None = None
    test_error: float | None = None
    confusion: Mapping[str, Mapping[str, Mapping[str, int]]] | None = None
    scale_choices: int = 1

    @property
    def search(self) -> Search:
        return Search(self.num_priors // self.scale_choices, self.num_candidates)

    @property
    def tallies(self) -> dict[str | None, ClassBound]:
        """The counts of each class, after the overall ones under None."""
        return {None: ClassBound(self.bound, self.errors, self.n, self.test_error)} | dict(
            self.per_class or {}
        )

    def with_tallies(self, tallies: Mapping[str | None, ClassBound]) -> "FixedBound":
        per_class = {name: each for name, each in tallies.items() if name is not None}
        return dataclasses.replace(self, **tallies[None]._asdict(), per_class=per_class or None)

    def paying_for(self, search: Search, sample: Sample) -> "FixedBound":
        """Computes every bound from its counts. K classes and the overall error each get 1 / (K + 1)."""
        search = search._replace(num_priors=search.num_priors * self.scale_choices)
        shares, scale, choices = search.num_priors * len(self.tallies), sample.measure.scale, None
        if self.method == "draw":
            from pacbayes_jax.bounds._draw_plans import log_choices

            assert self.draw
            choices = log_choices(self.draw.plan, search.num_candidates)

        def bound(errors: float, n: int) -> float:
            if not n:
                return scale
            if choices is None:
                return holdout_limit(errors, n, sample, self.delta, shares).bound
            assert self.log_ratio is not None
            losses, nats = _summed_losses(errors, n, scale), self.log_ratio + choices
            return scale * draw_bound(losses, n, nats, delta=self.delta, num_priors=shares)

        tallies = {
            name: each._replace(bound=bound(each.errors, each.n)) for name, each in self.tallies.items()
        }
        paid = search._replace(num_candidates=1) if choices is None else search
        return dataclasses.replace(self.with_tallies(tallies), **paid._asdict(), log_choices=choices)


def holdout_limit(errors: float, n: int, sample: Sample, delta: float, num_priors: int) -> HoldoutBound:
    """The binomial limit needs losses of 0 or 1, which groups and other tasks do not give."""
    if sample.measure.has_classes and not sample.groups:
        return holdout_bound(errors, n, delta=delta, num_priors=num_priors)  # type: ignore[arg-type]
    scale = sample.measure.scale
    found = grouped_holdout_bound(_summed_losses(errors, n, scale), n, delta=delta, num_priors=num_priors)
    return dataclasses.replace(found, bound=scale * found.bound, errors=errors)


def _summed_losses(errors: float, n: int, scale: float) -> float:
    return n if errors == n * scale else errors / scale
