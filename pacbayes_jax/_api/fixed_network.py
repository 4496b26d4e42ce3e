"""A run's fixed network, as `Fitted.network` offers it."""

from typing import Any

import numpy as np
from scipy import special

from pacbayes_jax._api.limits import Limits
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.pac_bayes.fixed_network import ClassBound, FixedBound
from pacbayes_jax._methods.rates.evidence import RatesEvidence
from pacbayes_jax.bounds import Statement


class FixedNetwork(Limits):
    """One set of weights with a certificate of its own. Print it for that statement in plain words.

    If the run is part of a sweep, every bound here is corrected for that search. If it asked for rates, the
    network has `limits`, `subgroups` and `threshold`, and it is bounded and answers at that threshold.

    Attributes:
        bound: The upper limit on its error on new examples. With groups, that is the share of a new group's
            rows that it gets wrong, on average over groups.
        per_class: For each label, the `.bound` on the share of that class which it gets wrong, with
            `.errors`, `.n` and `.test_error`. They hold together with `bound`. It is empty unless the run
            had `per_class=True`. With groups, each is an average over the groups that have the class, and
            no bound on the share of all its rows.
        statement: The bound with its confidence, its assumptions and its notes.
        method: "holdout" for a network that never saw the bound examples, or "draw" for one that was drawn
            from the posterior.
        errors: Its errors on the bound examples. With groups, it is the sum of each group's error rate.
        n: The number of bound examples, or of their groups.
        delta: The chance that the statement fails.
        test_error: Its error on the test examples, which is an estimate, or None if there are none.
        log_ratio: The log of the posterior's density over the prior's at the draw, or None for "holdout".
        log_choices: The log of the number of draws that it was chosen among, or None for "holdout".
    """

    def __init__(
        self, stated: FixedBound, rates: RatesEvidence | None, statement: Statement, fitted: Any
    ) -> None:
        super().__init__(rates)
        self._fitted, self._trained_on = fitted, fitted._record.sample.fingerprint
        self.statement: Statement = statement
        self.bound: float = statement.bound
        self.method: str = stated.method
        self.errors: float = stated.errors
        self.n: int = stated.n
        if rates:
            _, measured, self.n = rates.point.overall["error"]
            self.errors = self.n * (measured or 0)
        self.delta: float = stated.delta
        self.test_error: float | None = statement.test_error
        self.log_ratio: float | None = stated.log_ratio
        self.log_choices: float | None = stated.log_choices
        self.per_class: dict[Any, ClassBound] = {}
        if stated.per_class:
            # As Python values, NumPy's dates would no longer equal those that the user gave.
            keys = list(self.classes) if self.classes.dtype.kind in "mM" else self.classes.tolist()
            self.per_class = dict(zip(keys, stated.per_class.values(), strict=True))

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the network's outputs."""
        return self._fitted.classes

    @property
    def held_out(self) -> np.ndarray:
        """The positions of the bound examples among the run's. They can `certify` a quantised copy of it."""
        if self.method != "holdout":
            raise InputError("This network learnt from the bound examples, so none was held out.")
        return np.sort(self._fitted._arrays["bound_indices"])

    @property
    def variables(self) -> Any:
        """A copy of its arrays, for `model.apply(variables, x)` in Linen or `nnx.update(model, variables)`.

        The module must run in inference mode, and get its inputs as the run gave them: uint8 divided by 255,
        and a table's rows encoded. A regression's output needs `target_scaling`.
        """
        return self._fitted._predictor.variables()

    @property
    def target_scaling(self) -> tuple[float, float] | None:
        """A regression predicts `centre + spread * output`, and this is that pair. Otherwise None."""
        return self._fitted._record.sample.inputs and self._fitted._record.sample.inputs.target_scaling

    def predict(self, x: Any) -> np.ndarray:
        """Answers for new examples, always in the same way.

        Args:
            x: A batch of examples like those of the run. A DataFrame's columns are matched by name.

        Returns:
            For each example, what `Fitted.predict` gives.
        """
        return self._fitted.predict(x, predictor="network")

    def predict_proba(self, x: Any) -> np.ndarray:
        """Gives the softmax of the network's outputs. Only the largest is certified, as the label.

        Args:
            x: A batch of examples, as for `predict`.

        Returns:
            A row for each example, with a column for each of `classes`.
        """
        if self.statement.loss:
            raise InputError("Only a classifier has probabilities. Use predict.")
        return probabilities_of(self._fitted._predictor.outputs_with_warnings(x, "network", None))

    def __repr__(self) -> str:
        return repr(self.statement)

    def _repr_html_(self) -> str:
        return self.statement._repr_html_()


def probabilities_of(logits: np.ndarray) -> np.ndarray:
    """In float64, so that two logits which differ do not round to one probability."""
    return special.softmax(logits.astype(np.float64), axis=1)
