"""How benchmark.py times things: contestants that take turns, and whole commands."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

# A child's peak starts at its parent's size, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if done.returncode:
    sys.exit(done.stderr)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - started, peak / 1e9)
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def seconds_for(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def compare(contestants: Mapping[str, Callable[[], Any]], rounds: int, repetitions: int = 1) -> None:
    """Prints medians over alternating rounds, as ratios to the first contestant, after a round to warm up."""
    times = np.array([list(map(seconds_for, contestants.values())) for _ in range(1 + rounds)])[1:]
    for name, own in zip(contestants, times.T, strict=True):
        low, ratio, high = np.percentile(own / times[:, 0], [25, 50, 75])
        milliseconds = 1e3 * np.median(own) / repetitions
        print(
            f"  {name}: {milliseconds:,.1f} ms, {ratio:.2f} x (quartiles {low:.2f}, {high:.2f})", flush=True
        )


def python_cost(arguments: list[str], compiled: str) -> Cost:
    """Runs Python in a new process, which keeps its compiled code in the folder `compiled`."""
    cache = {"JAX_COMPILATION_CACHE_DIR": compiled, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    measured = [sys.executable, "-c", _MEASURE, sys.executable, *arguments]
    return Cost(*map(float, subprocess.check_output(measured, env=os.environ | cache).split()))


def command_cost(arguments: list[str], fields: Mapping[str, Any], compiled: str = "") -> Cost:
    """Runs a `pacbayes` command in a new folder, with empty caches but for a folder of `compiled` code."""
    with tempfile.TemporaryDirectory() as folder:
        fields = {**fields, "runtime.kernel_cache": f"{folder}/kernels"}
        flags = [f"--workdir={folder}/run", *(f"--config.{path}={value}" for path, value in fields.items())]
        return python_cost(["-m", "pacbayes_jax", *arguments, *flags], compiled or folder)
