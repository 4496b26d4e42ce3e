"""The finite networks behind the shipped kernels, each with one output."""

import math

import jax
import jax.numpy as jnp
from flax import nnx

from pacbayes_jax.gp._kernels.architectures import ANALYTIC, RESIDUAL_FILTER, Architecture
from pacbayes_jax.models._convolution import valid_convolution

FINITE = (*ANALYTIC, "cnn_max_pool")
_PAPER_FILTERS = 200


class FiniteNetwork(nnx.Module):
    """An architecture at a finite width.

    With Gaussian weights it has the architecture's kernel. Otherwise it starts as the paper's trained
    networks do. A `width` of 0 means the paper's: 200 filters, or as many units as inputs.
    """

    def __init__(
        self, network: Architecture, shape: tuple[int, ...], width: int, is_gaussian: bool, rngs: nnx.Rngs
    ) -> None:
        normal = jax.nn.initializers.normal

        def initialisers(weight_std: float) -> dict:
            if is_gaussian:
                return {"kernel_init": normal(weight_std), "bias_init": normal(network.sigma_b), "rngs": rngs}
            return {"kernel_init": jax.nn.initializers.glorot_uniform(), "rngs": rngs}

        def dense(inputs: int, outputs: int) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, **initialisers(network.sigma_w / math.sqrt(inputs)))

        def convolution(inputs: int, size: int) -> nnx.Conv:
            options = initialisers(network.convolution_std(size) / (size * math.sqrt(inputs)))
            if not is_gaussian:  # A kernel's draws need no gradient, and then XLA's own is the faster.
                options["conv_general_dilated"] = valid_convolution
            return nnx.Conv(inputs, width, (size, size), padding="VALID", **options)

        self.name = network.name
        if network.name == "fc":
            width = width or math.prod(shape)
            self.filters: tuple[tuple[int, str], ...] = ()
            layers: list = [dense(width if i else math.prod(shape), width) for i in range(network.depth)]
        else:
            width = width or _PAPER_FILTERS
            residual = [(RESIDUAL_FILTER, "SAME")] * (1 + network.depth)
            self.filters = tuple(residual if network.name == "resnet" else network.filters())
            sizes = [size for size, _ in self.filters]
            layers = [convolution(width if i else shape[-1], size) for i, size in enumerate(sizes)]
        self.layers = nnx.List(layers)
        lost = sum(size - 1 for size, padding in self.filters if padding == "VALID")
        pixels = (shape[0] - lost) * (shape[1] - lost) if network.name in ("cnn", "resnet") else 1
        self.read_out = dense(pixels * width, 1)

    def features(self, x: jax.Array) -> jax.Array:
        if self.name == "fc":
            x = x.reshape(len(x), -1)
        for index, layer in enumerate(self.layers):
            inputs = jax.nn.relu(x) if index else x
            if self.filters and self.filters[index][1] == "SAME":
                size = self.filters[index][0]
                inputs = jnp.pad(inputs, [(0, 0), *[((size - 1) // 2, size // 2)] * 2, (0, 0)])
            x = x + layer(inputs) if index and self.name == "resnet" else layer(inputs)
        if self.name == "cnn_max_pool":
            x = x.max(axis=(1, 2))
        return jax.nn.relu(x).reshape(len(x), -1)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.read_out(self.features(x))
