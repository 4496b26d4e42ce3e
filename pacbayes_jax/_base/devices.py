"""The machine that a run or a sweep uses, and the libraries on it."""

import collections
import logging
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax

from pacbayes_jax._base.errors import InputError

_log = logging.getLogger(__name__)

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def map_over_devices(
    function: Callable[[Item], Outcome], items: Iterable[Item], devices: int, calls_each: int = 1
) -> Iterator[Outcome]:
    """Like `map`, but each call takes whichever of the first `devices` local devices is free."""
    if devices * calls_each == 1:
        yield from map(function, items)
        return
    free: queue.SimpleQueue[object] = queue.SimpleQueue()
    for device in jax.local_devices()[:devices] * calls_each:
        free.put(device)

    def on_a_free_device(item: Item) -> Outcome:
        device = free.get()
        try:
            with jax.default_device(device):
                return function(item)
        finally:
            free.put(device)

    with ThreadPoolExecutor(devices * calls_each) as threads:
        yield from threads.map(on_a_free_device, items)


def map_in_pairs(function: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """Like `map`, with two calls under way on the default device. One alone leaves it idle in between."""
    device = jax.config.values["jax_default_device"]  # Each thread has its own.

    def on_the_device(item: Item) -> Outcome:
        with jax.default_device(device):
            return function(item)

    started: collections.deque[Future[Outcome]] = collections.deque()
    with ThreadPoolExecutor(2) as threads:
        for index, item in enumerate(items):
            started.append(threads.submit(on_the_device, item))
            if index == 0 or len(started) > 2:  # The first call compiles for the others.
                yield started.popleft().result()
        yield from (each.result() for each in started)


def device_name() -> str:
    device = jax.local_devices()[0]
    return device.platform if device.platform == "cpu" else f"{device.platform} ({device.device_kind})"


def check_devices(require_accelerator: bool, uses_all: bool) -> None:
    """Starts JAX's devices, and logs them."""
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
    used = len(devices) if uses_all else 1
    _log.info("Device: %s, %d of %d available, JAX %s", device_name(), used, len(devices), jax.__version__)
