"""The tightest certificates on CIFAR-10, on a frozen encoder: a `learnt` or a `data_free` head, or `gp`."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _heads, _records, gp_mnist

# It covers the preprocessing and the features that were compared on some of these images. It was sized after
# that comparison, and a menu must be fixed before: see docs/results/records.md.
_MENU = 1000


def get_config(variant: str = "learnt") -> ConfigDict:
    _records.check_variant(variant, ("learnt", "data_free", "gp"))
    config = {"learnt": _learnt, "data_free": _data_free, "gp": _gp}[variant]()
    config.data.name = "cifar10"
    config.encoder.name = _heads.VISION
    config.encoder.size = 224  # The model's own preprocessing would crop a quarter of these tight pictures.
    config.kernel.name = "rbf"
    return config


def _learnt() -> ConfigDict:
    config = _records.on_the_certificate("cifar10")
    config.model.hidden = (512,)
    config.prior.fraction = 0.6
    config.prior.optimizer = "adam"
    config.prior.schedule = "warmup_cosine"
    config.prior.learning_rate = 0.002
    config.prior.weight_decay = 1.0
    config.prior.dropout = 0.4
    config.prior.steps = 4000
    config.prior.scale = 0.003
    config.prior.scale_factors = ".=0 layers/1/=1"
    config.train.steps = 500
    config.train.learning_rate = 0.01
    return config


def _data_free() -> ConfigDict:
    config = _records.on_the_certificate("cifar10")
    config.model.hidden = ()
    config.model.init_gain = 0.0
    config.prior.scale = 1.0
    config.prior.scale_factors = "bias=0"
    config.certificate.num_priors = _MENU
    config.train.steps = 3000
    config.train.learning_rate = 0.05
    return config


def _gp() -> ConfigDict:
    config = gp_mnist.get_config()
    config.data.test_size = 0
    config.certificate.num_priors = _MENU
    return config
