"""The function-space paper's Figure 3: a CNN with global max pooling on MNIST, against its depth."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _gp, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    config = _gp.figure_config(size, cells="kernel.depth")
    config.kernel.name = "cnn_max_pool"
    config.kernel.width = _sizes.by_size(size, smoke=32, cpu=64, overnight=32, paper=0)
    config.kernel.draws = _sizes.by_size(size, smoke=8, cpu=32, overnight=250, paper=0)
    if size in ("cpu", "overnight"):
        config.data.train_size, config.data.test_size = (500, 500) if size == "cpu" else (4000, 1000)
        config.sgd.width = 32  # Pooling leaves one feature per filter, and fewer do not fit the labels.
    if size == "overnight":
        config.sgd.runs = 0
    return config


def get_sweep(hyper: _Any, size: str = "cpu") -> list[dict[str, _Any]]:
    depths = _sizes.by_size(
        size, smoke=[1, 2], cpu=[2, 4, 6, 8], overnight=[2, 4, 6, 8], paper=list(range(1, 11))
    )
    return hyper.sweep("kernel.depth", depths)
