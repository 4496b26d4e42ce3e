"""From a kernel's name, a user's function or a user's module to something that computes its matrix."""

import dataclasses
import functools
import importlib.metadata
import inspect
import math
import numbers
from pathlib import Path
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.signatures import parameters_of
from pacbayes_jax.gp._kernels.analytic import AnalyticKernel, float64_devices, pairwise_of
from pacbayes_jax.gp._kernels.architectures import ANALYTIC, KINDS, Architecture, stax_kernel
from pacbayes_jax.gp._kernels.cache import short_hash
from pacbayes_jax.gp._kernels.flax_features import random_network
from pacbayes_jax.gp._kernels.fused_cnn import fused_cnn_kernel, pairs_at_once
from pacbayes_jax.gp._kernels.gram import Kernel
from pacbayes_jax.gp._kernels.keras_zoo import ZOO, KerasNetwork
from pacbayes_jax.gp._kernels.networks import FINITE, FiniteNetwork
from pacbayes_jax.gp._kernels.radial import FEATURES, FeatureKernel, RadialKernel
from pacbayes_jax.gp._kernels.sampled import RandomNetwork, SampledKernel
from pacbayes_jax.gp._kernels.stax import load_stax
from pacbayes_jax.gp._kernels.users_function import users_kernel
from pacbayes_jax.models._initialisers import DRAWINGS, Drawing
from pacbayes_jax.models._modules import is_module

NETWORKS = (*FINITE, *ZOO)
SHIPPED = (*NETWORKS, "rbf", *FEATURES)

_LARGEST_TILES = {"fc": 256, "cnn": 128, "resnet": 32}
_TILE_BYTES = 800e6


class KernelSettings(NamedTuple):
    """A config's `kernel` section without the name, with the seed and the manner of the weight draws."""

    depth: int = 4
    sigma_w: float = 1.0
    sigma_b: float = 1.0
    fan_in: str = "channels"
    width: int = 0
    draws: int = 0
    seed: int = 0
    drawing: Drawing = DRAWINGS[0]
    kind: str = "nngp"

    def architecture(self, name: str) -> Architecture:
        return Architecture(name, int(self.depth), float(self.sigma_w), float(self.sigma_b), self.fan_in)


@dataclasses.dataclass(frozen=True)
class ShippedFunction:
    """An architecture's analytic kernel, as a function that equals any other for the same architecture."""

    network: Architecture
    kind: str

    def __call__(self, x1: jax.Array, x2: jax.Array) -> jax.Array:
        if self.network.name == "cnn":
            return fused_cnn_kernel(self.network, x1, x2, self.kind == "ntk")
        return stax_kernel(self.network, self.kind)(x1, x2)


def kernel_for(source: Any, settings: KernelSettings, x: np.ndarray) -> Kernel:
    """Makes the kernel that `source` names or is. Only the shape and type of `x` are read."""
    _check(settings)
    is_kernel_fn = (
        callable(source)
        and not is_module(source)
        and any(each.name == "get" for each in parameters_of(source))
    )
    is_analytic = isinstance(source, str) and source in ANALYTIC and not settings.draws
    if settings.kind == "ntk" and not (is_analytic or is_kernel_fn):
        raise InputError(
            f"Only {', '.join(ANALYTIC)} without draws, and a neural-tangents kernel_fn, have an NTK here. "
            "Use one of those, or leave the kind at nngp."
        )
    if isinstance(source, str):
        return _shipped(source, settings, x)
    key = {"name": "the user's", "source": _file_hash(source)}
    if is_module(source):
        return _sampled(random_network(source, x, settings.drawing), key, settings, is_users=True)
    if not callable(source):
        raise InputError(
            f"Cannot use a {type(source).__name__} as a kernel. Give a shipped kernel's name, a function of "
            "two batches, a Flax module, or a function from `rngs` to an NNX module."
        )
    pairwise = pairwise_of(source, settings.kind) if is_kernel_fn else source
    return users_kernel(pairwise, _with_kind(key, settings), x.shape[1:])


def _with_kind(key: dict[str, Any], settings: KernelSettings) -> dict[str, Any]:
    """The default kind is no part of a cache's key."""
    return key if settings.kind == "nngp" else key | {"kind": settings.kind}


