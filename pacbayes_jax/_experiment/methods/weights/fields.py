"""The config fields of the weight-space certificate."""

import math
from typing import Any

from pacbayes_jax._experiment.config.field import (
    Field,
    Role,
    choice,
    choice_or_code,
    number,
    share,
    switch,
    whole,
)
from pacbayes_jax._experiment.config.user_code import is_reference
from pacbayes_jax.certificates._distributions import FAMILIES
from pacbayes_jax.models._architectures import MODELS
from pacbayes_jax.training._optimizers import SCHEDULES, is_in_optax

OBJECTIVES = ("pb_quad", "pb_lambda", "pb_kl", "pb_classic", "bbb", "sgd", "pb_quad_as_published")
LOSSES = ("cross_entropy", "soft_error", "gibbs_error")
NETWORK_METHODS = ("auto", "holdout", "draw", "none")


def _optimizer() -> Field:
    expected = "module:function, or the name of an optax optimiser, such as sgd, adam or lion"
    return Field("sgd", expected, lambda value: is_in_optax(value) or is_reference(value), Role.CODE)


def _are_widths(widths: tuple[Any, ...]) -> bool:
    return all(type(width) is int and width > 0 for width in widths)


FIELDS = {
    "objective": choice_or_code("pb_quad", lambda: OBJECTIVES).playing(Role.POSTERIOR),
    "noise": choice_or_code("gaussian", lambda: FAMILIES).playing(Role.SPREAD | Role.SUPPLIED),
    "model.name": choice_or_code("mlp", lambda: MODELS).playing(Role.SUPPLIED),
    "model.hidden": Field((600, 600, 600), "a tuple of positive widths, such as (600,600)", _are_widths),
    "model.init_gain": number(1.0, 0, 1e6).playing(Role.TRACED),
    "model.trainable": Field("", "a regular expression"),
    "model.pretrained": switch(False).playing(Role.SUPPLIED),
    "prior.scale": number(0.03, 1e-12, 1e6).playing(Role.TRACED | Role.SPREAD),
    "prior.scale_factors": Field("", "rules such as 'bias=0 layers/0/=2'").playing(Role.SPREAD),
    "prior.fraction": share(0.0),
    "prior.steps": whole(3000, 1).playing(Role.CENTRE),
    "prior.batch_size": whole(256, 1).playing(Role.CENTRE),
    "prior.learning_rate": number(0.05, 1e-30).playing(Role.TRACED | Role.CENTRE),
    "prior.momentum": share(0.9).playing(Role.TRACED | Role.CENTRE),
    "prior.schedule": choice_or_code("cosine", lambda: SCHEDULES).playing(Role.CENTRE),
    "prior.optimizer": _optimizer().playing(Role.CENTRE),
    "prior.weight_decay": number(0.0, 0).playing(Role.CENTRE),
    "prior.dropout": share(0.0).playing(Role.CENTRE),
    "prior.shift": whole(0, 0, 10_000).playing(Role.CENTRE),
    "prior.warp": share(0.0).playing(Role.CENTRE),
    "prior.elastic": number(0.0, 0, 10_000).playing(Role.CENTRE),
    "prior.flip": switch(False).playing(Role.CENTRE),
    "train.steps": whole(10_000, 0).playing(Role.POSTERIOR),
    "train.batch_size": whole(256, 1).playing(Role.POSTERIOR),
    "train.learning_rate": number(0.005, 0).playing(Role.POSTERIOR | Role.TRACED),
    "train.momentum": share(0.95).playing(Role.POSTERIOR | Role.TRACED),
    "train.schedule": choice_or_code("cosine", lambda: SCHEDULES).playing(Role.POSTERIOR),
    "train.optimizer": _optimizer().playing(Role.POSTERIOR),
    "train.in_prior_units": switch(False).playing(Role.POSTERIOR),
    "train.softplus": switch(False).playing(Role.POSTERIOR),
    "train.loss": choice("cross_entropy", lambda: LOSSES).playing(Role.POSTERIOR),
    "train.p_min": Field(1e-4, "at least 1e-30 and below 1", lambda value: 1e-30 <= value < 1).playing(
        Role.POSTERIOR | Role.TRACED
    ),
    "train.class_weight": Field("", "balanced, or empty", lambda value: value == "balanced").playing(
        Role.CENTRE
    ),
    "train.eta": number(1.0, 0).playing(Role.POSTERIOR | Role.TRACED),
    "train.lambda_learning_rate": number(1e-4, 0).playing(Role.POSTERIOR | Role.TRACED),
    "certificate.mc_terms": Field(
        0, "0 (automatic) or a whole number from 2 to 2e9", lambda value: value == 0 or 2 <= value <= 2e9
    ).playing(Role.POSTERIOR | Role.TRACED),
    "certificate.num_candidates": whole(1, 1, math.inf).playing(Role.POSTERIOR | Role.TRACED | Role.UNSWEPT),
    "certificate.per_class": switch(False).playing(Role.POSTERIOR | Role.TASK | Role.TRACED),
    # Two methods on one prior are two chances of a false bound, so a search counts each in J.
    "network.method": choice("auto", lambda: NETWORK_METHODS).playing(Role.SPREAD),
}
