"""The sections of benchmark.py on compiled code: how it is reused, and how it is freed."""

import gc
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from benchmark_sweeps import cost_of
from flax import linen

import pacbayes_jax

X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
Y = X[:, 0] > 0
QUICK: dict[str, Any] = {"prior_fraction": 0, "steps": 10, "mc_terms": 50, "progress": False}


def quickstart_again() -> None:
    print("A repeated quickstart, in a new folder, against the first (target: 0.5 x)")
    for _ in range(3):
        with tempfile.TemporaryDirectory() as compiled:
            first, again = (cost_of(["train", "--config=quickstart"], compiled).seconds for _ in range(2))
        print(f"  {first:.1f} s, then {again:.1f} s: {again / first:.2f} x", flush=True)


def many_calls() -> None:
    print("Many calls in one process, on Linux (target: flat in memory and in mappings)")

    def model(width: int) -> linen.Module:
        return linen.Sequential([linen.Dense(width + 1), linen.relu, linen.Dense(2)])

    def sweep(first: int) -> object:
        return pacbayes_jax.sweep("mlp", X, Y, {"hidden": [(first + more,) for more in range(1, 5)]}, **QUICK)

    _repeat("fit, one model", 500, lambda i: pacbayes_jax.fit(model(7), X, Y, seed=i, **QUICK))
    _repeat("gp.certify", 500, lambda i: pacbayes_jax.gp.certify("fc", X + i / 500, Y, progress=False))
    _repeat("sweep of four new groups", 10, lambda i: sweep(4 * i))
    _repeat("fit, a new model each time", 500, lambda i: pacbayes_jax.fit(model(i), X, Y, **QUICK))


def _repeat(name: str, count: int, call: Callable[[int], object]) -> None:
    started = time.perf_counter()
    for done in range(1, count + 1):
        call(done)
        if done % (count // 5) == 0:
            gc.collect()
            size, mappings = (
                psutil.Process().memory_info().rss,
                Path("/proc/self/maps").read_text().count("\n"),
            )
            print(
                f"  {name}, call {done}: {size / 1e6:,.0f} MB, {mappings:,} mappings, "
                f"{(time.perf_counter() - started) / done:.2f} s a call",
                flush=True,
            )
