"""Train neural networks and prove how well they generalise.

Whatever starts with an underscore is private, and so is all that it contains.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from pacbayes_jax._base.version import __version__ as __version__

if _TYPE_CHECKING:
    from pacbayes_jax import bounds, certificates, data, gp, models, training
    from pacbayes_jax._api.fitting import Trainer, fit
    from pacbayes_jax._api.loading import Sweep, load
    from pacbayes_jax._api.sweeping import sweep
    from pacbayes_jax._experiment.methods.weights.fitted import Fitted
    from pacbayes_jax._experiment.methods.weights.network_result import FixedNetwork
    from pacbayes_jax._experiment.result import Result
    from pacbayes_jax.certificates import NoiseFamily

__all__ = [
    "Fitted",
    "FixedNetwork",
    "NoiseFamily",
    "Result",
    "Sweep",
    "Trainer",
    "bounds",
    "certificates",
    "data",
    "fit",
    "gp",
    "load",
    "models",
    "sweep",
    "training",
]

_HOMES = {
    "Fitted": "_experiment.methods.weights.fitted",
    "FixedNetwork": "_experiment.methods.weights.network_result",
    "NoiseFamily": "certificates",
    "Result": "_experiment.result",
    "Sweep": "_api.loading",
    "Trainer": "_api.fitting",
    "fit": "_api.fitting",
    "load": "_api.loading",
    "sweep": "_api.sweeping",
}


def __getattr__(name: str) -> _Any:
    """Loads JAX only when it is needed, so that --help and `bounds` do without it."""
    if name in _HOMES:
        return getattr(_importlib.import_module(f"pacbayes_jax.{_HOMES[name]}"), name)
    if name in __all__:
        return _importlib.import_module(f"pacbayes_jax.{name}")
    raise AttributeError(f"module 'pacbayes_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
