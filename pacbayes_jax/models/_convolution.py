"""Convolutions that are fast on a CPU, where XLA's own gradient is up to 50 times slower inside a loop."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from pacbayes_jax._base.errors import InputError


def image_shape(model: str, shape: tuple[int, ...], least: int) -> tuple[int, ...]:
    if len(shape) != 3 or min(shape[:2]) < least:
        raise InputError(
            f"model.name={model} needs images of at least {least} x {least} pixels, but an example has shape "
            f"{shape}. Use model.name=mlp."
        )
    return shape


def max_pool(x: jax.Array) -> jax.Array:
    """2 x 2 pooling as a reshape, whose gradient needs no scatter."""
    batch, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


def valid_convolution(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """Stands in for `conv_general_dilated` in a Flax layer with stride 1, VALID padding and NHWC inputs."""
    is_exported = jax.export.is_symbolic_dim(x.shape[0])  # Other runtimes are fastest on a true convolution.
    if jax.default_backend() == "cpu" and not is_exported:
        return _on_a_cpu(x, kernel)
    return stock_convolution(x, kernel)


def stock_convolution(
    x: jax.Array, kernel: jax.Array, padding: Any = "VALID", strides: tuple[int, int] = (1, 1)
) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def strided_convolution(strides: tuple[int, int], padding: str, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """On a CPU, one matrix product beats XLA's own where the image is at most twice the kernel's size."""
    side = max(kernel.shape[:2])
    if side > 1 and min(x.shape[1:3]) > 2 * side:
        return stock_convolution(x, kernel, padding, strides)
    pads = jax.lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    if x.shape[1:3] == (1, 1):  # All the kernel's other entries meet only the padding.
        return x @ kernel[pads[0][0], pads[1][0]]
    patches = windows(jnp.pad(x, [(0, 0), *pads, (0, 0)]), kernel, strides)
    products = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return products.reshape(*patches.shape[:3], -1)


def depthwise_convolution(
    strides: tuple[int, int], padding: str, x: jax.Array, kernel: jax.Array
) -> jax.Array:
    """Filters each channel alone, as a sum of shifted images. The kernel is rows x columns x channels x 1."""
    pads = jax.lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    rows, columns = map(_shifts, x.shape[1:3], kernel.shape[:2], strides, pads)
    x = jax.lax.optimization_barrier(jnp.pad(x, [(0, 0), *pads, (0, 0)]))  # Or XLA pads it for each shift.
    terms = [
        jax.lax.slice(x, (0, i.start, j.start, 0), (len(x), i.stop, j.stop, x.shape[3]), (1, *strides, 1))
        * kernel[i.start, j.start, :, 0]
        for i in rows
        for j in columns
    ]
    return functools.reduce(jnp.add, terms)


def _shifts(size: int, side: int, stride: int, pads: tuple[int, int]) -> list[range]:
    """Lists the padded places that each entry of a kernel meets along one axis, unless all are padding."""
    reach = size + sum(pads) - side + 1
    shifts = [range(entry, entry + reach, stride) for entry in range(side)]
    return [shift for shift in shifts if any(pads[0] <= place < pads[0] + size for place in shift)]


def windows(x: jax.Array, kernel: jax.Array, strides: tuple[int, int] = (1, 1)) -> jax.Array:
    """Returns each output position's window of x, flattened in the kernel's order."""
    rows, columns = kernel.shape[:2]
    height, width = x.shape[1] - rows + 1, x.shape[2] - columns + 1
    shifts = [
        jax.lax.slice(x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), (1, *strides, 1))
        for i in range(rows)
        for j in range(columns)
    ]
    return jnp.concatenate(shifts, axis=-1)


def _by_windows(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """Also returns what the gradient needs."""
    inputs = windows(x, kernel)
    return inputs @ kernel.reshape(-1, kernel.shape[-1]), (inputs, kernel)


def _of_many(_: int, are_mapped: list[bool], x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, bool]:
    """Under `vmap`, XLA's own would be a grouped convolution, which is slow."""
    return jax.vmap(_by_windows, [0 if each else None for each in are_mapped])(x, kernel)[0], True


def _backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The input's gradient as a forward convolution, the kernel's as one matrix product."""
    inputs, kernel = saved
    full_padding = [(size - 1, size - 1) for size in kernel.shape[:2]]
    x_gradient = stock_convolution(cotangent, kernel[::-1, ::-1].swapaxes(2, 3), full_padding)
    kernel_gradient = inputs.reshape(-1, inputs.shape[-1]).T @ cotangent.reshape(-1, kernel.shape[-1])
    return x_gradient, kernel_gradient.reshape(kernel.shape)


_without_gradient = jax.custom_batching.custom_vmap(lambda x, kernel: stock_convolution(x, kernel))
_without_gradient.def_vmap(_of_many)
_on_a_cpu = jax.custom_vjp(lambda x, kernel: _without_gradient(x, kernel))
_on_a_cpu.defvjp(_by_windows, _backward)
