"""Who sees which examples, what the prior is, and which random keys serve what. Validity rests on this."""

import dataclasses
import enum
from typing import Any

import jax
import numpy as np

from pacbayes_jax import bounds, certificates, training
from pacbayes_jax._experiment.config.fields import Fields, section
from pacbayes_jax._experiment.methods.weights import parts
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, augmentation
from pacbayes_jax.certificates import Distribution, Network
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import Examples, examples_of, outputs_of
from pacbayes_jax.models._names import scale_factors
from pacbayes_jax.training._driver import Stage, Trained
from pacbayes_jax.training._recipe import PlainLearner, Recipe, Run


@enum.unique
class Stream(enum.IntEnum):
    """Each purpose has keys of its own, so a certificate never reuses one. Never change a number."""

    INITIALISATION = 0
    PRIOR_TRAINING = 1
    TRAINING = 2
    NOISE_POOL = 3
    CERTIFICATE = 4
    TEST = 5
    ENSEMBLE = 6
    BOUND_ESTIMATE = 7
    LATER_CERTIFICATES = 8
    PREDICTION = 9


def stream_key(seed: int, stream: Stream) -> jax.Array:
    """Split the returned key or fold into it, but never both, since they yield the same children."""
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream.value)


def initial_weights(config: Fields, network: Network) -> Weights:
    weights = jax.device_get(network.init(stream_key(config["seed"], Stream.INITIALISATION)))
    gain = 1 if config["model.pretrained"] else config["model.init_gain"]
    return {name: array * gain if name.endswith("kernel") else array for name, array in weights.items()}


def learns_centre(config: Fields) -> bool:
    return config["prior.fraction"] > 0 and not parts.is_plain(config)


def centre_stage(config: Fields, inputs: Inputs, data: Examples) -> Stage:
    """Trains the prior's centre as a plain network. `data` must be `centre_data`."""
    learner = PlainLearner(config["prior.dropout"], augmentation(config))
    start, loss = (
        Distribution(initial_weights(config, inputs.network), {}),
        jax.tree_util.Partial(training.cross_entropy),
    )
    return _stage("prior", Stream.PRIOR_TRAINING, config, inputs, data, learner, (start, None, loss))


def centre_data(inputs: Inputs) -> Examples:
    return examples_of(*inputs.splits.prior)


def prior_around(centre: Weights, config: Fields, network: Network) -> Distribution:
    """Any array without a scale stays exactly as it is here, since it is outside the KL."""
    factors = scale_factors(config["prior.scale_factors"], network.trainable)
    scales = {
        name: np.float32(config["prior.scale"]) * np.float32(factor) for name, factor in factors.items()
    }
    return Distribution(dict(centre), scales, parts.family_for(config))


def main_stage(config: Fields, inputs: Inputs, centre: Weights, data: Examples) -> Stage:
    """Trains the posterior, or else a plain network. `data` must be `main_data`."""
    prior = (
        Distribution(centre, {}) if parts.is_plain(config) else prior_around(centre, config, inputs.network)
    )
    goal = (prior, parts.objective_for(config, len(data.x)), parts.loss_for(config))
    return _stage("train", Stream.TRAINING, config, inputs, data, parts.learner_for(config), goal)


def main_data(config: Fields, inputs: Inputs) -> Examples:
    """A posterior trains on the bound examples. A plain network that has a hold-out bound never sees them."""
    splits = inputs.splits
    if not parts.is_plain(config):
        return examples_of(*splits.bound_set)
    if config["prior.fraction"] > 0:
        return centre_data(inputs)
    return examples_of(*map(np.concatenate, zip(splits.prior, splits.bound_set, strict=True)))


def certificate(
    config: Fields, inputs: Inputs, trained: Trained, shows_progress: bool, candidate: int = 0
) -> bounds.Certificate:
    """The key follows from the seed alone, so a resumed run repeats its draw and gets no second chance."""
    later_key = jax.random.fold_in(stream_key(config["seed"], Stream.LATER_CERTIFICATES), candidate)
    return certificates.certify(
        later_key if candidate else stream_key(config["seed"], Stream.CERTIFICATE),
        as_certified(config, inputs.network),
        trained.weights,
        trained.stage.run.prior,
        *inputs.splits.bound_set,
        **{
            name: config[f"certificate.{name}"]
            for name in ("delta", "delta_mc", "num_priors", "num_candidates")
        },
        terms=config["certificate.mc_terms"],
        progress=shows_progress and config["runtime.progress"],
    )


def as_certified(config: Fields, network: Network) -> Network:
    """A number of draws that is asked for means, for a user's network, that each meets a whole batch."""
    return dataclasses.replace(network, kernels=()) if config["certificate.mc_terms"] else network


def holdout(config: Fields, inputs: Inputs, trained: Trained) -> bounds.HoldoutBound | None:
    """Bounds the error of the one network that was learnt without the bound examples, if there is one."""
    if config["prior.fraction"] == 0:
        return None
    unseen, (x, y) = (
        trained.weights if parts.is_plain(config) else trained.stage.run.prior,
        inputs.splits.bound_set,
    )
    return holdout_of(
        config, int(certificates.zero_one(outputs_of(inputs.network, unseen.loc, x), y).sum()), len(y)
    )


def holdout_of(config: Fields, errors: int, n: int) -> bounds.HoldoutBound:
    """It has the confidence of a certificate, so that the two compare."""
    delta = config["certificate.delta"] + config["certificate.delta_mc"]
    return bounds.holdout_bound(errors, n, delta=delta, num_priors=config["certificate.num_priors"])


def _stage(
    name: str,
    stream: Stream,
    config: Fields,
    inputs: Inputs,
    data: Examples,
    learner: Any,
    goal: tuple[Any, Any, Any],
) -> Stage:
    settings = section(config, name)
    recipe = Recipe(inputs.network, learner, settings["batch_size"], parts.optimizer_for(config, name))
    rate, momentum, steps = np.array(
        [settings["learning_rate"], settings["momentum"], max(settings["steps"], 1)], np.float32
    )
    return Stage(
        name,
        recipe,
        Run(stream_key(config["seed"], stream), *goal, rate, momentum, steps),
        data,
        settings["steps"],
    )
