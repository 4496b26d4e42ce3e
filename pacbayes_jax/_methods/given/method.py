"""A predictor that the user already has, as a `Method`. All its examples are bound examples."""

import dataclasses
from typing import Any, cast

import numpy as np

from pacbayes_jax._methods.audit import Audit
from pacbayes_jax._methods.evidence import Measure, Sample
from pacbayes_jax._methods.given.examples import Scored, as_arrays
from pacbayes_jax._methods.given.settings import GivenSettings
from pacbayes_jax._methods.interface import Arrays, Method, Outcome
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.rates.evidence import RatesEvidence
from pacbayes_jax._methods.rates.measuring import Question
from pacbayes_jax._methods.rates.rechecking import check_outputs, check_rates
from pacbayes_jax._methods.rates.rule import scores_of
from pacbayes_jax._methods.source import Source
from pacbayes_jax.bounds._groups import example_weights
from pacbayes_jax.data._cautions import classes_assumption, subgroups_assumption
from pacbayes_jax.data._dependence import independence
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._splits import PartGroups, Splits

UNSEEN = (
    "The predictor never saw these examples, in its training, in its tuning or in being chosen. No program "
    "can check that. If it did, the limits may be false."
)


@dataclasses.dataclass(frozen=True)
class GivenPredictor(GivenSettings, Method):
    def prepare(self, source: Source) -> Problem:
        examples, data = cast(Scored, source.dataset), source.settings.data
        rows, none, groups = np.arange(len(examples.train.y)), np.arange(0), examples.groups
        empty, parts = examples.train.take(none), None if groups is None else PartGroups(none, groups, none)
        splits = Splits(empty, examples.train, empty, none, rows, examples.classes, (), (), parts)
        assumptions = [UNSEEN, *independence(examples.signs, source.is_independent)]
        assumptions += [classes_assumption(examples.class_names)] * examples.has_read_classes
        counts = (
            np.bincount(examples.train.y, minlength=examples.classes).tolist() if examples.classes else []
        )
        zeros = [0] * examples.classes
        sample = Sample(
            name=data.title,
            fingerprint=examples.fingerprint(),
            test_size=0,
            measure=Measure.of_regression(data.max_error) if data.max_error else Measure(),
            baseline=_baseline(examples, data.max_error),
            notes=(*examples.notes, *(sign.text for sign in examples.signs)),
            assumptions=(*assumptions, *subgroups_assumption(examples)),
            class_counts={"prior": zeros, "bound_set": counts, "test": zeros} if counts else None,
            groups=source.group_counts(splits),
            inputs=InputFormat(
                examples.class_names, examples.classes, examples.names, examples.labels_are_text
            ),
        )
        task = cast(Any, None)  # Nothing trains, so no loss is needed in JAX.
        problem = Problem(source.settings, task, examples, splits, sample, surprises=sample.notes)
        return dataclasses.replace(problem, audit=source.audit or Audit(), finished=source.finished)

    def run(self, problem: Problem) -> Outcome:
        examples = cast(Scored, problem.dataset)
        scores = scores_of(examples.train.x, examples.predictor.gives_logits)
        evidence = Question.of(problem, self.rates).evidence(scores)
        evidence = dataclasses.replace(evidence, predictor=examples.predictor)
        return Outcome(evidence, as_arrays(examples), device="cpu")

    def recheck(self, problem: Problem, arrays: Arrays) -> RatesEvidence:
        examples, audit = cast(Scored, problem.dataset), problem.audit
        stated = problem.finished and problem.finished.evidence
        assert isinstance(stated, RatesEvidence) and stated.predictor
        audit.require_equal(
            stated.predictor, examples.predictor._replace(name=stated.predictor.name), "predictor"
        )
        if problem.settings.data.name == "arrays":
            audit.cannot_check(
                "that the folder's labels and outputs are those of the examples and the predictor"
            )
        else:
            check_outputs(audit, arrays["outputs"], examples.train.x)
        check_rates(
            problem, self.rates, stated, scores_of(arrays["outputs"], examples.predictor.gives_logits)
        )
        audit.cannot_check("that the predictor never saw these examples")
        return stated


def _baseline(examples: Scored, max_error: float) -> float:
    y = examples.train.y
    weights = example_weights(y, examples.groups, balances=False)
    if max_error:
        return float(np.average(np.minimum(np.abs(y - np.median(y)), max_error), weights=weights))
    totals = np.bincount(y, weights)
    return float(1 - totals.max() / totals.sum())
