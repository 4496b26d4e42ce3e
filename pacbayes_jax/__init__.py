"""Train neural networks and prove how well they generalise.

Whatever starts with an underscore is private, and so is all that it contains.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

if _TYPE_CHECKING:
    from pacbayes_jax._experiment.fitting import Trainer, fit
    from pacbayes_jax._nets.families import NoiseFamily

__version__ = "0.1.0"
__all__ = ["NoiseFamily", "Trainer", "fit"]


def __getattr__(name: str) -> _Any:
    """Loads JAX only when it is needed, so that --help and `bounds` do without it."""
    if name in __all__:
        return getattr(_importlib.import_module("pacbayes_jax._experiment.fitting"), name)
    if name in ("bounds", "gp"):
        return _importlib.import_module(f"pacbayes_jax.{name}")
    raise AttributeError(f"module 'pacbayes_jax' has no attribute {name!r}")
