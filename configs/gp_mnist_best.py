"""The tightest function-space bounds on MNIST. docs/results/records.md gives their menus.

`learnt` has ten classes and a learnt prior, and `binary` is data-free, both on the fixed features. `cnn` has
ten classes and the paper's kernel.
"""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _records, gp_mnist


def get_config(variant: str = "learnt") -> ConfigDict:
    _records.check_variant(variant, ("learnt", "binary", "cnn"))
    config = gp_mnist.get_config()
    config.data.binary = variant == "binary"
    if variant == "cnn":
        config.certificate.num_priors = 4
        return config
    config.kernel.name = "aligned_histograms"
    config.kernel.sigma_w = 1.4
    config.gp.prior_fraction = 0.5 if variant == "learnt" else 0.0
    config.data.train_size, config.data.test_size = 20_000, 5000
    config.certificate.num_priors = 10**14
    return config
