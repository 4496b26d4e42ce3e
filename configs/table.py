"""Your own CSV, TSV or .npz file: set data.path and data.label. Half of the rows learn the prior."""

from ml_collections import ConfigDict

from pacbayes_jax.configs._defaults import default_config as _default_config

TUNES_ITSELF = True  # With prior.fraction=0, it learns a Kronecker posterior and the prior's scales.


def get_config() -> ConfigDict:
    """docs/results/records.md says how these were chosen. Dropout would rule out a user's own model."""
    config = _default_config()
    config.data.name = "table"
    config.data.test_fraction = 0.1
    config.model.hidden = (128, 128)
    config.prior.fraction = 0.5
    config.prior.scale = 0.01
    config.prior.validate = True  # It chooses among multiples of the steps and the weight decay.
    config.prior.steps = 4000
    config.prior.optimizer = "adam"
    config.prior.learning_rate = 0.01
    config.prior.schedule = "warmup_cosine"
    config.prior.weight_decay = 0.1
    config.prior.batch_size = 128
    config.train.steps = 2000
    config.train.learning_rate = 0.002
    config.train.p_min = 1e-4
    config.kernel.name = "fc"  # For pacbayes gp.
    config.kernel.depth = 2
    return config