def _file_hash(source: Any) -> str:
    """Hashes the file that defines the function or the module's class, and returns "" if there is none."""
    try:
        defined = source if inspect.isroutine(source) or inspect.isclass(source) else type(source)
        return short_hash(Path(inspect.getfile(defined)).read_bytes())
    except (OSError, TypeError):
        return ""


def _shipped(name: str, settings: KernelSettings, x: np.ndarray) -> Kernel:
    if name not in SHIPPED:
        raise InputError(f"There is no kernel {name!r}. The shipped ones are: {', '.join(SHIPPED)}.")
    if name == "rbf":
        return RadialKernel(float(settings.sigma_w))
    if name in FEATURES:
        return FeatureKernel(name, float(settings.sigma_w), x.shape[1:])
    if name in ZOO:
        keras = KerasNetwork(name, x.shape[1:])
        key = {"name": name, "keras": importlib.metadata.version("keras")}
        return _sampled(RandomNetwork(keras.draw, keras.features, keras.width), key, settings)
    architecture = settings.architecture(name)
    architecture.check_shape(x.shape[1:])
    key = architecture._asdict()
    if name in ANALYTIC and not settings.draws:
        if name != "cnn":
            load_stax()  # A missing extra is refused before any work starts.
        tile, tile_bytes = _tile(architecture, x.shape[1:])
        threads = _threads(tile_bytes) if name == "cnn" else 1
        function = ShippedFunction(architecture, settings.kind)
        return AnalyticKernel(function, _with_kind(key, settings), tile, tile_bytes, threads)
    build = functools.partial(FiniteNetwork, architecture, x.shape[1:], settings.width, True)
    return _sampled(random_network(build, x, settings.drawing), key | {"width": settings.width}, settings)


def _tile(network: Architecture, shape: tuple[int, ...]) -> tuple[int, int]:
    """Returns the side of the largest tile that is small in memory, and the bytes that it takes."""
    tile, pixels = _LARGEST_TILES[network.name], 1 if network.name == "fc" else math.prod(shape[:2])
    while True:
        # Six copies of a covariance for each pixel of each pair, and of each side's examples and variances.
        pairs = math.prod(pairs_at_once(tile, tile)) if network.name == "cnn" else tile**2
        needed = 48 * (pairs * pixels + 2 * tile * (math.prod(shape) + network.depth * pixels))
        if needed <= _TILE_BYTES or tile == 1:
            return tile, needed
        tile //= 2


def _threads(tile_bytes: int) -> int:
    """The CNN's operations are too small for XLA to share among cores, so each core takes whole tiles."""
    if float64_devices()[0].platform != "cpu":
        return 1
    return max(1, min(joblib.cpu_count(), int(_TILE_BYTES // tile_bytes)))


def _sampled(
    network: RandomNetwork, key: dict[str, Any], settings: KernelSettings, is_users: bool = False
) -> Kernel:
    # Another version or setting may draw other weights, and rows of two different draws are no kernel.
    versions = {library: importlib.metadata.version(library) for library in ("jax", "flax", "numpy")}
    flags = {"jax_threefry_partitionable": settings.drawing.is_partitionable}
    flags["jax_enable_x64"] = jax.config.values["jax_enable_x64"]
    sigmas = (settings.sigma_w, settings.sigma_b)
    return SampledKernel(network, key | versions | flags, *sigmas, settings.draws, settings.seed, is_users)


def _check(settings: KernelSettings) -> None:
    if settings.kind not in KINDS:
        raise InputError(f"kind is {settings.kind!r}, but must be one of: {', '.join(KINDS)}.")
    for name, value, least in (("depth", settings.depth, 1), ("draws", settings.draws, 0)):
        if not (isinstance(value, numbers.Integral) and int(value) >= least):
            raise InputError(f"{name} is {value!r}, but must be a whole number from {least} up.")
    if not (0 < settings.sigma_w < math.inf and 0 <= settings.sigma_b < math.inf):
        raise InputError(
            f"sigma_w and sigma_b are {settings.sigma_w!r} and {settings.sigma_b!r}, but must be finite, "
            "the first above 0 and the second at least 0."
        )
