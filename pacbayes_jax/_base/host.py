"""The host as a JAX device, for work in float64, which a TPU lacks."""

import functools
from typing import Any

import jax
from jaxlib import xla_client


def host_device() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS=cuda or tpu leaves the CPU out.
        return _own_client().local_devices()[0]


@functools.cache
def _own_client() -> Any:
    """JAX does not know of this one, so its settings stay as the user made them."""
    return xla_client.make_cpu_client()
