"""The versions that a run records."""

import functools
import importlib.metadata
import platform

from pacbayes_jax._base.version import __version__

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")


@functools.cache
def versions() -> dict[str, str]:
    ours = {"pacbayes_jax": __version__, "python": platform.python_version()}
    return ours | {library: importlib.metadata.version(library) for library in _LIBRARIES}
