"""The settings of the weight-space certificate. docs/reference/config.md says what each one does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pacbayes_jax._base.settings import (
    Section,
    choice,
    keywords,
    number,
    setting,
    share,
    switch,
    whole,
)
from pacbayes_jax._base.user_code import is_reference, is_users
from pacbayes_jax._methods.rates.settings import Rates

OBJECTIVES = ("pb_quad", "pb_lambda", "pb_kl", "pb_classic", "bbb", "sgd", "pb_quad_as_published")
# These are spelt out, so that a config can be checked without importing JAX.
NOISES = ("gaussian", "laplace")
SCHEDULES = ("constant", "cosine", "warmup_cosine")
MODELS = (
    "mlp",
    "cnn",
    "small_cnn",
    "cnn_bn",
    "resnet",
    "histograms",
    "aligned_histograms",
    "colour_histograms",
)


def _is_optimizer(name: str) -> bool:
    if name == "adam" or is_reference(name):
        return True
    from pacbayes_jax.training._optimizers import is_in_optax

    return is_in_optax(name)


def _optimizer() -> Any:
    expected = "module:function, or the name of an optax optimiser, such as sgd, adam or lion"
    return setting("sgd", expected, _is_optimizer, takes_code=True)


def _are_widths(widths: tuple[Any, ...]) -> bool:
    return all(type(width) is int and width > 0 for width in widths)


@dataclass(frozen=True)
class Model(Section):
    prefix = "model."
    name: Any = choice("mlp", MODELS, takes_code=True)
    hidden: tuple[int, ...] = setting(
        (600, 600, 600), "a tuple of positive widths, such as (600,600)", _are_widths
    )
    init_gain: float = number(1.0, 0, 1e6)
    trainable: str = setting("", "a regular expression")
    pretrained: bool = switch(False)
    args: Mapping[str, Any] = keywords()


@dataclass(frozen=True)
class Prior(Section):
    prefix = "prior."
    scale: float = number(0.03, 1e-12, 1e6)
    scale_factors: str = setting("", "rules such as 'bias=0 layers/0/=2'")
    learn_scales: bool = switch(False)
    fraction: float = share(0.0)
    steps: int = whole(3000, 1)
    batch_size: int = whole(256, 1)
    learning_rate: float = number(0.05, 1e-30)
    momentum: float = share(0.9)
    schedule: Any = choice("cosine", SCHEDULES, takes_code=True)
    optimizer: Any = _optimizer()
    weight_decay: float = number(0.0, 0)
    dropout: float = share(0.0)
    shift: int = whole(0, 0, 10_000)
    warp: float = share(0.0)
    elastic: float = number(0.0, 0, 10_000)
    flip: bool = switch(False)
    cutout: int = whole(0, 0, 10_000)
    validate: bool = switch(False)

    @property
    def augmentation(self) -> tuple[int, float, float, bool, int]:
        return self.shift, self.warp, self.elastic, self.flip, self.cutout


@dataclass(frozen=True)
class Train(Section):
    prefix = "train."
    steps: int = whole(10_000, 0)
    batch_size: int = whole(256, 1)
    learning_rate: float = number(0.005, 0)
    momentum: float = share(0.95)
    schedule: Any = choice("cosine", SCHEDULES, takes_code=True)
    optimizer: Any = _optimizer()
    in_prior_units: bool = switch(False)
    softplus: bool = switch(False)
    loss: str = choice("cross_entropy", ("cross_entropy", "soft_error", "gibbs_error", "smoothed_error"))
    p_min: float = setting(1e-4, "at least 1e-30 and below 1", lambda value: 1e-30 <= value < 1)
    class_weight: str = setting(
        "", "balanced, or empty", lambda value: value == "balanced", lambda x: "" if x is None else x
    )
    eta: float = number(1.0, 0)
    lambda_learning_rate: float = number(1e-4, 0)


@dataclass(frozen=True)
class Form(Section):
    prefix = "posterior."
    form: Any = choice("diagonal", ("diagonal", "kronecker"), takes_code=True)


@dataclass(frozen=True)
class Fixed(Section):
    prefix = "network."
    method: str = choice("auto", ("auto", "holdout", "draw", "none"))


@dataclass(frozen=True)
class PacBayesSettings(Section):
    objective: Any = choice("pb_quad", OBJECTIVES, takes_code=True)
    objective_args: Mapping[str, Any] = keywords()
    noise: Any = choice("gaussian", NOISES, takes_code=True)
    model: Model = field(default_factory=Model)
    prior: Prior = field(default_factory=Prior)
    posterior: Form = field(default_factory=Form)
    train: Train = field(default_factory=Train)
    network: Fixed = field(default_factory=Fixed)
    rates: Rates = field(default_factory=Rates)

    @property
    def is_plain(self) -> bool:
        return self.objective == "sgd"

    @property
    def moves_prior(self) -> bool:
        return self.objective == "pb_quad_as_published"

    @property
    def learns_centre(self) -> bool:
        return self.prior.fraction > 0 and not self.is_plain

    @property
    def has_unseen_network(self) -> bool:
        """Whether the run has a network that was learnt without the bound examples."""
        return self.prior.fraction > 0 or (self.model.pretrained and not self.is_plain)

    @property
    def can_draw(self) -> bool:
        """A draw needs a posterior, a prior that stayed put, and noise whose density we know."""
        return not (self.has_own_kl or self.is_plain or self.moves_prior)

    @property
    def has_own_kl(self) -> bool:
        return is_users(self.noise) or is_users(self.posterior.form)

    @property
    def is_general(self) -> bool:
        """Whether it needs more than independent weights under a prior that stays as it is."""
        return (
            self.posterior.form != "diagonal"
            or self.prior.learn_scales
            or self.train.loss == "smoothed_error"
        )

    @property
    def network_method(self) -> str:
        if self.network.method != "auto":
            return self.network.method
        if self.prior.fraction > 0:
            return "holdout"
        return "draw" if self.can_draw else "none"
