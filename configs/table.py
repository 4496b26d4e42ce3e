"""Your own CSV, TSV or .npz file: set data.path and data.label. Half of the rows learn the prior.

The variant `first` is a smaller network whose prior is trained by SGD, as in the first release.
"""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _recipes, _records
from pacbayes_jax.configs._defaults import default_config as _default_config


def get_config(variant: str = "latest") -> ConfigDict:
    _records.check_variant(variant, ("latest", "first"))
    config = _default_config()
    config.update_from_flattened_dict(getattr(_recipes.TABLE, variant))
    config.data.name = "table"
    config.data.test_fraction = 0.1
    config.prior.fraction = 0.5
    config.prior.scale = 0.01
    config.prior.steps = 4000
    config.train.steps = 2000
    config.train.learning_rate = 0.002
    config.train.p_min = 1e-4
    config.kernel.name = "fc"  # For pacbayes gp.
    config.kernel.depth = 2
    return config
