"""The function-space paper's Figure 2: the bound and the error against the number of examples."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _gp, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    return _gp.figure_config(
        size, cells="data.name,data.train_size" + ",gp.prior_fraction" * (size == "overnight")
    )


def get_sweep(hyper: _Any, size: str = "cpu") -> list[dict[str, _Any]]:
    sizes = _sizes.by_size(
        size,
        smoke=[30, 60],
        cpu=[500, 1000, 2000, 4000],
        overnight=[1000, 2000, 5000, 10_000, 20_000, 40_000],
        paper=[1000, 2000, 5000, 10_000, 20_000, 30_000, 40_000],
    )
    points = hyper.sweep("data.train_size", sizes)
    if size == "cpu":  # Training takes far longer than the bound.
        points = hyper.zipit(points, hyper.sweep("sgd.runs", [2, 1, 1, 0]))
    if size != "overnight":
        return hyper.product(_gp.data_sets(hyper, size), points)
    # The small sizes come first, so that a sweep that is stopped early has all three curves.
    return [
        point | {"gp.prior_fraction": share, "sgd.runs": int(not share and point["data.train_size"] <= 2000)}
        for point in hyper.product(points, _gp.data_sets(hyper, size))
        if point["data.name"] == "mnist" or point["data.train_size"] <= 20_000
        for share in (0.0, 0.7)
    ]
