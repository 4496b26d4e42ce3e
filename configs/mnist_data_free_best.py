"""The tightest certificates on MNIST with a data-free prior: `linear`, `binary`, or the paper's `mlp`."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _records


def get_config(variant: str = "linear") -> ConfigDict:
    _records.check_variant(variant, ("linear", "binary", "mlp"))
    if variant == "mlp":
        return _mlp()
    config = _records.data_free("mnist", "aligned_histograms")
    config.data.binary = variant == "binary"
    return config


def _mlp() -> ConfigDict:
    config = _records.on_the_certificate("mnist")
    config.seed = 1  # The search ran at 0, so these Monte Carlo draws played no part in it.
    config.model.init_gain = 2.5
    config.prior.scale = 0.06
    config.prior.scale_factors = "layers/[123]=0.25 bias=0"
    config.certificate.num_priors = 10**5  # The menu that these were chosen from.
    config.certificate.mc_terms = 600_000
    config.train.loss = "cross_entropy"  # From a random start, the error's own gradient gives classes up.
    config.train.p_min = 0.01
    config.train.steps = 8000
    config.train.batch_size = 256
    config.train.learning_rate = 0.005
    return config
