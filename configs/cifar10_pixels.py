"""CIFAR-10 with no pretrained encoder. `data_free` is a linear classifier on fixed features."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _records


def get_config(variant: str = "data_free") -> ConfigDict:
    _records.check_variant(variant, ("data_free",))
    # The features' menu was not fixed in advance: see docs/results/records.md.
    return _records.on_fixed_features("cifar10", "colour_histograms")
