"""The memory and the devices that a sweep is laid out for."""

from typing import NamedTuple

import jax

from pacbayes_jax._base.memory import machine_bytes


class Machine(NamedTuple):
    is_cpu: bool
    devices: int
    device_bytes: int
    host_bytes: int


def this_machine() -> Machine:
    devices, host = jax.local_devices(), machine_bytes()
    limit = (devices[0].memory_stats() or {}).get("bytes_limit", host // len(devices))
    return Machine(devices[0].platform == "cpu", len(devices), limit, host)
