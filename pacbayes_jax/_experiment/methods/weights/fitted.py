"""A trained run, as `fit` and `load` return it."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax import bounds
from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._experiment import datasets, encoding
from pacbayes_jax._experiment.config.field import Role
from pacbayes_jax._experiment.config.fields import Fields, paths_playing
from pacbayes_jax._experiment.config.user_code import code_hash, is_named_code, is_reference
from pacbayes_jax._experiment.methods.interface import Record, qualified
from pacbayes_jax._experiment.methods.weights import fixed_network, parts, results, wording
from pacbayes_jax._experiment.methods.weights.network_result import FixedNetwork
from pacbayes_jax._experiment.methods.weights.protocol import Stream, stream_key
from pacbayes_jax._experiment.result import Result
from pacbayes_jax._experiment.store.folder import RunFolder
from pacbayes_jax._experiment.store.stored import StoredRun, weights_are_intact
from pacbayes_jax.certificates import Distribution, Network, sample_outputs
from pacbayes_jax.certificates._distributions import FAMILIES
from pacbayes_jax.certificates._network import outputs_of
from pacbayes_jax.certificates._predictors import ensemble_probabilities
from pacbayes_jax.data._new_examples import NewExamples, prepared
from pacbayes_jax.models import _behaviour
from pacbayes_jax.models._behaviour import Match
from pacbayes_jax.models._encoders.interface import Encoder
from pacbayes_jax.models._users import example_like

NO_RECORD = "This folder has no record of its model's code, so an edit to that would go unnoticed."

_PREDICTORS = ("network", "stochastic", "mean", "ensemble")


@dataclasses.dataclass
class Parts:
    """What predicts. A stored run's parts are read when they are first needed."""

    arrays: results.Arrays
    network: Network
    posterior: Distribution
    inputs: dict[str, Any]
    match: Match | None = Match.SAME  # None means that the folder has no record of its code.
    encoder: Encoder | None = None


class Labelling(NamedTuple):
    """A file's examples by name, their logits, the statements that cover those, and why any does not."""

    names: list[str]
    classes: list[str]
    logits: np.ndarray
    statements: list[bounds.Statement]
    doubts: list[str]


