"""What the configs with a frozen encoder share. docs/results/records.md says how these were chosen."""

from ml_collections import ConfigDict

from pacbayes_jax.configs._defaults import default_config

VISION = "facebook/dinov2-small"
TEXT = "sentence-transformers/all-MiniLM-L6-v2"


def learnt_head(data: str, encoder: str) -> ConfigDict:
    """A small network on the encoder's features. It has no dropout, which would rule out a user's own."""
    config = default_config()
    config.data.name = data
    config.data.test_fraction = 0.1
    config.encoder.name = encoder
    config.model.hidden = (512,)
    config.prior.fraction = 0.7
    config.prior.optimizer = "adam"
    config.prior.schedule = "warmup_cosine"
    config.prior.learning_rate = 0.002
    config.prior.weight_decay = 2.0
    config.prior.batch_size = 128
    config.prior.steps = 2000
    config.prior.scale = 0.003
    config.train.steps = 300
    config.train.learning_rate = 0.001
    config.train.p_min = 1e-5
    config.kernel.name = "rbf"  # For pacbayes gp.
    return config
