"""The procedure released with "PAC-Bayes with Backprop". It trains the prior, so it certifies nothing."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _pbb, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    config = _pbb.protocol(steps=_sizes.by_size(size, smoke=0, cpu=100_000, paper=1_000_000))
    config.objective = "pb_quad_as_published"
    config.prior.scale = 0.03
    config.train.learning_rate = 0.005
    config.train.momentum = 0.95
    config.train.p_min = 1e-4
    if size == "smoke":
        _sizes.shrink(config)
    return config
