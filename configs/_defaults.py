"""The config that all the shipped ones start from."""

from ml_collections import ConfigDict, FieldReference

from pacbayes_jax._experiment.config.fields import DEFAULTS, nested


def default_config() -> ConfigDict:
    """It is locked, so that a misspelt field is an error. `data.classes` takes text or a list."""
    return ConfigDict(nested(DEFAULTS | {"data.classes": FieldReference((), object)})).lock()
