"""Digits 0 to 4 against 5 to 9, with a 784-600-600-600-2 network and a data-free prior."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import mnist as _mnist


def get_config() -> ConfigDict:
    config = _mnist.get_config()
    config.data.binary = True
    config.train.p_min = 0.1
    return config
