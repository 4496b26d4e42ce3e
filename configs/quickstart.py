"""scikit-learn's 8 x 8 digits, with a prior learnt on half of the training examples. Needs no download."""

from ml_collections import ConfigDict

from pacbayes_jax.configs._defaults import default_config as _default_config


def get_config() -> ConfigDict:
    config = _default_config()
    config.data.name = "digits"
    config.model.hidden = (100,)
    config.prior.scale = 0.03
    config.prior.fraction = 0.5
    config.prior.steps = 1000
    config.prior.learning_rate = 0.1
    config.train.steps = 2000
    config.train.p_min = 0.01
    config.train.learning_rate = 0.02
    config.runtime.log_every = 200
    return config
