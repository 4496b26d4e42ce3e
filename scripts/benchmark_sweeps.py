"""The sweep sections of benchmark.py. All but one time whole commands, start-up and certificates included."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple
from unittest import mock

import jax
from sklearn.datasets import load_digits

import pacbayes_jax
from pacbayes_jax.training import _driver
from pacbayes_jax.training._grid import Grid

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

UCI = {"data.name": "uci/breast", "data.train_size": 0, "model.hidden": (64, 32), "train.steps": 2000}
UCI_GRID: dict[str, list[Any]] = {
    "prior.scale": [0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1],
    "train.learning_rate": [0.001, 0.002, 0.005, 0.01],
    "seed": [0, 1],
}


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def command_cost(fields: dict[str, Any], grid: dict[str, list[Any]] | None = None) -> Cost:
    """Of `pacbayes train --config=mnist` with these overrides, or of `pacbayes sweep` over the grid."""
    flags = [f"--config.{path}={value}" for path, value in fields.items()]
    flags += [f"--sweep={path}={','.join(map(str, values))}" for path, values in (grid or {}).items()]
    return cost_of(["sweep" if grid else "train", "--config=mnist", *flags])


def cost_of(arguments: list[str], compiled: str = "") -> Cost:
    """Of a `pacbayes` command, in a new folder. Its caches are empty, but for a folder of `compiled` code."""
    with tempfile.TemporaryDirectory() as folder:
        places = [f"--workdir={folder}/run", f"--config.runtime.kernel_cache={folder}/kernels"]
        command = ["pacbayes_jax", *arguments, *places]
        cache = {
            "JAX_COMPILATION_CACHE_DIR": compiled or folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        measured = [sys.executable, "-c", _MEASURE, sys.executable, "-m", *command]
        output = subprocess.check_output(measured, env=os.environ | cache)
    return Cost(*map(float, output.split()))


def sweep_uci() -> None:
    print("A UCI grid of 2,000 steps (targets: 10 x faster than train commands; linear time, flat memory)")
    small = command_cost(UCI, UCI_GRID)
    print(f"  64 runs: {small.seconds:.1f} s, {small.gigabytes:.2f} GB", flush=True)
    alone = sum(
        command_cost(UCI | dict(zip(UCI_GRID, values, strict=True))).seconds
        for values in itertools.product(*UCI_GRID.values())
    )
    print(f"  64 train commands: {alone:.1f} s, {alone / small.seconds:.1f} x the sweep", flush=True)
    large = command_cost(UCI, UCI_GRID | {"seed": list(range(20))})
    print(
        f"  640 runs: {large.seconds:.1f} s, {large.seconds / small.seconds:.1f} x the time of 64; "
        f"{large.gigabytes:.2f} GB, {large.gigabytes / small.gigabytes:.2f} x the memory"
    )


def sweep_waits() -> None:
    """Training waits whenever its loop runs and no step is queued. Compiling is no part of either time."""
    print("128 runs side by side, with metrics and checkpoints (target: training waits for 5% of its time)")
    x, y = load_digits(return_X_y=True)
    advance, drive, busy, ends = Grid.advance, _driver._drive, [], []

    def timed_advance(grid: Grid, steps: int) -> None:
        started = time.perf_counter()
        advance(grid, steps)
        jax.block_until_ready(grid.states)
        busy.append((started, time.perf_counter()))

    def timed_drive(*arguments: Any) -> None:
        drive(*arguments)
        ends.append(time.perf_counter())

    grid = {"prior_scale": UCI_GRID["prior.scale"], "seed": range(16)}
    settings: dict[str, Any] = {"hidden": (64, 32), "steps": 8000, "prior_fraction": 0, "data_seed": 0}
    with mock.patch.object(Grid, "advance", timed_advance), mock.patch.object(_driver, "_drive", timed_drive):
        pacbayes_jax.sweep(
            "mlp", x / 16, y, grid, chunk_runs=128, test_fraction=0.2, progress=False, **settings
        )
    [end], (_, start), *rest = ends, *busy
    waited = end - start - sum(stop - started for started, stop in rest)
    print(f"  {waited:.1f} s of {end - start:.1f} s, which is {waited / (end - start):.1%}")
    print(f"  {end - rest[-1][1]:.1f} s of that come after the last step")


def sweep_mnist() -> None:
    print("A grid of 3 MNIST networks (target: 1.0 x a single run, per run)")
    short = {"data.train_size": 5000, "certificate.mc_terms": 5000}
    for model, hidden, steps in (("mlp", (600, 600, 600), 500), ("cnn", (128,), 40)):
        fields = short | {"model.name": model, "model.hidden": hidden, "train.steps": steps}
        alone = command_cost(fields).seconds
        each = command_cost(fields, {"prior.scale": [0.01, 0.02, 0.03]}).seconds / 3
        print(
            f"  {model}, {steps} steps: {each:.1f} s per run, {each / alone:.2f} x a single run", flush=True
        )
