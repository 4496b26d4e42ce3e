"""The rule that turns a predictor's outputs into answers, and which rows each rate then counts."""

from typing import NamedTuple

import numpy as np
from scipy import special

NO_CLASS = -1  # The answer of a predictor that abstains, or that names a class which no example has.

Outcomes = dict[str, tuple[np.ndarray, np.ndarray]]  # For each rate, the rows that count and their losses.


class Scores(NamedTuple):
    """`best` is each row's likeliest class or a regression's number. `probabilities` has a column a class."""

    best: np.ndarray
    probabilities: np.ndarray | None = None


def scores_of(outputs: np.ndarray, are_logits: bool) -> Scores:
    """`outputs` has an answer for each row, or a score for each row and class."""
    if outputs.ndim == 1:
        return Scores(outputs)
    scores = outputs.astype(np.float64)
    return Scores(scores.argmax(axis=1), special.softmax(scores, axis=1) if are_logits else scores)


class Rule(NamedTuple):
    """What the `threshold` means depends on the `kind`.

    - "best": nothing. The answer is the likeliest class, or the predicted number.
    - "score": the answer is the class `positive` where its probability is at least the threshold.
    - "abstain": there is an answer only where the likeliest class's probability is at least the threshold.
    - "interval": the target is said to lie within the threshold of the predicted number.
    """

    kind: str = "best"
    threshold: float | None = None
    positive: int | None = None

    def answers(self, scores: Scores) -> np.ndarray:
        if self.kind not in ("score", "abstain"):
            return scores.best
        assert scores.probabilities is not None and self.threshold is not None
        if self.kind == "abstain":
            return np.where(scores.probabilities.max(axis=1) >= self.threshold, scores.best, NO_CLASS)
        assert self.positive is not None
        is_flagged = scores.probabilities[:, self.positive] >= self.threshold
        return (is_flagged if self.positive else ~is_flagged).astype(np.int8)

    def labels(self, answers: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Spells class numbers as labels, with None where the predictor abstains."""
        if self.kind != "abstain":
            return classes[answers]
        return np.where(answers == NO_CLASS, np.array(None), classes.astype(object)[answers])

    def interval(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.threshold is not None
        return predictions - self.threshold, predictions + self.threshold

    def outcomes(self, scores: Scores, y: np.ndarray, max_error: float) -> Outcomes:
        """A regression has a `max_error`. Where a classifier abstains, the row counts in "answered" alone."""
        answers, every = self.answers(scores), np.ones(len(y), bool)
        if max_error:
            found = {"error": (every, np.fmin(np.abs(answers - y) / max_error, 1))}  # A NaN counts as 1.
            if self.kind == "interval":
                low, high = self.interval(answers)
                found["coverage"] = (every, ~((low <= y) & (y <= high)))
            return found
        is_answered = answers != NO_CLASS if self.kind == "abstain" else every
        found = {"error": (is_answered, answers != y)}
        if self.kind == "abstain":
            found["answered"] = (every, ~is_answered)
        if self.positive is not None:
            is_positive, is_flagged = y == self.positive, answers == self.positive
            found["sensitivity"] = (is_answered & is_positive, ~is_flagged)
            found["specificity"] = (is_answered & ~is_positive, is_flagged)
            found["precision"] = (is_flagged, ~is_positive)
            found["npv"] = (is_answered & ~is_flagged, is_positive)
        return found
