"""The function-space paper's Figure 1: the bound and the error against label corruption."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _gp, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    config = _gp.figure_config(size, cells="data.name,data.corruption")
    if size == "overnight":
        config.sgd.runs = 0  # A network that two cores can train is too small to fit 10,000 random labels.
    return config


def get_sweep(hyper: _Any, size: str = "cpu") -> list[dict[str, _Any]]:
    steps = _sizes.by_size(size, smoke=1, cpu=4, overnight=4, paper=10)
    shares = [step / steps for step in range(steps + 1)]
    return hyper.product(_gp.data_sets(hyper, size), hyper.sweep("data.corruption", shares))
