"""What a fixed predictor's result offers of its rates and its operating point."""

import abc
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.rates.evidence import RatesEvidence
from pacbayes_jax._methods.rates.rule import Rule


class Limits(abc.ABC):
    """The limits that hold together with `bound`.

    Attributes:
        limits: Lower limits by name: "sensitivity", "specificity", "precision" and "npv" where a class is
            positive, "answered" for a predictor that abstains, and "coverage" for an interval.
        subgroups: For each subgroup's name, the same lower limits, and an upper limit as "error".
        threshold: The least score that counts as positive or that is answered, or an interval's half-width.
            It is None where the answer is simply the likeliest class.
    """

    def __init__(self, rates: RatesEvidence | None) -> None:
        self._rule = rates.point.rule if rates else Rule()
        overall, subgroups = (rates.point.overall, rates.point.subgroups) if rates else ({}, {})
        self.threshold: float | None = self._rule.threshold
        self.limits: dict[str, float] = {
            name: rate.limit for name, rate in overall.items() if name != "error"
        }
        self.subgroups: dict[str, dict[str, float]] = {
            subgroup: {name: rate.limit for name, rate in own.items()} for subgroup, own in subgroups.items()
        }

    @abc.abstractmethod
    def predict(self, x: Any) -> np.ndarray:
        """Answers for new examples, at the operating point."""

    def interval(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Gives a regression's certified intervals.

        Args:
            x: A batch of examples, as for `predict`.

        Returns:
            The intervals' lower and upper ends.
        """
        if self._rule.kind != "interval":
            raise InputError('No interval was certified. Ask for one, as in at_least={"coverage": 0.9}.')
        return self._rule.interval(self.predict(x))
