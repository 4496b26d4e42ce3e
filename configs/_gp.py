"""What the figures of "Tight PAC-Bayesian generalization error bounds for deep learning" share."""

from typing import Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _sizes, gp_mnist


def figure_config(size: str, *, cells: str) -> ConfigDict:
    """Each point of a figure is a statement of its own, so each is a cell."""
    config = gp_mnist.get_config(size)
    config.sweep.cells = cells
    config.data.train_size = _sizes.by_size(size, smoke=60, cpu=1000, overnight=10_000, paper=10_000)
    config.sgd.runs = _sizes.by_size(size, smoke=1, cpu=1, overnight=1, paper=8)
    config.sgd.width = _sizes.by_size(size, smoke=4, cpu=8, overnight=8, paper=0)
    config.sgd.max_epochs = _sizes.by_size(size, smoke=2, cpu=300, overnight=300, paper=3000)
    if size == "smoke":
        config.data.name = "digits"  # It needs no download. Its images are too small for more layers.
        config.kernel.depth = 2
    return config


def data_sets(hyper: Any, size: str) -> list[dict[str, Any]]:
    return hyper.sweep("data.name", ["digits"] if size == "smoke" else ["mnist", "fashion_mnist", "cifar10"])
