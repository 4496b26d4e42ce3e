"""A residual network for small photographs, whose plain training trades digits for speed."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from pacbayes_jax.certificates._network import LayerFunction, dense_chain
from pacbayes_jax.models import _bfloat16, _winograd
from pacbayes_jax.models._convolution import image_shape, max_pool, valid_convolution
from pacbayes_jax.models._mlp import LayerChain, dense_layers

_STAGES = (64, 128, 256)


class Block(nnx.Module):
    """A 3 x 3 convolution, perhaps 2 x 2 max pooling, then BatchNorm and SiLU."""

    def __init__(self, inputs: int, outputs: int, pools: bool, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), (3, 3, inputs, outputs)))
        self.norm = nnx.BatchNorm(outputs, use_running_average=True, momentum=0.98, rngs=rngs)
        self.pools = pools

    def __call__(self, x: jax.Array) -> jax.Array:
        # Only a plain network's training takes the batch's own statistics, so no certificate loses digits.
        may_round = not self.norm.use_running_average and x.shape[3] >= _STAGES[0]
        if may_round and _bfloat16.is_faster_here():
            x = _bfloat16.convolution(x, self.kernel[...])
        elif (
            may_round and jax.default_backend() == "cpu" and max(x.shape[1:3]) <= _winograd.MOST_PIXELS_A_SIDE
        ):
            x = _winograd.convolution(x, self.kernel[...])
        else:
            padded = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
            x = valid_convolution(jax.lax.optimization_barrier(padded), self.kernel[...])
        return jax.nn.silu(self.norm(max_pool(x) if self.pools else x))


class ResNet(LayerChain):
    """Three stages of a pooling block and a residual pair, global max pooling, then an MLP."""

    cpu_micro_batch = 16

    def __init__(self, shape: tuple[int, ...], hidden: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> None:
        layers: list[nnx.Module] = []
        for inputs, width in itertools.pairwise((image_shape("resnet", shape, least=8)[2], *_STAGES)):
            layers += [
                Block(inputs, width, True, rngs),
                *(Block(width, width, False, rngs) for _ in range(2)),
            ]
        self.layers = nnx.List([*layers, *dense_layers((_STAGES[-1], *hidden, classes), rngs)])

    @staticmethod
    def connect(layers: Sequence[LayerFunction], x: jax.Array) -> jax.Array:
        x, blocks = x - 0.5, 3 * len(_STAGES)
        for first in range(0, blocks, 3):
            x = layers[first](x)
            x += layers[first + 2](layers[first + 1](x))
        return dense_chain(layers[blocks:], x.max(axis=(1, 2)) / 4)
