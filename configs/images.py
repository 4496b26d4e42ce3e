"""Your own pictures, on a frozen encoder: set data.path to a folder with one subfolder for each class."""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _heads


def get_config() -> ConfigDict:
    return _heads.learnt_head("images", _heads.VISION)
