"""The function-space sections of benchmark.py, mostly on MNIST. GPy and Dask come with the dev extra."""

import functools
import logging
import math
import multiprocessing
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import flags
from benchmark_sweeps import cost_of
from scipy import integrate, optimize, special
from scipy.linalg import blas, lapack

from pacbayes_jax import gp
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data import _files as files
from pacbayes_jax.gp import _memory
from pacbayes_jax.gp._kernels.architectures import Architecture, stax_kernel
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._kernels.gram import Workspace
from pacbayes_jax.gp._marginal import ep, methods, orthant
from pacbayes_jax.gp._marginal.checkpoint import Checkpoint
from pacbayes_jax.gp._marginal.gaussian import Approximation
from pacbayes_jax.gp._marginal.operations import Host
from pacbayes_jax.gp._tiles import blocks

ROUNDS = 3
PEER_TILES = (8, 16, 32, 64)

TILES_SIZE = flags.DEFINE_integer("gp_tiles_size", 10_000, "The examples of gp_tiles.", 2, 16_000)
TILES_ROUNDS = flags.DEFINE_integer("gp_tiles_rounds", 1, "The rounds of gp_tiles.", 1)
LARGE_SIZE = flags.DEFINE_integer("gp_large_size", 20_000, "The examples of gp_large.", 2)
WORKER_SECONDS = flags.DEFINE_integer(
    "gp_worker_seconds", 10, "The silence after which Dask gives up gp_large's worker.", 5
)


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
    print("The 4-layer CNN's kernel, float64 (target: 12 x neural-tangents at 1e-8; aim 20 x)")
    x, _ = first_images(512)
    rows, columns = x[:256], x[256:]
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

    print("ln P at m = 2,000, FC kernel, sigmas 10, probit (targets: EP 7 x faster than GPy; SMC 1 x EP)")
    x, y = first_images(2000)
    kernel = np.asarray(kernel_for("fc", KernelSettings(1, 10.0, 10.0), x).gram(x, x[:0], Workspace()).train)

    class Given(GPy.kern.src.static.Static):
        def K(self, X: Any, X2: Any = None) -> np.ndarray:
            return kernel

    def by_gpy() -> float:
        inference = GPy.inference.latent_function_inference.EP(parallel_updates=True)
        arguments = (Given(1, 1.0, None, "given"), np.zeros((len(y), 1)), GPy.likelihoods.Bernoulli())
        return float(np.squeeze(inference.inference(*arguments, y[:, None] * 1.0)[1]))

    problem = orthant.orthant_of(kernel, orthant.signs(y), "probit", orthant.JITTER)
    guide = methods.approximated(problem, "ep", False)

    def smc_alone() -> float:
        inference = methods.Inference("smc", *problem.noise, methods.PARTICLES, 0)
        return methods.sampled(problem, guide, inference, 0, False).log_estimate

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


class WholeMatrix:
    """The untiled algorithm's work: one matrix in Fortran's order, and one LAPACK call for each step."""

    def __init__(self, size: int) -> None:
        self._work = np.zeros((size, size), order="F")

    def fill(self, kernel: np.ndarray, scale: np.ndarray, diagonal: np.ndarray) -> None:
        for rows in blocks(len(scale)):
            target = self._work.T[rows, rows.start :]
            np.multiply(kernel.T[rows, rows.start :], scale[rows.start :], out=target)
            target *= scale[rows, None]
            self._work[rows, rows] = np.tril(self._work[rows, rows])
        np.fill_diagonal(self._work, diagonal)

    def factorise(self) -> int:
        return lapack.dpotrf(self._work, lower=True, overwrite_a=True, clean=False)[1]

    def invert(self) -> None:
        lapack.dtrtri(self._work, lower=True, overwrite_c=True)

    def diagonal(self) -> np.ndarray:
        return np.diag(self._work).copy()

    def off_diagonal_squares(self, axis: int) -> np.ndarray:
        diagonal = self.diagonal()
        np.fill_diagonal(self._work, 0)
        sums = np.einsum("ij,ij->i" if axis else "ij,ij->j", self._work, self._work)
        np.fill_diagonal(self._work, diagonal)
        return sums

    def times(self, vector: np.ndarray, flip: bool = False) -> np.ndarray:
        return blas.dtrmv(self._work, vector, lower=True, trans=flip)


class Untiled(orthant.Orthant):
    def new_work(self) -> Any:
        return WholeMatrix(len(self.scale))


