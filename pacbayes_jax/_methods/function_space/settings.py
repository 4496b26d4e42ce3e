"""The settings of the function-space bound. docs/reference/config.md says what each one does."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pacbayes_jax._base.settings import Section, choice, number, share, whole


def _from_gp(module: str, name: str) -> Callable[[], Any]:
    """Every config has these settings, so the GP is imported only when one of them is set."""
    return lambda: getattr(importlib.import_module(f"pacbayes_jax.gp.{module}"), name)


@dataclass(frozen=True)
class KernelChoice(Section):
    prefix = "kernel."
    # The shipped configs for networks name these two, and printing such a run should not start JAX.
    name: Any = choice("cnn", _from_gp("_kernels.choice", "SHIPPED"), takes_code=True, usual=("fc", "rbf"))
    kind: str = choice("nngp", ("nngp", "ntk"))
    depth: int = whole(4, 1, 1000)
    sigma_w: float = number(1.0, 1e-30)
    sigma_b: float = number(1.0, 0)
    fan_in: str = choice("channels", _from_gp("_kernels.architectures", "FAN_INS"))
    width: int = whole(0, 0)
    draws: int = whole(0, 0)


@dataclass(frozen=True)
class Process(Section):
    prefix = "gp."
    method: str = choice("smc", _from_gp("_marginal.methods", "METHODS"))
    likelihood: str = choice("step", _from_gp("_marginal.orthant", "LIKELIHOODS"))
    jitter: float = number(1e-8, 1e-12, 1e6)
    prior_fraction: float = share(0.0)
    particles: int = whole(1000, 1)


@dataclass(frozen=True)
class Sgd(Section):
    prefix = "sgd."
    runs: int = whole(0, 0)
    width: int = whole(0, 0)
    learning_rate: float = number(0.01, 1e-30)
    momentum: float = share(0.9)
    batch_size: int = whole(32, 1)
    max_epochs: int = whole(1000, 1)


@dataclass(frozen=True)
class FunctionSpaceSettings(Section):
    kernel: KernelChoice = field(default_factory=KernelChoice)
    gp: Process = field(default_factory=Process)
    sgd: Sgd = field(default_factory=Sgd)
