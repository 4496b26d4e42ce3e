"""A finished run, as `fit` and `load` return it."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence
from pacbayes_jax.bounds._statement import Statement, as_html
from pacbayes_jax.data._input_format import InputFormat

if TYPE_CHECKING:
    from pacbayes_jax._api.fixed_network import FixedNetwork
    from pacbayes_jax._methods.predictors import Predictor
    from pacbayes_jax.certificates import Distribution


class Origin(NamedTuple):
    """Gives a run's other parts when they are first needed, from memory or from its folder."""

    config: Callable[[], dict[str, Any]]
    arrays: Callable[[], Arrays]
    predictor: "Callable[[Arrays], Predictor] | None"
    noise: Any = "gaussian"
    labels: np.ndarray | None = None  # As the caller spelt them.


class Result:
    """A finished run of any kind. Print it, or show it in a notebook, for its bounds in plain words.

    If the run is part of a sweep, every bound here is corrected for that search.

    Attributes:
        assumptions: What the bounds assume beyond independent examples, in whole sentences.
        baseline: The error of always answering the commonest class, or the median. None for your own task.
    """

    def __init__(self, record: Record, origin: Origin) -> None:
        self._record, self._origin = record, origin
        self.assumptions: tuple[str, ...] = record.sample.assumptions
        self.baseline: float | None = record.sample.baseline

    @functools.cached_property
    def statements(self) -> tuple[Statement, ...]:
        """What the run guarantees, with the confidence, the assumptions and the notes."""
        return tuple(self._record.statements)

    @property
    def certificate(self) -> Any:
        """The numbers behind the main bound, as a `bounds.Certificate` or as `gp.certify` returns them.

        It is None for a plain network. For your own method it has the `.bound` and your `.numbers`.
        """
        assert self._record.evidence
        return self._record.evidence.certificate_for(self.statements)

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings and the search that bear on the bounds, in whole sentences."""
        of_statements = (note for each in self.statements for note in each.notes)
        return tuple(dict.fromkeys([*self._record.sample.notes, *of_statements]))

    @property
    def bound(self) -> float | None:
        """The first statement's bound, or None. A regression's is in the target's units."""
        return self.statements[0].bound if self.statements else None

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        """The run's settings, by their dotted paths, such as "prior.scale"."""
        return self._origin.config()

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the network's outputs. A regression has none."""
        if self._origin.labels is not None:
            return self._origin.labels.copy()
        return typed_labels(self._record.sample.inputs or self._predictor.inputs)

    def predict(self, x: Any) -> np.ndarray:
        """Answers for new examples, by the predictor that `bound` covers."""
        return self._answers(x, "own", None)

    def save(self, dir: str | os.PathLike[str]) -> None:
        """Writes a run's folder, for `load`, `pacbayes verify` and `pacbayes predict`.

        No example is saved, except by a function-space run, which predicts from them.

        Args:
            dir: A local folder, which must not hold another run.
        """
        from pacbayes_jax._runs.store.saving import save

        save(dir, dict(self.config), self._record, self._arrays)

    def __repr__(self) -> str:
        from pacbayes_jax._methods.summary import summary

        return summary(self._record)

    def _repr_html_(self) -> str | None:
        return as_html(self.statements) or None

    @functools.cached_property
    def _arrays(self) -> Arrays:
        return self._origin.arrays()

    @functools.cached_property
    def _predictor(self) -> "Predictor":
        assert self._origin.predictor
        return self._origin.predictor(self._arrays)

    def _answers(self, x: Any, predictor: str, seed: int | None) -> np.ndarray:
        outputs = self._predictor.outputs_with_warnings(x, predictor, seed)
        answers, rule = self._predictor.answers(outputs, predictor)
        return rule.labels(answers, self.classes) if self._record.sample.measure.has_classes else answers


class Fitted(Result):
    """A trained and certified network. It has the attributes of every `Result`, and these.

    Attributes:
        holdout: The hold-out bound of a learnt prior's mean network, or None for a data-free prior.
        test_error: The errors of the "stochastic", "mean" and "ensemble" predictors on the test examples.
            They are estimates, and are None if no examples were kept for testing.
    """

    def __init__(self, record: Record, origin: Origin) -> None:
        super().__init__(record, origin)
        assert isinstance(record.evidence, NetworkEvidence)
        self._evidence, self.holdout = record.evidence, record.evidence.holdout
        self.test_error: dict[str, float | None] = record.evidence.test_error._asdict()

    @property
    def network(self) -> "FixedNetwork | None":
        """The one fixed network that the run ends with, and its own certificate. None if it has none."""
        from pacbayes_jax._api.fixed_network import FixedNetwork

        if self._evidence.network is None:
            return None
        statement = next(each for each in self.statements if each.predictor == "network")
        return FixedNetwork(self._evidence.network, self._evidence.rates, statement, self)

    @property
    def prior(self) -> "Distribution":
        """The prior, as a `certificates.Distribution` over the network's arrays.

        Learnt scales have seen the bound examples, so a bound of your own must pay `certificate.num_priors`.
        """
        return self._distribution("prior")

    @property
    def posterior(self) -> "Distribution":
        """The posterior, which can be the prior for examples that it never saw."""
        return self._distribution("posterior")

    def predict(self, x: Any, *, predictor: str = "stochastic", seed: int | None = None) -> np.ndarray:
        """Answers for new examples.

        Args:
            x: A batch of examples like those of the run. A DataFrame's columns are matched by name. A run
                with an encoder takes its pictures or texts, not their features.
            predictor: "stochastic" draws fresh weights for each example, and is what the certificate covers.
                "network" is the fixed network, which has its own. "mean" and "ensemble" are not certified.
            seed: Makes the draws repeatable. Calls with one seed share their draws, so leave it out when you
                label examples one call at a time.

        Returns:
            For each example, a label like those of the run, a regression's number in the target's units, or
            the network's outputs for your own task.
        """
        return self._answers(x, predictor, seed)

    def _distribution(self, which: str) -> "Distribution":
        from pacbayes_jax._methods.pac_bayes.weights import distribution
        from pacbayes_jax.certificates._distributions import FAMILIES

        if which == "posterior" and not self._evidence.kl_checked:
            return self._predictor.posterior  # type: ignore[attr-defined]
        noise = self._origin.noise
        family = FAMILIES.get(noise) if isinstance(noise, str) else None
        return distribution(self._arrays, which, family or self._predictor.posterior.family)  # type: ignore[attr-defined]


class WithParticle(Result):
    """A function-space run that keeps a predictor."""

    def predict(self, x: Any, *, predictor: str = "particle", seed: int | None = None) -> np.ndarray:
        """Takes the arguments of `gp.KernelCertificate.predict`."""
        return self._answers(x, predictor, seed)


def result_of(record: Record, origin: Origin) -> Any:
    if isinstance(record.evidence, NetworkEvidence):
        return Fitted(record, origin)
    has_particle = any(each.predictor == "particle" for each in record.statements)
    return (WithParticle if has_particle else Result)(record, origin)


def config_of(settings: Any) -> dict[str, Any]:
    from pacbayes_jax._runs.config.spec import Namer  # Most calls never ask for it.

    return Namer().config_of(settings)


def typed_labels(inputs: InputFormat) -> np.ndarray:
    """A folder keeps the classes' names as text. They are numbers or Booleans again, unless y was text."""
    names = np.array(inputs.classes)
    if inputs.labels_are_text:
        return names
    if set(names) == {"False", "True"}:
        return names == "True"
    for kind in (np.int64, np.float64):
        with contextlib.suppress(ValueError, OverflowError):
            return names.astype(kind)
    return names
