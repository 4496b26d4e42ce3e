"""The config that all the shipped ones start from."""

from ml_collections import ConfigDict, FieldReference

from pacbayes_jax._runs.config.fields import DEFAULTS, nested


class _Open(ConfigDict):
    """It holds a user's own hyper-parameters, and takes new ones however the config around it is locked."""

    def lock(self) -> ConfigDict:
        return self


def default_config() -> ConfigDict:
    """It is locked, so that a misspelt field is an error. `data.classes` takes text or a list."""
    config = ConfigDict(nested(DEFAULTS | {"data.classes": FieldReference((), object)}))
    config.model.args, config.objective_args, config.method_args = _Open(), _Open(), _Open()
    return config.lock()
