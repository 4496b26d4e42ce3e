"""Times the function-space bound's kernel and ln P against their peers, which come with the dev extra."""

import functools
from typing import Any

import jax
import numpy as np
from benchmark_timing import compare

from pacbayes_jax import gp
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data import _files as files
from pacbayes_jax.gp._kernels.architectures import Architecture, stax_kernel
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._kernels.gram import Workspace

ROUNDS = 3
PEER_TILES = (8, 16, 32, 64)


def first_images(count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = catalogue.load("mnist", files.data_root("")).train
    return x[:count] / 255, y[:count] >= 5


def gp_kernel() -> None:
    """The 4-layer CNN's kernel between 256 images and 256 others, in float64."""
    x, _ = first_images(512)
    rows, columns = x[:256], x[256:]
    ours: Any = kernel_for("cnn", KernelSettings(), x)
    peer = jax.jit(stax_kernel(Architecture("cnn")))

    def by_peer(tile: int) -> np.ndarray:
        sides = [np.split(side, len(side) // tile) for side in (rows, columns)]
        with jax.enable_x64(True):
            return np.block([[np.asarray(peer(a, b)) for b in sides[1]] for a in sides[0]])

    own = functools.partial(ours._block, rows, columns)
    peers = {f"neural-tangents, tiles of {tile}": functools.partial(by_peer, tile) for tile in PEER_TILES}
    compare({"ours": own} | peers, ROUNDS)
    print(f"  The largest relative difference is {np.abs(own() / by_peer(16) - 1).max():.0e}.")


def gp_marginal() -> None:
    """ln P of 2,000 images, with the FC kernel and the probit likelihood."""
    import GPy  # Slow to import.

    x, y = first_images(2000)
    kernel = np.asarray(kernel_for("fc", KernelSettings(1, 10.0, 10.0), x).gram(x, x[:0], Workspace()).train)

    class Given(GPy.kern.src.static.Static):
        def K(self, X: Any, X2: Any = None) -> np.ndarray:
            return kernel

    def by_gpy() -> float:
        inference = GPy.inference.latent_function_inference.EP(parallel_updates=True)
        arguments = (Given(1, 1.0, None, "given"), np.zeros((len(y), 1)), GPy.likelihoods.Bernoulli())
        return float(np.squeeze(inference.inference(*arguments, y[:, None] * 1.0)[1]))

    def by_us(method: str) -> float:
        return gp.log_marginal_likelihood(kernel, y, method=method, likelihood="probit").value

    contestants = {"EP": lambda: by_us("ep"), "EP and SMC": lambda: by_us("smc"), "GPy's parallel EP": by_gpy}
    compare(contestants, ROUNDS)
    print("  Their values are", ", ".join(f"{each():.2f}" for each in contestants.values()))
