"""The 784-600-600-600-10 network of "PAC-Bayes with Backprop" on 50,000 digits, with a data-free prior."""

from ml_collections import ConfigDict

from pacbayes_jax.configs._defaults import default_config as _default_config


def get_config() -> ConfigDict:
    config = _default_config()
    config.data.name = "mnist"
    config.data.train_size = 50_000
    # Chosen on the 10,000 training images that data.seed=0 leaves out, so they cost no confidence.
    config.model.init_gain = 2.5
    config.prior.scale = 0.03
    config.train.p_min = 0.01
    config.train.learning_rate = 0.02
    config.train.steps = 12_000
    return config
