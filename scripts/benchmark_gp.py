"""The function-space sections of benchmark.py, on MNIST. GPy comes with the dev extra."""

import functools
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from benchmark_sweeps import cost_of

from pacbayes_jax import gp
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data import _files as files
from pacbayes_jax.gp._kernels.architectures import Architecture, stax_kernel
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._kernels.gram import Workspace
from pacbayes_jax.gp._marginal import methods, orthant

ROUNDS = 3
PEER_TILES = (8, 16, 32, 64)


def first_images(count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = catalogue.load("mnist", files.data_root("")).train
    return x[:count] / 255, y[:count] >= 5


def alternating(contestants: dict[str, Callable[[], Any]]) -> tuple[dict[str, float], dict[str, Any]]:
    """Median seconds, and the last results. The first round only warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    results = {}
    for _ in range(1 + ROUNDS):
        for name, work in contestants.items():
            started = time.perf_counter()
            results[name] = work()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}, results


def gp_kernel() -> None:
    print("The 4-layer CNN's kernel, float64 (target: 3 x neural-tangents at 1e-8; aim 10 x)")
    x, _ = first_images(256)
    rows, columns = x[:128], x[128:]
    ours: Any = kernel_for("cnn", KernelSettings(), x)
    peer = jax.jit(stax_kernel(Architecture("cnn")))

    def by_peer(tile: int) -> np.ndarray:
        sides = [np.split(side, len(side) // tile) for side in (rows, columns)]
        with jax.enable_x64(True):
            return np.block([[np.asarray(peer(a, b)) for b in sides[1]] for a in sides[0]])

    seconds, matrices = alternating(
        {"ours": functools.partial(ours._block, rows, columns)}
        | {f"neural-tangents, tiles of {tile}": functools.partial(by_peer, tile) for tile in PEER_TILES}
    )
    for name, matrix in matrices.items():
        print(
            f"  {name}: {1e6 * seconds[name] / matrix.size:.1f} microseconds a pair, "
            f"{seconds[name] / seconds['ours']:.1f} x ours; "
            f"relative difference {np.abs(matrices['ours'] / matrix - 1).max():.0e}"
        )


def gp_marginal() -> None:
    import GPy  # Slow to import.

    print("ln P at m = 2,000, FC kernel, sigmas 10, probit (targets: EP 3 x faster than GPy; SMC 1 x EP)")
    x, y = first_images(2000)
    kernel = kernel_for("fc", KernelSettings(1, 10.0, 10.0), x).gram(x, x[:0], Workspace()).train

    class Given(GPy.kern.src.static.Static):
        def K(self, X: Any, X2: Any = None) -> np.ndarray:
            return kernel

    def by_gpy() -> float:
        inference = GPy.inference.latent_function_inference.EP(parallel_updates=True)
        arguments = (Given(1, 1.0, None, "given"), np.zeros((len(y), 1)), GPy.likelihoods.Bernoulli())
        return float(np.squeeze(inference.inference(*arguments, y[:, None] * 1.0)[1]))

    guide = methods.approximate(
        orthant.orthant_of(kernel, orthant.signs(y), "probit", orthant.JITTER), "ep", False
    )

    def smc_alone() -> float:
        copy = guide.gaussian._replace(inverse_factor=guide.gaussian.inverse_factor.copy(order="F"))
        return methods.unbiased(guide._replace(gaussian=copy), methods.PARTICLES, 0, False)

    seconds, values = alternating(
        {
            "EP": lambda: gp.log_marginal_likelihood(kernel, y, method="ep", likelihood="probit").value,
            "SMC, after EP": smc_alone,
            "GPy's EP, parallel updates": by_gpy,
        }
    )
    for name, value in values.items():
        print(
            f"  {name}: {seconds[name]:.2f} s, {seconds[name] / seconds['EP']:.2f} x our EP; ln P {value:.2f}"
        )


def gp_memory() -> None:
    print("Peak memory of `pacbayes gp --config=gp_mnist` (target: 2.5 matrices plus 1.5 GB)")
    cases: list[dict[str, Any]] = [
        {"data.train_size": 2000},
        {"data.train_size": 10_000, "kernel.name": "fc", "kernel.depth": 1},
        {"data.train_size": 100, "data.test_size": 50, "kernel.name": "nasnet", "kernel.draws": 3},
    ]
    for fields in cases:
        arguments = [
            "gp",
            "--config=gp_mnist",
            *(f"--config.{path}={value}" for path, value in fields.items()),
        ]
        dry_run = [sys.executable, "-m", "pacbayes_jax", *arguments, "--workdir=unused", "--dry_run"]
        [predicted] = re.findall(r"Memory: (\S+)", subprocess.check_output(dry_run, text=True))
        cost, m = cost_of(arguments), fields["data.train_size"]
        print(
            f"  {fields.get('kernel.name', 'cnn')}, m = {m:,}: {cost.gigabytes:.2f} GB "
            f"in {cost.seconds:.0f} s (predicted {predicted}, target {2.5 * 8 * m * m / 1e9 + 1.5:.2f})",
            flush=True,
        )
