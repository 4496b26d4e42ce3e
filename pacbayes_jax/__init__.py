"""Train neural networks and prove how well they generalise.

Whatever starts with an underscore is private, and so is all that it contains.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pacbayes_jax._base.lazy import imported_on_use as _imported_on_use
from pacbayes_jax._base.version import __version__ as __version__

if _TYPE_CHECKING:
    from pacbayes_jax import bounds, certificates, data, gp, models, training
    from pacbayes_jax._api.certified import Certified
    from pacbayes_jax._api.certifying import certify
    from pacbayes_jax._api.fitting import fit
    from pacbayes_jax._api.fixed_network import FixedNetwork
    from pacbayes_jax._api.loading import Sweep, load
    from pacbayes_jax._api.results import Fitted, Result
    from pacbayes_jax._api.sweeping import sweep
    from pacbayes_jax._api.trainer import Trainer
    from pacbayes_jax._methods.interface import Method, Outcome
    from pacbayes_jax._methods.problem import Problem
    from pacbayes_jax._methods.task import Task
    from pacbayes_jax.certificates import NoiseFamily
    from pacbayes_jax.certificates._own_posterior import Posterior

__all__ = [
    "Certified",
    "Fitted",
    "FixedNetwork",
    "Method",
    "NoiseFamily",
    "Outcome",
    "Posterior",
    "Problem",
    "Result",
    "Sweep",
    "Task",
    "Trainer",
    "bounds",
    "certificates",
    "certify",
    "data",
    "fit",
    "gp",
    "load",
    "models",
    "sweep",
    "training",
]

# JAX is loaded only when it is needed, so that --help and `bounds` do without it.
__getattr__, __dir__ = _imported_on_use(
    __name__,
    {name: f".{name}" for name in __all__}
    | {
        "Certified": "._api.certified",
        "Fitted": "._api.results",
        "FixedNetwork": "._api.fixed_network",
        "Method": "._methods.interface",
        "NoiseFamily": ".certificates",
        "Outcome": "._methods.interface",
        "Posterior": ".certificates._own_posterior",
        "Problem": "._methods.problem",
        "Result": "._api.results",
        "Sweep": "._api.loading",
        "Task": "._methods.task",
        "Trainer": "._api.trainer",
        "certify": "._api.certifying",
        "fit": "._api.fitting",
        "load": "._api.loading",
        "sweep": "._api.sweeping",
    },
)