class Fitted(Result):
    """A trained and certified network. It has the attributes of every `Result`, and these.

    Attributes:
        holdout: The hold-out bound of a learnt prior's mean network, or None for a data-free prior.
        test_error: The errors of the "stochastic", "mean" and "ensemble" predictors on the test examples.
            They are estimates, and are None if no examples were kept for testing.
    """

    def __init__(
        self, config: Fields, result: Record, source: Parts | StoredRun, labels: np.ndarray | None = None
    ) -> None:
        certificate = bounds.Certificate(**result["certificate"]) if result["certificate"] else None
        statements = [qualified(each, result) for each in wording.claims(result)]
        super().__init__(config, result, statements, certificate, wording.summary(result))
        self.holdout = bounds.HoldoutBound(**result["holdout"]) if result["holdout"] else None
        self.test_error: dict[str, float | None] = dict(result["test_error"])
        self._result, self._source, self._labels = result, source, labels

    @property
    def network(self) -> FixedNetwork | None:
        """The one fixed network that the run ends with, and its own certificate. None if it has none."""
        if (stated := fixed_network.stated(self._result)) is None:
            return None
        logits = functools.partial(self._logits_with_warnings, predictor="network", seed=None)
        return FixedNetwork(
            stated, network_statement(self._result), lambda: self.classes, logits, self._variables
        )

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the network's outputs."""
        if self._labels is not None:
            return self._labels.copy()
        return typed_labels(self._result.get("inputs") or self._parts.inputs)

    @property
    def prior(self) -> Distribution:
        """The prior, as a `certificates.Distribution` over the network's arrays."""
        return results.distribution(self._arrays, "prior", self._family)

    @property
    def posterior(self) -> Distribution:
        """The posterior, which can be the prior for examples that it never saw."""
        return results.distribution(self._arrays, "posterior", self._family)

    def predict(self, x: Any, *, predictor: str = "stochastic", seed: int | None = None) -> np.ndarray:
        """Labels new examples.

        Args:
            x: A batch of examples like those of the run. A DataFrame's columns are matched by name. A run
                with an encoder takes its pictures or texts, not their features.
            predictor: "stochastic" draws fresh weights for each example, and is what the certificate covers.
                "network" is the fixed network, which has its own. "mean" and "ensemble" are not certified.
            seed: Makes the draws repeatable. Calls with one seed share their draws, so leave it out when you
                label examples one call at a time.

        Returns:
            One label for each example, like those that the run was trained on.
        """
        return self.classes[self._logits_with_warnings(x, predictor, seed).argmax(axis=1)]

    def save(self, dir: str | os.PathLike[str]) -> None:
        """Writes a run's folder, for `load`, `pacbayes verify` and `pacbayes predict`. No example is saved.

        Args:
            dir: A local folder, which must not hold another run.
        """
        folder, arrays = RunFolder(local_path(dir, "dir")), self._arrays
        # A sweep's run keeps what it paid for the search, now as if it had declared that from the start.
        paid = self._result["certificate"] or self._result["holdout"] or {}
        config = dict(self.config) | {
            f"certificate.{name}": paid[name] for name in ("num_priors", "num_candidates") if name in paid
        }
        with folder.locked(), folder.explaining_write_errors():
            if folder.sound_result() != self._result:
                if (folder.path / "config.json").exists():
                    raise InputError(f"{folder.path} already holds a run. Save to another folder.")
                folder.refuse_outputs("run")
                folder.claim(config, self._result["data"]["fingerprint"])
            folder.write_weights(arrays)
            folder.write_json("result.json", self._result)

    @functools.cached_property
    def _arrays(self) -> results.Arrays:
        return self._source.arrays if isinstance(self._source, Parts) else intact_weights(self._source)

    @property
    def _family(self) -> Any:
        return FAMILIES.get(self.config["noise"]) or self._parts.posterior.family

    @functools.cached_property
    def _parts(self) -> Parts:
        return self._source if isinstance(self._source, Parts) else stored_parts(self._source, self._arrays)

    @property
    def _preprocessing(self) -> results.Arrays:
        return results.group(self._arrays, "fixed/preprocessing/")

    def _doubts(self) -> list[str]:
        reasons = {
            "its bound does not pay for the search that chose it": self._result.get("adaptive"),
            "the code has been edited since it was certified; pacbayes verify can check it": self._parts.match
            is Match.EDITED,
        }
        return [reason for reason, applies in reasons.items() if applies]

    def _variables(self) -> Any:
        for reason in self._doubts():
            warn(f"These variables are NOT CERTIFIED: {reason}.")
        weights = fixed_network.weights_of(self._result, self._arrays)
        return self._parts.network.variables({name: jnp.array(each) for name, each in weights.items()})

    def _logits_with_warnings(self, x: Any, predictor: str, seed: int | None) -> np.ndarray:
        x, new = network_inputs(x, self._parts.inputs, self._preprocessing, self._parts.encoder)
        for reason in (*self._doubts(), *new.doubts):
            warn(f"These predictions are NOT CERTIFIED: {reason}.")
        return self._logits(x, predictor, seed)

    def _logits(self, x: np.ndarray, predictor: str, seed: int | None) -> np.ndarray:
        if predictor not in _PREDICTORS:
            raise InputError(f"The predictor is {predictor!r}, but must be one of: {', '.join(_PREDICTORS)}.")
        if seed is not None and not 0 <= seed < 2**32:
            raise InputError(f"The seed is {seed}, but must be a whole number from 0 to 2^32 - 1.")
        network, weights = self._parts.network, self._parts.posterior
        if predictor == "mean" or not weights.scale:
            return outputs_of(network, weights.loc, x)
        if predictor == "network":
            required_network(self.config, self._result)
            return outputs_of(network, fixed_network.weights_of(self._result, self._arrays), x)
        key = stream_key(
            int(np.random.default_rng().integers(2**32)) if seed is None else seed, Stream.PREDICTION
        )
        if predictor == "stochastic":
            return sample_outputs(key, network, weights, x)
        with np.errstate(divide="ignore"):
            return np.log(ensemble_probabilities(key, network, weights, x), dtype=np.float64)


def network_inputs(
    given: Any,
    inputs: Record,
    preprocessing: results.Arrays,
    encoder: Encoder | None,
    shows_progress: bool = False,
) -> tuple[np.ndarray, NewExamples]:
    """Prepares a batch of new examples, or a file of them, as the run's own were."""
    new = prepared(given, inputs, preprocessing)
    x = encoding.new_inputs(encoder, inputs["encoder"], new, shows_progress) if encoder else new.x
    assert x is not None
    return x, new


