"""The kinds of bound. Each is a folder here, with `fields.FIELDS` and `method.METHOD`, and a line below."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pacbayes_jax._experiment.methods.interface import Method

# From a config's `space`, which is the folder's name, to the command that makes one such run.
COMMANDS = {"weights": "train", "functions": "gp"}


def method_for(config: Mapping[str, Any]) -> "Method":
    return importlib.import_module(f"{__name__}.{config['space']}.method").METHOD
