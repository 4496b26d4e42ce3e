"""The config fields of the function-space bound."""

import importlib
from typing import Any

from pacbayes_jax._experiment.config.field import (
    Role,
    choice,
    choice_or_code,
    number,
    probability,
    share,
    whole,
)


def _from_gp(module: str, name: str) -> Any:
    """Every config has these fields, so the GP is imported only when one of them is set."""
    return getattr(importlib.import_module(f"pacbayes_jax.gp.{module}"), name)


FIELDS = {
    "kernel.name": choice_or_code("cnn", lambda: _from_gp("_kernels.choice", "SHIPPED")).playing(
        Role.SUPPLIED
    ),
    "kernel.depth": whole(4, 1, 1000),
    "kernel.sigma_w": number(1.0, 1e-30),
    "kernel.sigma_b": number(1.0, 0),
    "kernel.fan_in": choice("channels", lambda: _from_gp("_kernels.architectures", "FAN_INS")),
    "kernel.width": whole(0, 0),
    "kernel.draws": whole(0, 0),
    "gp.method": choice("smc", lambda: _from_gp("_marginal.methods", "METHODS")).playing(
        Role.POSTERIOR | Role.SCREEN
    ),
    "gp.likelihood": choice("step", lambda: _from_gp("_marginal.orthant", "LIKELIHOODS")),
    "gp.jitter": number(1e-8, 1e-12, 1e6),
    "gp.prior_fraction": share(0.0),
    "gp.particles": whole(1000, 1),
    "sgd.runs": whole(0, 0).playing(Role.POSTERIOR),
    "sgd.width": whole(0, 0).playing(Role.POSTERIOR),
    "sgd.learning_rate": number(0.01, 1e-30).playing(Role.POSTERIOR),
    "sgd.momentum": share(0.9).playing(Role.POSTERIOR),
    "sgd.batch_size": whole(32, 1).playing(Role.POSTERIOR),
    "sgd.max_epochs": whole(1000, 1).playing(Role.POSTERIOR),
    "certificate.gamma": probability(0.01).playing(Role.POSTERIOR | Role.TASK | Role.TRACED | Role.LEVEL),
    "data.test_size": whole(0, 0).playing(Role.POSTERIOR),
    "data.corruption": number(0.0, 0, 1).playing(Role.TASK),
}
