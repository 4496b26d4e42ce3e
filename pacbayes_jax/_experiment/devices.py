"""Which device a run uses."""

import logging

import jax

from pacbayes_jax._errors import InputError

_log = logging.getLogger(__name__)


def device_in_use(require_accelerator: bool) -> str:
    """Logs and describes JAX's default device."""
    cure = "Install the cuda or tpu extra, and check the driver and JAX_PLATFORMS"
    try:
        devices = jax.local_devices()
    except (RuntimeError, AssertionError) as error:  # JAX asserts if no platform that was asked for is there.
        raise InputError(
            f"JAX cannot start the device that it was asked for. {cure}. {error}".strip()
        ) from error
    if require_accelerator and devices[0].platform == "cpu":
        raise InputError(
            f"runtime.require_accelerator is set, but JAX finds only the CPU. {cure}, or unset the field."
        )
    device = devices[0]
    description = device.platform if device.platform == "cpu" else f"{device.platform} ({device.device_kind})"
    _log.info("Device: %s, 1 of %d available, JAX %s", description, len(devices), jax.__version__)
    return description