def label_file(
    fitted: Fitted, path: Path, predictor: str, seed: int | None, shows_progress: bool = False
) -> Labelling:
    inputs = fitted._parts.inputs
    x, new = network_inputs(path, inputs, fitted._preprocessing, fitted._parts.encoder, shows_progress)
    logits = fitted._logits(x, predictor, seed)
    if fitted._parts.match is None:
        warn(NO_RECORD)
    is_plain = not fitted._parts.posterior.scale  # It has one network, whatever the predictor is called.
    statements = [each for each in fitted.statements if is_plain or each.predictor == predictor]
    doubts = [f"this run has no bound for the {predictor} predictor"] * (not statements) + fitted._doubts()
    names = new.names or list(map(str, range(len(x))))
    return Labelling(names, inputs["classes"], logits, statements, [*doubts, *new.doubts])


def required_network(config: Mapping[str, Any], result: Record) -> Record:
    """Returns what the result states of its fixed network, or says how to get one."""
    if stated := fixed_network.stated(result):
        return stated
    if "network" not in result:
        cause, cure = "it is from an earlier release, and held no examples out", ""
    elif config["network.method"] == "none":
        cause, cure = "network.method is none", " with network.method=auto"
    else:
        cause = "it held no examples out, and has no certified posterior with gaussian or laplace noise"
        cure = " with prior.fraction above 0"
    raise InputError(
        f"This run has no certified fixed network: {cause}. Train it again{cure}, in a new folder."
    )


def network_statement(result: Record) -> bounds.Statement:
    return qualified(next(each for each in wording.claims(result) if each.predictor == "network"), result)


def code_match(config: Fields, result: Record, network: Network, weights: Distribution) -> Match | None:
    """Compares the supplied model and noise with those that were certified. None means no record."""
    if signature := result.get("model"):
        found = _behaviour.signature(network, weights, result["inputs"])
        return _behaviour.compare(signature, found or {}, _behaviour.rounding_of(network))
    supplied = [config[path] for path in ("model.name", "noise") if is_reference(config[path])]
    if not supplied:
        return Match.SAME
    # The first folders have only a hash of the files, which may take in code that was not supplied.
    used = [config[path] for path in paths_playing(Role.CODE, config) if is_reference(config[path])]
    if not (config["code"] and all(map(is_named_code, supplied)) and _modules(used) <= _modules(supplied)):
        return None
    return Match.SAME if code_hash(supplied) == config["code"] else Match.EDITED


def _modules(references: Sequence[str]) -> set[str]:
    return {reference.partition(":")[0] for reference in references}


def intact_weights(run: StoredRun) -> results.Arrays:
    arrays = run.folder.read_weights()
    if not weights_are_intact(run.result, arrays):
        raise InputError(f"{run.folder.path / 'weights.npz'} is not the file that was certified. Restore it.")
    return arrays


def stored_parts(run: StoredRun, arrays: results.Arrays) -> Parts:
    config, inputs = run.config(), run.result.get("inputs")
    if inputs is None:  # The earliest folders do not describe their inputs.
        dataset = datasets.load_dataset(config)
        splits = datasets.split_by(config, dataset, config["prior.fraction"])
        inputs = datasets.describe_inputs(dataset, splits, datasets.class_names(dataset))
    example = example_like(jax.ShapeDtypeStruct((1, *inputs["shape"]), np.dtype(inputs["type"])))
    network, _ = parts.network_for(config, example, tuple(inputs["classes"]), run.result)
    posterior = results.distribution(arrays, "posterior", parts.family_for(config))
    shapes = [
        {name: array.shape for name, array in each.items()} for each in (network.template, posterior.loc)
    ]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"The weights in {run.folder.path} are not those of {config['model.name']}. Name the run's model."
        )
    if (match := code_match(config, run.result, network, posterior)) is Match.DIFFERENT:
        raise InputError(
            f"The model or noise that you named gives other outputs than the one certified in "
            f"{run.folder.path}, so its code has been edited or is another's. Restore the code, or train "
            "again."
        )
    encoder = encoding.encoder_for(config, inputs["encoder"]) if inputs.get("encoder") else None
    if encoder and encoding.is_edited(encoder, inputs["encoder"]):
        match = Match.EDITED
    return Parts(arrays, network, posterior, inputs, match, encoder)


def typed_labels(inputs: dict[str, Any]) -> np.ndarray:
    """A folder keeps the classes' names as text. They are numbers or Booleans again, unless y was text."""
    names = np.array(inputs["classes"])
    if inputs.get("labels_are_text"):
        return names
    if set(names) == {"False", "True"}:
        return names == "True"
    for kind in (np.int64, np.float64):
        with contextlib.suppress(ValueError, OverflowError):
            return names.astype(kind)
    return names
