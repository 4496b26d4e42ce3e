"""The tightest certificates on MNIST with a learnt prior: a `cnn`, or the paper's `mlp` or `binary_mlp`."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _records


def get_config(variant: str = "cnn") -> ConfigDict:
    _records.check_variant(variant, ("cnn", "mlp", "binary_mlp"))
    config = _records.learnt("mnist")
    config.prior.shift = 1
    if variant == "cnn":
        config.prior.steps = 26_000
        config.prior.warp = 0.2
        config.prior.elastic = 0.9
        return config
    config.data.binary = variant == "binary_mlp"
    config.data.train_size = 50_000
    config.model.name = "mlp"
    config.model.hidden = (600, 600, 600)
    config.prior.fraction = 0.6
    config.prior.steps = 20_000
    config.prior.batch_size = 128
    config.prior.learning_rate = 0.001
    config.prior.weight_decay = 0.05
    config.prior.dropout = 0.1
    config.prior.warp = 0.15
    config.prior.elastic = 1.0
    config.prior.scale = 0.002
    config.prior.scale_factors = ""  # Every weight is random, as in the paper.
    config.train.steps = 200
    config.train.learning_rate = 0.002
    config.certificate.mc_terms = 1_000_000
    return config
