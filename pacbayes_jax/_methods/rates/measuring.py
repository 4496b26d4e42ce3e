"""From a predictor's outputs on the bound examples to limits that hold together.

The level is shared in up to three tiers: the required rate, the overall rates, and the subgroups' rates. Each
tier gets half of what is left, and the last gets the rest. A rate at a threshold that these examples chose
also pays for every threshold of the grid.
"""

import dataclasses
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.rates import operating_point
from pacbayes_jax._methods.rates.evidence import Point, Rate, RatesEvidence
from pacbayes_jax._methods.rates.rule import Outcomes, Rule, Scores
from pacbayes_jax._methods.rates.settings import Rates
from pacbayes_jax._methods.rates.tally import Tally, tally
from pacbayes_jax._methods.rates.words import shortfall_of
from pacbayes_jax.data._class_names import class_number, usual_positive
from pacbayes_jax.data._texts import listed

_KINDS = {"accuracy": "abstain", "coverage": "interval"}
_OPPOSITES = {"sensitivity": "specificity", "specificity": "sensitivity"}
_SEARCHES = [2**power for power in range(21)]  # Any other size pays for the next, under 0.7 nats more.


@dataclasses.dataclass(frozen=True)
class Question:
    """What is asked about the bound examples. Making one refuses whatever no predictor could answer."""

    problem: Problem
    settings: Rates
    y: np.ndarray
    rule: Rule  # Before any threshold is chosen.
    subgroups: dict[str, np.ndarray]  # Each one's rows.

    @classmethod
    def of(cls, problem: Problem, settings: Rates) -> "Question":
        rows, by = problem.splits.bound_indices, problem.dataset.subgroups
        y = problem.bound_set.y if problem.sample.measure.has_classes else problem.dataset.train.y[rows]
        subgroups = {}
        if by:
            numbers = by.numbers[rows]
            order, sizes = np.argsort(numbers, kind="stable"), np.bincount(numbers, minlength=len(by.names))
            subgroups = dict(zip(by.names, np.split(order, np.cumsum(sizes)[:-1]), strict=True))
        question = cls(problem, settings, y, _rule_for(problem, settings, y), subgroups)
        question._check_subgroups()
        return question

    @property
    def required(self) -> tuple[str, float]:
        """The rate that is required, if any, and the share of its rows that may be wrong."""
        name, _, level = self.settings.at_least.partition("=")
        return "error" if name == "accuracy" else name, float(1 - Decimal(level or 0))

    @property
    def figure_names(self) -> list[str]:
        """The limits that a sweep can rank by."""
        names = list(self._outcomes(self.rule, self._perfect()))
        worst = [f"worst_{name}" for name in names if self.subgroups]
        return names + worst + ["width"] * (self.rule.kind == "interval")

    def evidence(
        self, scores: Scores, tested: Scores | None = None, searches: Iterable[int] = ()
    ) -> RatesEvidence:
        """`searches` are the sizes to find a point for. They follow from the run, unless it is rechecked."""
        problem, levels = self.problem, self.problem.settings.certificate
        searches = searches or [levels.num_priors * each for each in (_SEARCHES if problem.run_id else [1])]
        points = {size: self._point(scores, levels.whole / size, tested) for size in searches}
        by = problem.dataset.subgroups.column if problem.dataset.subgroups else ""
        return RatesEvidence(problem.n, levels.whole, levels.num_priors, self.settings.at_least, by, points)

    def _point(self, scores: Scores, delta: float, tested: Scores | None) -> Point:
        (required, allowed), rule, shortfall = self.required, self.rule, ""
        if required:
            delta /= 2
            rule, shortfall = self._chosen(scores, delta)
        outcomes = self._outcomes(rule, scores)
        delta /= len(outcomes) * (2 if self.subgroups else 1)

        def rates(rows: np.ndarray | None, delta: float, is_met: bool = False) -> dict[str, Rate]:
            found = {}
            for name, outcome in outcomes.items():
                counts = self._tally(*outcome, rows)
                wrong = counts.limit(delta / self._choices(name))
                found[name] = self._rate(
                    name, counts, min(wrong, allowed if is_met and name == required else 1)
                )
            return found

        subgroups = {name: rates(rows, delta / len(self.subgroups)) for name, rows in self.subgroups.items()}
        test_error = self._test_error(rule, tested) if tested else None
        return Point(rule, rates(None, delta, is_met=not shortfall), subgroups, shortfall, test_error)

    def _chosen(self, scores: Scores, delta: float) -> tuple[Rule, str]:
        """Where no threshold passes, the rule keeps its usual one, which is on the grid too."""
        (required, allowed), grid = self.required, self._grid

        def tally_at(threshold: float) -> Tally:
            return self._tally(*self._outcomes(self.rule._replace(threshold=threshold), scores)[required])

        safest_first = grid if required in ("sensitivity", "npv") else grid[::-1]
        search = (safest_first, tally_at, allowed, delta, required in ("coverage", *_OPPOSITES))
        if (threshold := operating_point.certified_threshold(*search)) is not None:
            return self.rule._replace(threshold=threshold), ""
        growth = operating_point.growth_needed(*search)
        return self.rule, shortfall_of(self.settings.at_least, self.rule, growth, self.problem)

    @property
    def _grid(self) -> np.ndarray:
        if self.rule.kind == "interval":
            return operating_point.widths(self.problem.sample.measure.scale)
        return operating_point.PROBABILITIES

    def _choices(self, name: str) -> int:
        """Counts the thresholds that a rate must pay for."""
        required = self.required[0]
        # The rows of one class then chose the threshold, and the other class's are independent of those.
        is_unseen = name == _OPPOSITES.get(required) and not self.problem.sample.groups
        is_unaffected = (name, self.rule.kind) == ("error", "interval")
        return len(self._grid) if required and not (is_unseen or is_unaffected) else 1

    def _outcomes(self, rule: Rule, scores: Scores) -> Outcomes:
        return rule.outcomes(scores, self.y, self.problem.settings.data.max_error)

    def _tally(self, counts: np.ndarray, losses: np.ndarray, rows: np.ndarray | None = None) -> Tally:
        groups = self.problem.splits.bound_groups
        if rows is None:
            return tally(counts, losses, groups)
        if groups is None:
            return tally(counts[rows], losses[rows], None)
        within = np.zeros_like(counts)
        within[rows] = counts[rows]
        return tally(within, losses, groups)

    def _rate(self, name: str, counts: Tally, wrong: float) -> Rate:
        share, scale = counts.share, self.problem.sample.measure.scale
        if name == "error":
            return Rate(scale * wrong, share and scale * share, counts.n)
        # In decimals, so that a required 0.9 stays 0.9. The limits' own margins cover that rounding.
        return Rate(float(1 - Decimal(repr(wrong))), None if share is None else 1 - share, counts.n)

    def _test_error(self, rule: Rule, tested: Scores) -> float | None:
        problem, y = self.problem, self.problem.test_set.y
        if scaling := problem.sample.inputs and problem.sample.inputs.target_scaling:
            y = scaling.centre + scaling.spread * y.astype(np.float64)
        outcome = rule.outcomes(tested, y, problem.settings.data.max_error)["error"]
        return self._rate("error", tally(*outcome, problem.splits.test_groups), 1).measured

    def _check_subgroups(self) -> None:
        if (positive := self.rule.positive) is None:
            return
        name, by = _classes(self.problem)[positive], self.problem.dataset.subgroups
        for subgroup, rows in {"": np.arange(len(self.y)), **self.subgroups}.items():
            if 0 < (count := np.count_nonzero(self.y[rows] == positive)) < len(rows):
                continue
            kind, rate = ("negative", "specificity") if count else ("positive", "sensitivity")
            where = f"The subgroup {subgroup!r} of {by.column!r}" if by and subgroup else "The sample"
            raise InputError(
                f"{where} has no {kind} example among its {len(rows):,} that the bound counts, so its {rate} "
                f"is unknown. The positive class is {name!r}. Add examples"
                + (", merge the subgroup with another, or leave out by." if subgroup else ".")
            )

    def check_size(self) -> None:
        """Refuses a requirement that so few examples could not show, even for a perfect predictor."""
        if not self.settings.at_least:
            return
        levels = self.problem.settings.certificate
        if shortfall := self._chosen(self._perfect(), levels.whole / levels.num_priors / 2)[1]:
            raise InputError(shortfall)

    def _perfect(self) -> Scores:
        classes = np.arange(len(_classes(self.problem)))
        return Scores(self.y, self.y[:, None] == classes if len(classes) else None)


