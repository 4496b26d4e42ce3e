"""The function-space paper's Figure 2: the bound and the error against the number of examples."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _gp, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    return _gp.figure_config(size, cells="data.name,data.train_size")


def get_sweep(hyper: _Any, size: str = "cpu") -> list[dict[str, _Any]]:
    sizes = _sizes.by_size(
        size,
        smoke=[30, 60],
        cpu=[500, 1000, 2000, 4000],
        paper=[1000, 2000, 5000, 10_000, 20_000, 30_000, 40_000],
    )
    points = hyper.sweep("data.train_size", sizes)
    if size == "cpu":  # Training takes far longer than the bound.
        points = hyper.zipit(points, hyper.sweep("sgd.runs", [2, 1, 1, 0]))
    return hyper.product(_gp.data_sets(hyper, size), points)
