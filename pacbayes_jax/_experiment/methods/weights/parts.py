"""From a config's names to a network, a noise family, an objective and an optimiser, ours or the user's."""

from collections.abc import Mapping
from typing import Any

import jax
from flax import linen, nnx

from pacbayes_jax import training
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.signatures import required_arguments
from pacbayes_jax._experiment.config import user_code
from pacbayes_jax._experiment.config.fields import Fields, section
from pacbayes_jax.certificates import Loss, Network, NoiseFamily
from pacbayes_jax.certificates._distributions import FAMILIES, ready
from pacbayes_jax.models._architectures import MODELS
from pacbayes_jax.models._flax import is_module
from pacbayes_jax.models._initialisers import DRAWINGS, Drawing
from pacbayes_jax.models._shipped import shipped_network
from pacbayes_jax.models._users import classifier, users_network
from pacbayes_jax.training import _as_published, _optimizers
from pacbayes_jax.training._objectives import users_objective
from pacbayes_jax.training._recipe import PlainLearner, PosteriorLearner


def is_plain(config: Fields) -> bool:
    return config["objective"] == "sgd"


def moves_prior(config: Fields) -> bool:
    return config["objective"] == "pb_quad_as_published"


def network_method(config: Fields) -> str:
    """Resolves `auto`. A draw needs a posterior, a prior that stayed put, and noise whose density we know."""
    if config["network.method"] != "auto":
        return config["network.method"]
    if config["prior.fraction"] > 0:
        return "holdout"
    return "draw" if can_draw(config) else "none"


def has_unseen_network(config: Fields) -> bool:
    """Says whether the run has a network that was learnt without the bound examples."""
    return config["prior.fraction"] > 0 or (config["model.pretrained"] and not is_plain(config))


def can_draw(config: Fields) -> bool:
    return config["noise"] in FAMILIES and not (is_plain(config) or moves_prior(config))


def family_for(config: Fields) -> NoiseFamily:
    return FAMILIES.get(config["noise"]) or ready(user_code.load(config["noise"]))


def learner_for(config: Fields) -> PosteriorLearner | PlainLearner:
    if is_plain(config):
        return PlainLearner()
    integrates_last_layer = config["train.loss"] == "gibbs_error"
    if moves_prior(config):
        return _as_published.MovingPriorLearner(integrates_last_layer, config["train.softplus"])
    return PosteriorLearner(integrates_last_layer)


def objective_for(config: Fields, n: int) -> training.Objective | None:
    name, levels = config["objective"], {key: config[f"certificate.{key}"] for key in ("delta", "num_priors")}
    if user_code.is_reference(name):
        return users_objective(user_code.load(name), n)
    if name == "bbb":
        return training.bbb(n, eta=config["train.eta"])
    if name == "pb_lambda":
        levels["learning_rate"] = config["train.lambda_learning_rate"]
    return None if is_plain(config) else getattr(training, name.removesuffix("_as_published"))(n, **levels)


def uses_p_min(config: Fields) -> bool:
    return config["train.loss"] == "cross_entropy" and config["objective"] not in ("bbb", "sgd")


def loss_for(config: Fields) -> Loss:
    """Returns a pytree, so that runs which differ in `train.p_min` can be vmapped together."""
    if not uses_p_min(config):
        is_log = config["train.loss"] == "cross_entropy"
        return jax.tree_util.Partial(training.cross_entropy if is_log else training.soft_error)
    bounded = _as_published.released_cross_entropy if moves_prior(config) else training.bounded_cross_entropy
    return bounded(config["train.p_min"])


def optimizer_for(config: Fields, stage: str) -> _optimizers.Optimizer:
    settings = section(config, stage)
    name, schedule = settings["optimizer"], settings["schedule"]
    if user_code.is_reference(name):
        build: Any = _optimizers.UsersOptimizer(user_code.load(name))
        _optimizers.traced_update(build, name)
    else:
        build = _optimizers.from_optax(name)
    return _optimizers.Optimizer(
        build,
        _optimizers.SCHEDULES.get(schedule) or _optimizers.users_schedule(user_code.load(schedule)),
        settings.get("in_prior_units", False),
        settings.get("weight_decay", 0.0),
    )


def network_for(
    config: Fields,
    example: jax.ShapeDtypeStruct,
    class_names: tuple[str, ...],
    result: Mapping[str, Any] | None = None,
    drawing: Drawing = DRAWINGS[0],
) -> tuple[Network, tuple[str, ...]]:
    """Returns the network and its classes. With a finished run's `result`, it is as that run had it."""
    name, hidden, trainable, pretrained = (
        config[f"model.{key}"] for key in ("name", "hidden", "trainable", "pretrained")
    )
    if name in MODELS:
        if pretrained:
            raise InputError(f"{name} has no pretrained weights. Name your own model, as module:function.")
        return shipped_network(name, example.shape, hidden, len(class_names), trainable, drawing), class_names

    stored = result or {}
    inputs, model = stored.get("inputs", {}), user_code.load(name)
    if not isinstance(model, linen.Module | nnx.Module) and callable(model):
        offered = {
            "shape": example.shape,
            "hidden": hidden,
            "classes": inputs.get("classes_in_data", len(class_names)),
        }
        is_whole = (
            isinstance(name, user_code.Given) and is_module(model) and len(required_arguments(model)) < 2
        )
        function, arguments = model, {} if is_whole else user_code.wanted(model, offered | {"rngs": None})

        def model(rngs: nnx.Rngs) -> Any:
            return function(**arguments | ({"rngs": rngs} if is_whole or "rngs" in arguments else {}))

        if not (is_whole or "rngs" in arguments) or pretrained or stored.get("initialisation") == "defaults":
            model = user_code.called(name, model, {"rngs": nnx.Rngs(0)})
    is_unbound = isinstance(model, linen.Module) and model.scope is None
    types = (stored.get("model") or {}).get("types", {}).items()
    # A finished run's weights come from its folder.
    network = users_network(
        model, example, trainable, pretrained and not (result and is_unbound), drawing, types
    )
    return classifier(network, class_names, keeps_all=tuple(inputs.get("classes", ())) != class_names)
