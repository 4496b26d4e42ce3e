"""What a config trains: the prior's centre if it is learnt, then the network itself."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._data.dataset import Labelled
from pacbayes_jax._experiment.parts import family_named, objective_named, optimizer_for
from pacbayes_jax._nets.images import Augmentation
from pacbayes_jax._nets.keys import Stream, stream_key
from pacbayes_jax._nets.network import Examples, Network, Weights, scale_factors
from pacbayes_jax._nets.objectives import Hyperparameters, with_loss
from pacbayes_jax._nets.recipe import Recipe, Run
from pacbayes_jax.bounds._certificate import confidence_nats


class Stage(NamedTuple):
    """`data` is all that the stage's training can see."""

    name: str
    recipe: Recipe
    run: Run
    data: Examples
    steps: int


def on_device(examples: Labelled) -> Examples:
    return Examples(jnp.asarray(examples.x), jnp.asarray(examples.y))


def initial_weights(config: ConfigDict, network: Network) -> Weights:
    weights = network.init(stream_key(config.seed, Stream.INITIALISATION))
    gain = 1 if config.model.pretrained else config.model.init_gain
    return {
        name: jnp.asarray(np.asarray(array) * gain if name.endswith("kernel") else array)
        for name, array in weights.items()
    }


def prior_stage(config: ConfigDict, network: Network, centre: Weights, data: Examples) -> Stage:
    """A plain network, trained with the `prior` settings."""
    prior = config.prior
    recipe = Recipe(
        network,
        objective_named("sgd"),
        family_named(config.noise),
        prior.batch_size,
        optimizer_for(prior),
        weight_decay=prior.weight_decay,
        dropout=prior.dropout,
        augmentation=augmentation(config),
    )
    return _stage("prior", Stream.PRIOR_TRAINING, recipe, config, centre, data)


def main_stage(config: ConfigDict, network: Network, centre: Weights, data: Examples) -> Stage:
    """The config's objective, trained with the `train` settings."""
    recipe = Recipe(
        network,
        with_loss(objective_named(config.objective), config.train.loss),
        family_named(config.noise),
        config.train.batch_size,
        optimizer_for(config.train),
        tuple(scale_factors(config.prior.scale_factors, network.trainable).items()),
    )
    return _stage("train", Stream.TRAINING, recipe, config, centre, data)


def augmentation(config: ConfigDict) -> Augmentation:
    return Augmentation(config.prior.shift, config.prior.warp, config.prior.elastic, config.prior.flip)


def _stage(
    name: str, stream: Stream, recipe: Recipe, config: ConfigDict, centre: Weights, data: Examples
) -> Stage:
    settings, n = config[name], len(data.y)
    hyper = Hyperparameters(
        learning_rate=jnp.float32(settings.learning_rate),
        momentum=jnp.float32(settings.momentum),
        steps=jnp.float32(max(settings.steps, 1)),
        prior_scale=jnp.float32(config.prior.scale),
        p_min=jnp.float32(config.train.p_min),
        eta=jnp.float32(config.train.eta),
        lambda_learning_rate=jnp.float32(config.train.lambda_learning_rate),
        n=jnp.float32(n),
        confidence_nats=jnp.float32(
            confidence_nats(n, config.certificate.delta, config.certificate.num_priors)
        ),
    )
    return Stage(name, recipe, Run(stream_key(config.seed, stream), centre, hyper), data, settings.steps)
