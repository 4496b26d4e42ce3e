"""From a batch of raw examples to the outputs of what a run has certified."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._base.user_code import name_of
from pacbayes_jax._methods import encoding
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.interface import PREPROCESSING, Arrays, methods_own, under
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence
from pacbayes_jax._methods.pac_bayes.fixed_network import FixedBound
from pacbayes_jax._methods.pac_bayes.networks import family_for, network_for
from pacbayes_jax._methods.pac_bayes.protocol import Stream, stream_key
from pacbayes_jax._methods.pac_bayes.weights import distribution, fixed_weights
from pacbayes_jax._methods.rates.rule import Rule, scores_of
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax.certificates import Distribution, Network, sample_outputs
from pacbayes_jax.certificates._predictors import ensemble_probabilities, fixed_outputs
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._new_examples import NewExamples, prepared
from pacbayes_jax.models._comparison import Match

if TYPE_CHECKING:
    from pacbayes_jax.models._encoders.interface import Encoder

_PREDICTORS = ("network", "stochastic", "mean", "ensemble")


@dataclasses.dataclass
class Predictor:
    """Answers by the method's own `predict`. `match` is whether its code is the run's, if known."""

    settings: Settings
    record: Record
    inputs: InputFormat
    arrays: Arrays
    encoder: "Encoder | None"
    match: Match | None = Match.SAME

    @property
    def doubts(self) -> list[str]:
        """Why the run's bounds do not cover what this predicts."""
        reasons = {
            "its bound does not pay for the search that chose it": self.record.adaptive,
            "the code has been edited since it was certified; pacbayes verify can check it": self.match
            is Match.EDITED,
        }
        return [reason for reason, applies in reasons.items() if applies]

    def prepared(self, given: Any, shows_progress: bool = False) -> tuple[np.ndarray, NewExamples]:
        return network_inputs(
            given, self.inputs, under(PREPROCESSING, self.arrays), self.encoder, shows_progress
        )

    def outputs(self, x: np.ndarray, predictor: str, seed: int | None) -> np.ndarray:
        if predictor != "own":
            raise InputError("A method of your own has one predictor. Leave --predictor out.")
        return np.asarray(self.settings.method.predict(methods_own(self.arrays), x))

    def outputs_with_warnings(self, given: Any, predictor: str, seed: int | None) -> np.ndarray:
        x, new = self.prepared(given)
        for reason in (*self.doubts, *new.doubts):
            warn(f"These predictions are NOT CERTIFIED: {reason}.")
        return self.outputs(x, predictor, seed)

    def answers(self, outputs: np.ndarray, predictor: str) -> tuple[np.ndarray, Rule]:
        """Returns class numbers or predictions. The fixed network answers at its operating point, if any."""
        rates = self.record.evidence and self.record.evidence.rates_of_predictor()
        rule = rates.point.rule if rates and self.is_fixed_network(predictor) else Rule()
        if not self.record.sample.measure.has_classes:
            return self.in_target_units(outputs), rule
        return outputs.argmax(axis=1) if rule.kind == "best" else rule.answers(scores_of(outputs, True)), rule

    def is_fixed_network(self, predictor: str) -> bool:
        return False

    def in_target_units(self, outputs: np.ndarray) -> np.ndarray:
        scaling = self.inputs.target_scaling
        return scaling.centre + scaling.spread * outputs.astype(np.float64).ravel() if scaling else outputs


@dataclasses.dataclass(kw_only=True)
class NetworkPredictor(Predictor):
    network: Network
    posterior: Distribution

    def outputs(self, x: np.ndarray, predictor: str, seed: int | None) -> np.ndarray:
        offered = _PREDICTORS if self.record.sample.measure.has_classes else _PREDICTORS[:-1]
        if predictor not in offered:
            raise InputError(f"The predictor is {predictor!r}, but must be one of: {', '.join(offered)}.")
        if seed is not None and not 0 <= seed < 2**32:
            raise InputError(f"The seed is {seed}, but must be a whole number from 0 to 2^32 - 1.")
        if predictor == "mean" or not self.posterior.scale:
            return fixed_outputs(self.network, self.posterior.loc, x)
        if predictor == "network":
            required_network(self.settings, self.record)
            return fixed_outputs(self.network, fixed_weights(self.arrays), x)
        key = stream_key(
            int(np.random.default_rng().integers(2**32)) if seed is None else seed, Stream.PREDICTION
        )
        if predictor == "stochastic":
            return sample_outputs(key, self.network, self.posterior, x)
        with np.errstate(divide="ignore"):
            return np.log(ensemble_probabilities(key, self.network, self.posterior, x), dtype=np.float64)

    def is_fixed_network(self, predictor: str) -> bool:
        """A plain run has one network, whatever the predictor is called."""
        return predictor == "network" or not self.posterior.scale

    def variables(self) -> Any:
        for reason in self.doubts:
            warn(f"These variables are NOT CERTIFIED: {reason}.")
        return self.network.variables(
            {name: jnp.array(each) for name, each in fixed_weights(self.arrays).items()}
        )


def predictor_of(
    settings: Settings, record: Record, arrays: Arrays, network: Network | None = None
) -> Predictor:
    """Builds a trained run's network again, unless it is given."""
    inputs = record.sample.inputs
    if not (inputs and inputs.shape):
        raise InputError(
            "This run holds a bound that keeps no predictor. Give a trained run, as pacbayes train makes."
        )
    encoder = encoding.encoder_for(settings.encoder, inputs.encoder) if inputs.encoder else None
    if not isinstance(record.evidence, NetworkEvidence):
        return Predictor(settings, record, inputs, arrays, encoder)
    model = settings.method.model
    network = network or network_for(model, inputs, record)[0]
    posterior = distribution(
        arrays, "posterior", family_for(settings.method.noise), settings.method.posterior.form
    )
    shapes = [
        {name: array.shape for name, array in each.items()} for each in (network.template, posterior.loc)
    ]
    if shapes[0] != shapes[1]:
        raise InputError(f"The run's weights are not those of {name_of(model.name)}. Name the run's model.")
    return NetworkPredictor(settings, record, inputs, arrays, encoder, network=network, posterior=posterior)


def network_inputs(
    given: Any,
    inputs: InputFormat,
    preprocessing: Arrays,
    encoder: "Encoder | None",
    shows_progress: bool = False,
) -> tuple[np.ndarray, NewExamples]:
    """Prepares a batch of new examples, or a file of them, as the run's own were."""
    new = prepared(given, inputs, preprocessing)
    if encoder and inputs.encoder:
        return encoding.new_inputs(encoder, inputs.encoder, new, shows_progress), new
    assert new.x is not None
    return new.x, new


def required_network(settings: Settings, record: Record) -> FixedBound:
    """Returns what the run states of its fixed network, or says how to get one."""
    if not isinstance(record.evidence, NetworkEvidence):
        raise InputError("This run has no network of ours. Give a trained run, as pacbayes train makes.")
    if record.evidence.network:
        return record.evidence.network
    if settings.method.network.method == "none":
        cause, cure = "network.method is none", " with network.method=auto"
    elif settings.method.network_method != "none":
        cause, cure = "it is from an earlier release, and held no examples out", ""
    else:
        cause = "it held no examples out, and has no certified posterior with gaussian or laplace noise"
        cure = " with prior.fraction above 0"
    raise InputError(
        f"This run has no certified fixed network: {cause}. Train it again{cure}, in a new folder."
    )
