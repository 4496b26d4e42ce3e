"""The bounds of the one fixed network that a run ends with."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from pacbayes_jax._methods.evidence import Sample, Search
from pacbayes_jax.bounds._inequalities import HoldoutBound, draw_bound, grouped_holdout_bound, holdout_bound
from pacbayes_jax.bounds._statement import Statement, paragraph, rounded_up

if TYPE_CHECKING:
    from pacbayes_jax.certificates._draws import Choice

_MOST_CLASSES = 12
_POSITIVE = ("1", "true", "yes", "positive")  # Failing one of these, the rarer class is the positive one.
_CLASSES_IN_GROUPS = (
    "Each class's bound is on an average over the groups that have that class. Such a group counts once, "
    "however many of those rows it has, so the error on all the rows of a class together may be far higher."
)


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
        shares, scale, choices = search.num_priors * len(self.tallies), sample.measure.scale, None
        if self.method == "draw":
            from pacbayes_jax.certificates._draws import log_choices

            assert self.draw
            choices = log_choices(self.draw.plan, search.num_candidates)

        def bound(errors: float, n: int) -> float:
            if not n:
                return scale
            if choices is None:
                return holdout_limit(errors, n, sample, self.delta, shares).bound
            assert self.log_ratio is not None
            return scale * draw_bound(
                _summed_losses(errors, n, scale),
                n,
                self.log_ratio + choices,
                delta=self.delta,
                num_priors=shares,
            )

        return dataclasses.replace(
            self.with_tallies(
                {name: each._replace(bound=bound(each.errors, each.n)) for name, each in self.tallies.items()}
            ),
            num_priors=search.num_priors,
            num_candidates=1 if choices is None else search.num_candidates,
            log_choices=choices,
        )

    def statement(self, sample: Sample, has_prior: bool) -> Statement:
        if self.method == "holdout":
            found = holdout_statement(self, sample, "network", has_prior)
        else:
            claim = (
                f"the fixed network, one draw from the posterior, {sample.errs_at_most(self.bound)} It erred "
                f"{_errors(self, sample)}, and its draw and its choice cost "
                f"{(self.log_ratio or 0) + (self.log_choices or 0):,.1f} nats. "
                f"{sample.assuming(self.n, self.num_priors, 'prior')}"
            )
            found = Statement("fixed-network certificate", self.bound, "network", (self.delta,), claim)
        return dataclasses.replace(
            found,
            detail=_each_class(self.per_class, bool(sample.groups)) if self.per_class else "",
            notes=(_CLASSES_IN_GROUPS,) if sample.groups and self.per_class else (),
            test_error=self.test_error,
        )


def holdout_limit(errors: float, n: int, sample: Sample, delta: float, num_priors: int) -> HoldoutBound:
    """The binomial limit needs losses of 0 or 1, which groups and other tasks do not give."""
    if sample.measure.has_classes and not sample.groups:
        return holdout_bound(errors, n, delta=delta, num_priors=num_priors)  # type: ignore[arg-type]
    scale = sample.measure.scale
    found = grouped_holdout_bound(_summed_losses(errors, n, scale), n, delta=delta, num_priors=num_priors)
    return dataclasses.replace(found, bound=scale * found.bound, errors=errors)


def holdout_statement(
    stated: HoldoutBound | FixedBound, sample: Sample, predictor: str, has_prior: bool
) -> Statement:
    subject = {
        "network": "the fixed network, which is the prior's mean," if has_prior else "the fixed network",
        "prior mean": "the mean network of the prior",
        "mean": "the network",
    }[predictor]
    claim = (
        f"{subject} {sample.errs_at_most(stated.bound)} It erred {_errors(stated, sample)} that it never "
        f"saw. {sample.assuming(stated.n, stated.num_priors, 'prior' if has_prior else 'network')}"
    )
    return Statement(
        "hold-out bound",
        stated.bound,
        predictor,
        (stated.delta,),
        claim,
        terms=f"it erred {_errors(stated, sample)}",
    )


def positive_and_negative(per_class: Mapping[str, ClassBound]) -> list[str]:
    """Orders two classes as those whose recalls are the sensitivity and the specificity."""
    later_first = list(per_class)[::-1]  # It settles a tie.
    return sorted(later_first, key=lambda name: (name.casefold() not in _POSITIVE, per_class[name].n))


def recall_of(name: str, is_grouped: bool) -> str:
    """Says what a sensitivity or a specificity is the share of."""
    if not is_grouped:
        return f"the share of {name!r} that it gets right"
    return f"the share of a group's {name!r} rows that it gets right, on average over groups that have any"


def _summed_losses(errors: float, n: int, scale: float) -> float:
    return n if errors == n * scale else errors / scale


def _errors(stated: HoldoutBound | FixedBound, sample: Sample) -> str:
    mean = stated.errors / stated.n
    if not sample.measure.has_classes:
        units = "groups" if sample.groups else "examples"
        return f"by {sample.measure.estimate(mean)} on average, over {stated.n:,} {units}"
    if sample.groups:
        return f"on {mean:.2%} of a group's rows, on average over {stated.n:,} groups"
    return f"on {stated.errors:,} of {stated.n:,}"


def _each_class(per_class: Mapping[str, ClassBound], is_grouped: bool) -> str:
    bounds = {name: rounded_up(each.bound) for name, each in per_class.items()}
    if len(bounds) == 2:
        rows = [
            paragraph(f"{measure} at least {1 - bounds[name]:.2%}: {recall_of(name, is_grouped)}", indent=4)
            for measure, name in zip(
                ("sensitivity", "specificity"), positive_and_negative(per_class), strict=True
            )
        ]
        return "\n".join(["With the same probability, and all together:", *rows])
    worst = sorted(bounds, key=bounds.__getitem__, reverse=True)[:_MOST_CLASSES]
    shown = ", ".join(f"{bounds[name]:.2%} of {name!r}" for name in worst)
    if others := len(bounds) - len(worst):
        shown += f", and no more of the {others:,} other classes, which result.json lists"
    averaged = ", on average over the groups that have each class," if is_grouped else ""
    return paragraph(
        f"With the same probability, and all together, it misclassifies{averaged} at most {shown}."
    )