def _classes(problem: Problem) -> tuple[str, ...]:
    assert problem.sample.inputs
    return problem.sample.inputs.classes


def _rule_for(problem: Problem, settings: Rates, y: np.ndarray) -> Rule:
    classes, measure, required = (
        _classes(problem),
        problem.sample.measure,
        settings.at_least.partition("=")[0],
    )
    kind = _KINDS.get(required, "score" if required or settings.threshold else "best")
    if measure.kind == "own":
        raise InputError("Rates are for a classification or a regression, not for a task of your own.")
    if measure.kind == "regression":
        if kind not in ("best", "interval") or settings.positive:
            raise InputError(
                "A regression has no classes, and so no positive one and no threshold. For an interval, ask "
                "for at_least coverage=0.9."
            )
        grid = operating_point.widths(measure.scale)
        return Rule(kind, float(grid[np.searchsorted(grid, measure.scale)]) if required else None)
    if kind == "interval":
        raise InputError(
            "coverage is for a regression's interval. Set the task to regression, and max_error."
        )
    if kind == "score" and len(classes) != 2:
        raise InputError(
            f"A threshold needs two classes, but there are {len(classes):,}: {listed(classes)}. Merge those "
            "that are not positive, or ask for at_least accuracy=0.99, which abstains on unsure examples."
        )
    positive = positive_class(settings, classes, is_needed=kind == "score")
    if positive is None and len(classes) == 2:  # The two choices give the same four limits by other names.
        positive = int(2 * np.count_nonzero(y) <= len(y))
    return Rule(kind, {"score": settings.threshold or 0.5, "abstain": 0.0}.get(kind), positive)


def positive_class(settings: Rates, classes: tuple[str, ...], is_needed: bool) -> int | None:
    if settings.positive:
        if (positive := class_number(settings.positive, classes)) is None:
            raise InputError(f"positive is {settings.positive!r}, but the classes are {listed(classes)}.")
        return positive
    if (positive := usual_positive(classes)) is None and is_needed:
        raise InputError(f"A threshold needs the positive class. Name one of {listed(classes)} as positive.")
    return positive
