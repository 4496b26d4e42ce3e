"""The 784-600-600-600-10 network of "PAC-Bayes with Backprop" on 50,000 digits, with a data-free prior."""

from ml_collections import ConfigDict

from pacbayes_jax.experiment.config import default_config as _default_config


def get_config() -> ConfigDict:
    config = _default_config()
    config.data.name = "mnist"
    config.data.train_size = 50_000
    return config