def gp_tiles() -> None:
    m = TILES_SIZE.value
    print(f"EP at m = {m:,}, FC kernel, step, on the host (target: 1.15 x untiled; aim 0.6 x)", flush=True)
    x, y = first_images(m)
    kernel = kernel_for("fc", KernelSettings(depth=1), x).gram(x, x[:0], Workspace()).train
    tiled = orthant.orthant_of(kernel, orthant.signs(y), "step", orthant.JITTER)._replace(operations=Host())
    untiled = Untiled(*tiled._replace(kernel=np.asfortranarray(kernel)))

    def from_cold(problem: orthant.Orthant) -> Approximation:
        return ep._iterate(problem, ep._cold_start(problem), Checkpoint(None, problem), False)

    contestants: dict[str, Callable[[], Approximation]] = {
        "untiled, from a cold start": functools.partial(from_cold, untiled),
        "tiled": functools.partial(ep.expectation_propagation, tiled, False),
        "tiled, from a cold start": functools.partial(from_cold, tiled),
    }
    for _ in range(TILES_ROUNDS.value):
        seconds = []
        for name, work in contestants.items():
            started = time.perf_counter()
            value, sweeps, converged = work()[1:]
            seconds.append(time.perf_counter() - started)
            print(
                f"  {name}: {seconds[-1]:.1f} s, {seconds[-1] / seconds[0]:.2f} x untiled; ln P {value:.2f} "
                f"after {sweeps} sweeps{'' if converged else ', NOT converged'}",
                flush=True,
            )


def one_factor_sample(m: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns loadings a, and the signs of a t + sqrt(1 - a^2) e, where one t is common to all."""
    rng = np.random.default_rng(0)
    loadings = rng.uniform(-0.9, 0.9, m)
    return loadings, np.sign(loadings + np.sqrt(1 - loadings**2) * rng.normal(size=m))


def one_factor_kernel(a: jax.Array, b: jax.Array) -> jax.Array:
    """An example is its loading, and no two are equal."""
    return jax.numpy.where(a == b.T, 1, a * b.T)


def exact_log_marginal(loadings: np.ndarray, labels: np.ndarray) -> float:
    """Integrates over the common factor, given which the signs are independent."""
    slopes = labels * loadings / np.sqrt(1 + orthant.JITTER - loadings**2)

    def log_density(t: float) -> float:
        return float(special.log_ndtr(slopes * t).sum()) - (t * t + math.log(2 * math.pi)) / 2

    mode = optimize.minimize_scalar(lambda t: -log_density(t)).x
    peak, breaks = log_density(mode), np.outer([-1, 1], [0.01, 0.1, 1]).ravel()
    mass = integrate.quad(lambda t: math.exp(log_density(mode + t) - peak), -10, 10, points=breaks)[0]
    return peak + math.log(mass)


class LargeRun(NamedTuple):
    certificate: gp.KernelCertificate
    seconds: float
    gigabytes: float  # The peak of its process.


def large_run(m: int) -> LargeRun:
    started = time.perf_counter()
    certificate = gp.certify(one_factor_kernel, *one_factor_sample(m), progress=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return LargeRun(certificate, time.perf_counter() - started, peak / 1e9)


def large_run_on_a_worker(m: int, patience: int) -> tuple[LargeRun, float]:
    """Also returns the worker's longest silence. Raises `KilledWorker` if that exceeds the patience."""
    import dask
    import distributed

    logging.getLogger("distributed").setLevel(logging.WARNING)
    strict = {"distributed.scheduler.worker-ttl": f"{patience}s", "distributed.scheduler.allowed-failures": 0}
    with (
        dask.config.set(strict),
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        future, silence = client.submit(large_run, m), 0.0
        while not future.done():
            time.sleep(0.1)
            for worker in list(cluster.scheduler.workers.values()):
                silence = max(silence, time.time() - worker.last_seen)
        return future.result(), silence


def gp_large() -> None:
    m, patience = LARGE_SIZE.value, WORKER_SECONDS.value
    exact = exact_log_marginal(*one_factor_sample(m))
    print(f"ln P at m = {m:,} for a one-factor kernel, which is {exact:.3f} by quadrature", flush=True)

    def described(run: LargeRun) -> str:
        found = run.certificate
        return (
            f"{run.seconds:.0f} s and {found.iterations} sweeps. Less the exact value, EP gives "
            f"{found.log_approximation - exact:+.3f}, SMC {found.log_estimate - exact:+.3f} and the rigorous "
            f"limit {found.log_marginal - exact:+.3f}"
        )

    # A child's peak starts at its parent's size, and a fork server is a small parent.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with ProcessPoolExecutor(1, context) as pool:
        run = pool.submit(large_run, m).result()
    predicted = _memory.peak_bytes(m, 0, 1, methods.PARTICLES) / 1e9
    print(f"  In a process of its own: {described(run)}")
    print(f"    peak {run.gigabytes:.2f} GB (predicted {predicted:.2f})", flush=True)
    run, silence = large_run_on_a_worker(m, patience)
    print(f"  On a Dask worker, which has one BLAS thread: {described(run)}")
    print(f"    longest silence {silence:.1f} s (Dask gives up after {patience} s)")
