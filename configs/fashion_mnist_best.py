"""The tightest certificates on Fashion-MNIST: with a `learnt` prior, or a `data_free` one."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _records


def get_config(variant: str = "learnt") -> ConfigDict:
    _records.check_variant(variant, ("learnt", "data_free"))
    if variant == "data_free":
        return _records.on_fixed_features("fashion_mnist", "histograms")
    config = _records.learnt("fashion_mnist")
    config.prior.steps = 20_000
    config.prior.shift = 1
    config.prior.flip = True
    config.prior.dropout = 0.3
    config.prior.scale = 0.002
    return config
