"""A given predictor with its limits, as `certify` and `load` return it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pacbayes_jax._api.limits import Limits
from pacbayes_jax._api.results import Origin, Result
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.given.adapters import model_of
from pacbayes_jax._methods.given.calling import Model, as_certified
from pacbayes_jax._methods.given.outputs import read_outputs
from pacbayes_jax._methods.given.settings import GivenSettings
from pacbayes_jax._methods.rates.evidence import Described, RatesEvidence
from pacbayes_jax._methods.rates.rechecking import differing
from pacbayes_jax._methods.rates.rule import NO_CLASS, scores_of
from pacbayes_jax.data._arrays import column_names
from pacbayes_jax.data._tables.headings import with_columns

Probes = tuple[Any, np.ndarray]  # A few examples, and the outputs that the certified predictor gave them.


class Certified(Result, Limits):
    """A predictor that you already had, with its limits. Print it for those in plain words.

    It has the attributes of every `Result`, and `limits`, `subgroups` and `threshold`. `bound` is an upper
    limit on the error. That is among the answered examples if the predictor abstains, and in the target's
    units for a regression.
    """

    def __init__(
        self,
        record: Record,
        origin: Origin,
        settings: GivenSettings,
        model: Callable[[], Model],
        probes: Probes | None = None,
    ) -> None:
        assert isinstance(record.evidence, RatesEvidence) and record.evidence.predictor
        Result.__init__(self, record, origin)
        Limits.__init__(self, record.evidence)
        self._described, self._settings = record.evidence.predictor, settings
        self._model, self._probes = functools.cache(model), probes

    def predict(self, x: Any) -> np.ndarray:
        """Answers for new examples, at the certified operating point.

        Args:
            x: A batch of examples, as the predictor takes them. A DataFrame's columns are matched by name.

        Returns:
            A label for each example, or None where it abstains, or a regression's number.
        """
        model, inputs = self._model(), self._record.sample.inputs
        assert inputs
        if self._probes and differing(model.outputs(self._probes[0]), self._probes[1]):
            raise InputError(
                f"The predictor {model.name} has changed since it was certified. Certify it again."
            )
        if column_names(x) is not None and not model.columns:
            x = with_columns(x, inputs.names, "x")
        outputs = model.outputs(model.prepared(x))
        gives_labels = inputs.classes and outputs.ndim == 1 and not self._settings.needs_scores
        if gives_labels and not model.hash:
            return outputs
        # An ONNX file may spell numbers or Booleans as text, so its labels are looked up among the classes.
        found = read_outputs(outputs, self._described, inputs.classes, self._settings)
        if gives_labels and (found == NO_CLASS).any():
            return outputs
        answers = self._rule.answers(scores_of(found, self._described.gives_logits))
        return self._rule.labels(answers, self.classes) if inputs.classes else answers


def supplied_model(given: Any, settings: GivenSettings, described: Described) -> Model:
    """Returns the predictor of a stored run. Only an ONNX file can be recognised again."""
    if (predictor := settings.predictor.file if given is None else given) == "":
        raise InputError("The folder holds no predictor. Pass it to load, or use pacbayes predict on a file.")
    return as_certified(model_of(predictor, settings.needs_scores), described)
