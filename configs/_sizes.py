"""The four sizes of a config that reproduces a table or a figure."""

from typing import TypeVar

from ml_collections import ConfigDict

Value = TypeVar("Value")


def by_size(size: str, *, smoke: Value, cpu: Value, overnight: Value, paper: Value) -> Value:
    choices = {"smoke": smoke, "cpu": cpu, "overnight": overnight, "paper": paper}
    if size not in choices:
        raise ValueError(f"there is no size {size!r}; the sizes are {', '.join(choices)}")
    return choices[size]


def shrink(config: ConfigDict) -> None:
    """Seconds' worth of everything, to try the command out."""
    config.model.hidden = (16,)
    config.prior.steps = config.train.steps = 40
    config.certificate.mc_terms = 200
    config.runtime.log_every = 20
    if config.data.name == "mnist":
        config.data.train_size = 1000
