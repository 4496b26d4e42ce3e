"""Your own pictures, on a frozen encoder: set data.path to a folder with one subfolder for each class."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _heads

TUNES_ITSELF = True  # With prior.fraction=0, it learns a Kronecker posterior and the prior's scales.


def get_config() -> ConfigDict:
    return _heads.learnt_head("images", _heads.VISION)
