"""Runs the checks and the timings, and prints what a bug report needs."""

import os
import platform
import time
import traceback
from collections.abc import Callable

from pacbayes_jax._base.devices import check_devices, device_name
from pacbayes_jax._base.errors import RunError
from pacbayes_jax._base.libraries import versions
from pacbayes_jax._base.machine import this_machine
from pacbayes_jax._selftest import checks, speed


def selftest(say: Callable[[str], object]) -> str:
    """Hands each line to `say` as soon as it is known, and returns the verdict."""
    started, failed = time.monotonic(), 0
    check_devices(require_accelerator=False, uses_all=True)
    machine = this_machine()
    say(f"Devices:  {machine.devices} x {device_name()}, with {machine.device_bytes / 1e9:.0f} GB each")
    say(f"Host:     {platform.platform()}, {os.cpu_count()} cores, {machine.host_bytes / 1e9:.0f} GB")
    say(f"Versions: {', '.join(f'{name} {version}' for name, version in versions().items())}")

    say("\nChecks against references in NumPy:")
    for check in checks.CHECKS:
        try:
            for gap in check():
                failed += not gap.is_small
                verdict = "ok    " if gap.is_small else "FAILED"
                say(f"  {verdict}  {gap.what}: off by {gap.found:.1e}, where {gap.allowed:.0e} is allowed")
        except Exception:  # A new machine may break anything, and the other checks still tell something.
            failed += 1
            say(f"  FAILED  {check.__name__.replace('_', ' ')}:\n{traceback.format_exc()}")
    if failed:
        raise RunError(f"{failed} of the checks FAILED. Do not rely on certificates from this machine.")

    say("\nSpeed of the 784-600-600-600-10 network, on batches of 256:")
    for line in speed.figures():
        say(f"  {line}")
    return f"\nEvery check passed, in {time.monotonic() - started:.0f} seconds."
