"""The shipped ReLU networks at infinite width, as neural-tangents defines their kernels."""

import warnings
from typing import Any, NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.gp._kernels.analytic import Pairwise, pairwise_of
from pacbayes_jax.gp._kernels.stax import load_stax

ANALYTIC = ("fc", "cnn", "resnet")
KINDS = ("nngp", "ntk")
FAN_INS = ("channels", "filter")
RESIDUAL_FILTER = 3


class Architecture(NamedTuple):
    """A convolution's weight variance is sigma_w^2 over `fan_in`: its input channels, or its whole filter."""

    name: str
    depth: int = 4
    sigma_w: float = 1.0
    sigma_b: float = 1.0
    fan_in: str = "channels"

    def filters(self) -> list[tuple[int, str]]:
        """Returns the width and padding of each layer of the paper's CNN."""
        return [(2, "SAME") if layer % 2 else (5, "VALID") for layer in range(self.depth)]

    def convolution_std(self, filter_width: int) -> float:
        """Returns neural-tangents' `W_std`, whose square it divides by the whole filter's size."""
        return self.sigma_w * (filter_width if self.fan_in == "channels" else 1)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if self.name == "fc":
            return
        require_images(self.name, shape)
        least = 1 + sum(width - 1 for width, padding in self.filters() if padding == "VALID")
        if self.name in ("cnn", "cnn_max_pool") and min(shape[:2]) < least:
            raise InputError(
                f"A {self.name} of depth {self.depth} needs images of at least {least} x {least} pixels, but "
                f"these have {shape[0]} x {shape[1]}. Lower kernel.depth."
            )


def require_images(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 3:
        raise InputError(
            f"The {name} kernel needs images (height x width x channels), but an example has shape "
            f"{shape}. Use the fc kernel, or reshape the examples."
        )


def stax_kernel(network: Architecture, kind: str = "nngp") -> Pairwise:
    stax = load_stax()

    def dense() -> Any:
        return stax.Dense(1, W_std=network.sigma_w, b_std=network.sigma_b)

    def convolution(width: int, padding: str) -> Any:
        std = network.convolution_std(width)
        return stax.Conv(1, (width, width), padding=padding, W_std=std, b_std=network.sigma_b)

    if network.name == "fc":
        kernel = pairwise_of(stax.serial(*[dense(), stax.Relu()] * network.depth, dense())[2], kind)
        return lambda x1, x2: kernel(x1.reshape(len(x1), -1), x2.reshape(len(x2), -1))
    if network.name == "cnn":
        layers = [layer for each in network.filters() for layer in (convolution(*each), stax.Relu())]
    else:
        same = convolution(RESIDUAL_FILTER, "SAME")
        branches = stax.parallel(stax.Identity(), stax.serial(stax.Relu(), same))
        layers = [same, *[stax.FanOut(2), branches, stax.FanInSum()] * network.depth, stax.Relu()]
    kernel = pairwise_of(stax.serial(*layers, stax.Flatten(), dense())[2], kind)

    def quietly(x1: Any, x2: Any) -> Any:
        with warnings.catch_warnings():
            # They are: the residual branch ends in a convolution with weights of its own.
            warnings.filterwarnings("ignore", "`FanIn` layers assume independent inputs")
            return kernel(x1, x2)

    return quietly
