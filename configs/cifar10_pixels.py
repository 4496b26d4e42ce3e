"""CIFAR-10 with no pretrained encoder: a ResNet with a `learnt` prior, or a `data_free` linear classifier."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _records


def get_config(variant: str = "learnt") -> ConfigDict:
    _records.check_variant(variant, ("learnt", "data_free"))
    if variant == "data_free":
        # The features' menu was not fixed in advance: see docs/results/records.md.
        return _records.on_fixed_features("cifar10", "colour_histograms")
    config = _records.learnt("cifar10")
    config.model.name = "resnet"
    config.model.hidden = ()
    config.prior.fraction = 0.8
    config.prior.steps = 28_000
    config.prior.weight_decay = 0.1
    config.prior.dropout = 0.0
    config.prior.shift = 3
    config.prior.flip = True
    config.prior.cutout = 8
    config.prior.scale_factors = ".=0 layers/9/=1"
    config.runtime.log_every = 5000  # Each row takes a pass over the test images.
    return config
