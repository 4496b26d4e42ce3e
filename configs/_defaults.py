"""The config that all the shipped ones start from."""

from ml_collections import ConfigDict, FieldReference

from pacbayes_jax._runs.config.fields import DEFAULTS, nested


def default_config() -> ConfigDict:
    """It is locked, so that a misspelt field is an error, except where a user's hyper-parameters go."""
    own: dict[str, object] = {"model.args": {}, "objective_args": {}, "method_args": {}}
    takes_text_or_list = FieldReference((), object)
    config = ConfigDict(nested(DEFAULTS | own | {"data.classes": takes_text_or_list})).lock()
    for path in own:
        config[path].unlock()
    return config
