"""The devices that compute in float64."""

import contextlib
from typing import Any

import jax


def float64_devices() -> list[Any]:
    """Returns the local devices, or the host if they lack float64. A TPU with no host emulates float64."""
    devices = jax.local_devices()
    if devices[0].platform not in ("cpu", "gpu"):
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave out the CPU.
            return jax.local_devices(backend="cpu")
    return devices
