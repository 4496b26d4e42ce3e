"""The devices that compute in float64."""

from typing import Any

import jax

from pacbayes_jax._base.host import host_device


def float64_devices() -> list[Any]:
    """Returns the local devices, or the host if they lack float64."""
    devices = jax.local_devices()
    return devices if devices[0].platform in ("cpu", "gpu") else [host_device()]
