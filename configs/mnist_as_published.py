"""The procedure released with "PAC-Bayes with Backprop". It trains the prior, so it certifies nothing."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _pbb, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    steps = _sizes.by_size(size, smoke=0, cpu=100_000, overnight=300_000, paper=1_000_000)
    config = _pbb.as_released(_pbb.protocol(steps))
    config.objective = "pb_quad_as_published"
    config.train.softplus = True
    config.certificate.delta = 0.05
    config.data.shuffle = False
    if size == "smoke":
        _sizes.shrink(config)
    return config
