"""A fixed predictor's limits, in words that need no PAC-Bayes."""

import math
import textwrap
from collections.abc import Mapping
from decimal import ROUND_FLOOR, Decimal
from typing import TYPE_CHECKING, NamedTuple

from tabulate import tabulate

from pacbayes_jax._methods.evidence import Measure, Sample
from pacbayes_jax._methods.rates.rule import Rule
from pacbayes_jax.bounds._statement import Statement, paragraph

if TYPE_CHECKING:
    from pacbayes_jax._methods.problem import Problem
    from pacbayes_jax._methods.rates.evidence import Rate, RatesEvidence
    from pacbayes_jax._methods.rates.tally import Tally

_TITLES = {"npv": "negative predictive value"}
# What each rate is a share of, and which of those rows it counts as right.
_MEANINGS = {
    "error": ("examples{answered}", "that it gets wrong"),
    "answered": ("examples", "that it answers"),
    "coverage": ("examples", "whose target lies in the interval"),
    "sensitivity": ("{positive} examples{answered}", "that it finds"),
    "specificity": ("other examples{answered}", "that it does not call {positive}"),
    "precision": ("examples that it calls {positive}", "that really are"),
    "npv": ("examples that it calls anything else", "that really are not {positive}"),
}
_LONGEST_NAME = 24


class Line(NamedTuple):
    """One rate, as a print-out or a page shows it."""

    title: str
    side: str
    limit: str
    meaning: str
    measured: str
    n: int
    is_required: bool


def statement_of(evidence: "RatesEvidence", sample: Sample) -> Statement:
    point, error = evidence.point, evidence.point.overall["error"]
    subject = "the predictor" if evidence.predictor else "the fixed network"
    errs = sample.errs_at_most(error.limit)
    if point.rule.kind == "abstain":
        errs = (
            f"misclassifies at most {sample.measure.limit(error.limit)} of the new examples that it answers."
        )
    assuming = sample.assuming(evidence.n, evidence.num_priors, subject.split()[-1])
    claim = " ".join(filter(None, [subject, errs, rule_in_words(point.rule, sample), assuming]))
    return Statement(
        "hold-out bound",
        error.limit,
        "given" if evidence.predictor else "network",
        (evidence.delta,),
        claim,
        notes=(f"The requirement is NOT MET. {point.shortfall}",) if point.shortfall else (),
        detail=_detail(evidence, sample),
        terms=f"measured on {evidence.n:,} {'groups' if sample.groups else 'examples'}",
        test_error=point.test_error,
    )


def rule_in_words(rule: Rule, sample: Sample) -> str:
    return {
        "score": f"It answers {_positive(rule, sample)} where the score for that class is at least "
        f"{rule.threshold}.",
        "abstain": f"It answers only where the likeliest class's score is at least {rule.threshold}, and "
        "otherwise abstains.",
        "interval": f"Its interval is the prediction plus or minus {rule.threshold}.",
    }.get(rule.kind, "")


def lines_of(evidence: "RatesEvidence", rates: "Mapping[str, Rate]", sample: Sample) -> list[Line]:
    """The required rate comes first."""
    rule, measure, lines = evidence.point.rule, sample.measure, []
    required = evidence.at_least.partition("=")[0].replace("accuracy", "error")
    for name, rate in sorted(rates.items(), key=lambda pair: pair[0] != required):
        meaning = _filled("the share of {} {}".format(*_MEANINGS[name]), rule, sample)
        side, limit, form = "at least", rounded_down(rate.limit), Measure()
        if name == "error":
            side, limit, form = "at most", measure.limit(rate.limit), measure
            meaning = meaning if measure.has_classes else f"the mean of {measure.name}"
        measured = "none" if rate.measured is None else form.estimate(rate.measured)
        measured = f"{rate.measured:.2%}" if form.has_classes and rate.measured is not None else measured
        lines.append(Line(_TITLES.get(name, name), side, limit, meaning, measured, rate.n, name == required))
    return lines


def rounded_down(limit: float) -> str:
    return f"{Decimal(repr(limit)).quantize(Decimal('1e-4'), ROUND_FLOOR):.2%}"


def shortfall_of(at_least: str, rule: Rule, growth: "tuple[Tally, int] | None", problem: "Problem") -> str:
    """Says why no threshold is certified for a requirement, and how many examples it would take."""
    name, _, level = at_least.partition("=")
    wanted = f"{_TITLES.get(name, name)} of at least {(100 * Decimal(level)).normalize():f}%"
    if growth is None:
        return (
            f"No threshold gives a {wanted}, even on these examples, so more of them would not help. Require "
            "less, or improve the predictor."
        )
    (closest, enough), sample = growth, problem.sample
    rows = _filled(_MEANINGS[name.replace("accuracy", "error")][0], rule, sample)
    counted, units = (f"groups with {rows}", "groups") if sample.groups else (rows, "examples")
    takes = (
        f"at least {enough:,}, even with no mistake" if not closest.share else f"about {enough:,} like them"
    )
    whole = math.ceil(problem.n * enough / closest.n)
    in_all = f" That means about {whole:,} held-out {units} in all, not {problem.n:,}." * (
        closest.n < problem.n
    )
    return (
        f"The examples are too few to certify a {wanted}. There are {closest.n:,} {counted}, and it would "
        f"take {takes}.{in_all} Add examples, or require less."
    ).replace("a accuracy", "an accuracy")


def _detail(evidence: "RatesEvidence", sample: Sample) -> str:
    point = evidence.point
    if len(point.overall) == 1 and not point.subgroups:
        return ""
    rows = ", for a random row of a new group" if sample.groups else ""
    shown = [
        paragraph(f"{line.title} {line.side} {line.limit}: {line.meaning}", indent=4)
        for line in lines_of(evidence, point.overall, sample)
    ]
    text = "\n".join([f"With the same probability, and all together{rows}:", *shown])
    if not point.subgroups:
        return text
    table = [
        [textwrap.fill(name if name.isprintable() else ascii(name), _LONGEST_NAME)]
        for name in point.subgroups
    ]
    for row, rates in zip(table, point.subgroups.values(), strict=True):
        lines = lines_of(evidence, rates, sample)
        row += [line.limit for line in lines]
    headings = [evidence.by, *(f"{line.title.replace(_TITLES['npv'], 'npv')}\n{line.side}" for line in lines)]
    laid_out = tabulate(table, headings, disable_numparse=True)
    return f"{text}\n\nAnd together with those, in each subgroup:\n\n{laid_out}"


def _positive(rule: Rule, sample: Sample) -> str:
    return "" if rule.positive is None or not sample.inputs else repr(sample.inputs.classes[rule.positive])


def _filled(text: str, rule: Rule, sample: Sample) -> str:
    answered = ", among those that it answers," if rule.kind == "abstain" else ""
    return text.format(positive=_positive(rule, sample), answered=answered).removesuffix(",")
