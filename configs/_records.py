"""What the configs with the tightest certificates share. docs/results/records.md tells their method."""

from ml_collections import ConfigDict

from pacbayes_jax.configs._defaults import default_config


def check_variant(variant: str, choices: tuple[str, ...]) -> None:
    if variant not in choices:
        raise ValueError(f"there is no variant {variant!r}; the variants are {', '.join(choices)}")


def on_the_certificate(data: str) -> ConfigDict:
    """A posterior that descends the certificate's own formula."""
    config = default_config()
    config.data.name = data
    config.objective = "pb_kl"
    config.train.loss = "gibbs_error"
    config.train.optimizer = "adam"
    config.train.in_prior_units = True
    config.train.momentum = 0.9
    config.train.batch_size = 1000
    config.certificate.mc_terms = 10_000_000
    return config


def learnt(data: str) -> ConfigDict:
    """A strong network as the prior, of which only the last layer is then random."""
    config = on_the_certificate(data)
    config.model.name = "cnn_bn"
    config.model.hidden = (128,)
    config.prior.fraction = 0.7
    config.prior.optimizer = "adam"
    config.prior.schedule = "warmup_cosine"
    config.prior.learning_rate = 0.003
    config.prior.weight_decay = 0.2
    config.prior.dropout = 0.2
    config.prior.batch_size = 64
    config.prior.scale = 0.01
    config.prior.scale_factors = ".=0 layers/7/=1"
    config.train.steps = 1000
    config.train.learning_rate = 0.01
    config.runtime.log_every = 2000
    return config


def self_tuned(data: str) -> ConfigDict:
    """A network on the pixels, with a Kronecker posterior and learnt prior scales."""
    config = on_the_certificate(data)
    config.seed = 5  # The comparisons ran at 0 to 4, so these Monte Carlo draws played no part in them.
    config.posterior.form = "kronecker"
    config.prior.learn_scales = True
    config.certificate.num_priors = 10**13  # The menu that the network was chosen from.
    config.certificate.mc_terms = 300_000
    config.train.loss = "smoothed_error"
    config.train.learning_rate = 0.05
    config.runtime.log_every = 2000
    config.train.schedule = "warmup_cosine"
    config.train.batch_size = 1024
    return config


def on_fixed_features(data: str, model: str) -> ConfigDict:
    """A linear classifier. Its prior is centred on 0, so neither its scale nor the seed has any effect."""
    config = self_tuned(data)
    config.model.name = model
    config.model.hidden = ()
    config.model.init_gain = 0.0
    config.prior.learn_scales = False
    config.prior.scale = 1.0
    config.prior.scale_factors = "bias=0"
    config.certificate.num_priors = 10**12  # The menu that the features were chosen from.
    config.certificate.mc_terms = 2_000_000
    config.train.steps = 15_000
    return config
