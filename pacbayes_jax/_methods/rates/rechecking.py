"""Checks stated rates. A run stores its outputs, so that rounding on another processor moves no threshold."""

import dataclasses

import numpy as np

from pacbayes_jax._methods.audit import Audit
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.rates.evidence import RatesEvidence
from pacbayes_jax._methods.rates.measuring import Question
from pacbayes_jax._methods.rates.rule import Scores
from pacbayes_jax._methods.rates.settings import Rates

ROUNDING = 1e-4  # How far another processor or batch size may move an output, relative to the outputs' size.


def differing(ours: np.ndarray, theirs: np.ndarray, rounding: float = ROUNDING) -> int:
    """Counts the rows whose outputs differ by more than rounding."""
    if ours.shape != theirs.shape:
        return len(ours)
    if ours.dtype.kind != "f" or theirs.dtype.kind != "f":
        return int(np.count_nonzero((ours != theirs).reshape(len(ours), -1).any(axis=1)))
    ours, theirs = ours.reshape(len(ours), -1), theirs.reshape(len(ours), -1)
    sizes = np.abs(np.where(np.isfinite(theirs), theirs, 0)).max(axis=1, keepdims=True)
    leeway = rounding * np.maximum(sizes, np.median(sizes))
    return int(np.count_nonzero(~np.isclose(ours, theirs, 0, leeway, equal_nan=True).all(axis=1)))


def check_outputs(audit: Audit, stored: np.ndarray, found: np.ndarray, rounding: float = ROUNDING) -> None:
    count = differing(stored, found, max(rounding, ROUNDING))
    audit.require(
        not count, f"The predictor's outputs for {count:,} of the examples are not the stored ones."
    )
    audit.passed.append("The predictor's outputs, found again, are the stored ones.")


def check_rates(problem: Problem, settings: Rates, stated: RatesEvidence, scores: Scores) -> None:
    found = Question.of(problem, settings).evidence(scores, searches=list(stated.points))
    points = {
        size: each._replace(test_error=stated.points[size].test_error) for size, each in found.points.items()
    }
    found = dataclasses.replace(found, points=points, predictor=stated.predictor)
    problem.audit.require_equal(stated, found, "rates")
    problem.audit.require_equal(found, stated, "The rates that were counted again")
    problem.audit.passed.append("The threshold, if any, and every limit follow from those outputs.")
