"""Who sees which examples, what the prior is, and which random keys serve what. Validity rests on this."""

import dataclasses
import enum
from typing import Any

import jax
import numpy as np

from pacbayes_jax import bounds, certificates, training
from pacbayes_jax._experiment.config.fields import Fields, section
from pacbayes_jax._experiment.methods.interface import Record
from pacbayes_jax._experiment.methods.weights import fixed_network, parts
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, augmentation, bound_size, groups_of
from pacbayes_jax.bounds._inequalities import draw_bound
from pacbayes_jax.certificates import Distribution, Network
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._draws import Draws
from pacbayes_jax.certificates._network import examples_of
from pacbayes_jax.certificates._search import Goal, best_draw
from pacbayes_jax.models._names import scale_factors
from pacbayes_jax.training._driver import Stage, Trained
from pacbayes_jax.training._recipe import PlainLearner, Recipe, Run
from pacbayes_jax.training._sampling import TrainingData, example_weights, weighted

_FEW_EXAMPLES = 100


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


def centre_stage(config: Fields, inputs: Inputs, data: TrainingData) -> Stage:
    """Trains the prior's centre as a plain network. `data` must be `centre_data`."""
    learner = PlainLearner(config["prior.dropout"], augmentation(config))
    start, loss = (
        Distribution(initial_weights(config, inputs.network), {}),
        jax.tree_util.Partial(training.cross_entropy),
    )
    return _stage("prior", Stream.PRIOR_TRAINING, config, inputs, data, learner, (start, None, loss))


def centre_data(config: Fields, inputs: Inputs) -> TrainingData:
    return _training_data(config, *inputs.splits.prior, groups_of(inputs.splits, "prior"))


def prior_around(centre: Weights, config: Fields, network: Network) -> Distribution:
    """Any array without a scale stays exactly as it is here, since it is outside the KL."""
    factors = scale_factors(config["prior.scale_factors"], network.trainable)
    scales = {
        name: np.float32(config["prior.scale"]) * np.float32(factor) for name, factor in factors.items()
    }
    return Distribution(dict(centre), scales, parts.family_for(config))


def main_stage(config: Fields, inputs: Inputs, centre: Weights, data: TrainingData) -> Stage:
    """Trains the posterior, or else a plain network. `data` must be `main_data`."""
    prior = (
        Distribution(centre, {}) if parts.is_plain(config) else prior_around(centre, config, inputs.network)
    )
    goal = (prior, parts.objective_for(config, bound_size(inputs.splits)), parts.loss_for(config))
    config = config | {"train.learning_rate": _learning_rate(config, bound_size(inputs.splits))}
    return _stage("train", Stream.TRAINING, config, inputs, data, parts.learner_for(config), goal)


def main_data(config: Fields, inputs: Inputs) -> TrainingData:
    """A posterior trains on the bound examples. A plain network that has a hold-out bound never sees them."""
    splits = inputs.splits
    if not parts.is_plain(config):
        return _training_data(config, *splits.bound_set, groups_of(splits, "bound_set"))
    if config["prior.fraction"] > 0:
        return centre_data(config, inputs)
    x, y = map(np.concatenate, zip(splits.prior, splits.bound_set, strict=True))
    groups = splits.groups and np.concatenate([splits.groups.prior + len(y), splits.groups.bound_set])
    return _training_data(config, x, y, groups)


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
        groups=groups_of(inputs.splits, "bound_set"),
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


def unseen_weights(config: Fields, trained: Trained) -> Weights:
    """Returns the network that was learnt without the bound examples, where there is one."""
    return (trained.weights if parts.is_plain(config) else trained.stage.run.prior).loc


def holdout(config: Fields, inputs: Inputs, logits: np.ndarray) -> bounds.HoldoutBound:
    """`logits` must be those of `unseen_weights`, on the bound examples."""
    return holdout_of(config, inputs, fixed_network.counts_of(logits, inputs, per_class=False)["errors"])


def holdout_of(config: Fields, inputs: Inputs, errors: float) -> bounds.HoldoutBound:
    levels = {"delta": whole_level(config), "num_priors": config["certificate.num_priors"]}
    return fixed_network.holdout_limit(
        errors, bound_size(inputs.splits), bool(inputs.splits.groups), **levels
    )


def whole_level(config: Fields) -> float:
    """A fixed network needs no Monte Carlo step, so its bound gets both parts of a certificate's level."""
    return config["certificate.delta"] + config["certificate.delta_mc"]


def search_goal(config: Fields, inputs: Inputs) -> Goal:
    splits, n = inputs.splits, bound_size(inputs.splits)
    choices = config["certificate.num_priors"] * config["certificate.num_candidates"]
    return Goal(
        examples_of(*splits.bound_set),
        example_weights(
            splits.bound_set.y, groups_of(splits, "bound_set"), bool(config["train.class_weight"])
        ),
        n,
        lambda error, nats: draw_bound(error * n, n, nats, delta=whole_level(config), num_priors=choices),
    )


def drawn_network(
    config: Fields, inputs: Inputs, trained: Trained, shows_progress: bool
) -> tuple[Weights, Record]:
    """Searches the posterior's draws. Returns the winner's weights, its D, and how to draw it again."""
    draws, goal = Draws(trained.weights, trained.stage.run.prior), search_goal(config, inputs)
    trained_on = trained.stage.steps * trained.stage.recipe.batch_size
    choice = best_draw(inputs.network, draws, goal, trained_on, shows_progress and config["runtime.progress"])
    noise, draw = draws.noise(choice), {**choice.plan._asdict(), "chosen": list(choice.chosen)}
    return draws.weights(noise), {"log_ratio": draws.log_ratio(noise), "draw": draw}


def _learning_rate(config: Fields, n: int) -> float:
    """Lowers a rate that suits larger samples, where so few bound examples would make SGD blow up."""
    rate = config["train.learning_rate"]
    curvature = 3 / (n * config["prior.scale"] ** 2)  # Of the objective's KL term, in a weight's mean.
    is_sgd = config["train.optimizer"] == "sgd" and not (
        config["train.in_prior_units"] or parts.is_plain(config)
    )
    is_unstable = is_sgd and rate * curvature > 2 * (1 + config["train.momentum"])
    return rate * min(1, n / _FEW_EXAMPLES) if is_unstable else rate


def _training_data(config: Fields, x: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> TrainingData:
    """Class weights come from the labels that the stage trains on, and from no others."""
    return weighted(examples_of(x, y), example_weights(y, groups, bool(config["train.class_weight"])))


def _stage(
    name: str,
    stream: Stream,
    config: Fields,
    inputs: Inputs,
    data: TrainingData,
    learner: Any,
    goal: tuple[Any, Any, Any],
) -> Stage:
    settings = section(config, name)
    batch_size = min(settings["batch_size"], len(data.x))
    recipe = Recipe(inputs.network, learner, batch_size, parts.optimizer_for(config, name))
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
