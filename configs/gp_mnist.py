"""The function-space bound for a 4-layer CNN on 10,000 digits, 5 to 9 against 0 to 4."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _sizes
from pacbayes_jax.configs._defaults import default_config as _default_config


def get_config(size: str = "cpu") -> ConfigDict:
    config = _default_config()
    config.space = "functions"
    config.data.name = "mnist"
    config.data.binary = True
    config.data.train_size = _sizes.by_size(size, smoke=100, cpu=10_000, overnight=10_000, paper=10_000)
    config.data.test_size = _sizes.by_size(size, smoke=100, cpu=2000, overnight=2000, paper=0)
    config.certificate.delta = 0.01
    config.sgd.runs = _sizes.by_size(size, smoke=0, cpu=0, overnight=0, paper=8)
    return config
