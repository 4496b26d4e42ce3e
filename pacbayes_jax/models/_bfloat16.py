"""A convolution that rounds its factors to bfloat16, for training only."""

import functools
import math
from pathlib import Path

import jax
import jax.numpy as jnp

from pacbayes_jax.models._convolution import stock_convolution, windows

_PIXELS_AT_ONCE = 1024  # Their windows stay in a CPU's cache.


@functools.cache
def is_faster_here() -> bool:
    """Says whether the device multiplies bfloat16 in hardware. Elsewhere, rounding only costs time."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        described = Path("/proc/cpuinfo")
        return described.exists() and "avx512_bf16" in described.read_text()
    # TPUs do, and NVIDIA's cards from compute capability 8.
    return not str(getattr(device, "compute_capability", "")).startswith(("5.", "6.", "7."))


def convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Has stride 1 and SAME padding, for a kernel with odd sides. It takes and returns float32."""
    if jax.default_backend() == "cpu":
        return _by_products(x, kernel)
    return stock_convolution(x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16), "SAME").astype(jnp.float32)


# On a CPU, XLA widens bfloat16 for everything but a plain matrix product. So the numbers travel as integers.


def _bits(array: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(array.astype(jnp.bfloat16), jnp.uint16)


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    factors = (jax.lax.bitcast_convert_type(bits, jnp.bfloat16) for bits in (left, right))
    # Without the barrier, a later transposition joins the product, which then runs in float32.
    return jax.lax.optimization_barrier(jnp.dot(*factors, preferred_element_type=jnp.float32))


def _window_bits(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Returns a row for each pixel."""
    pads = [(0, 0), *((side // 2, side // 2) for side in kernel.shape[:2]), (0, 0)]
    padded = jax.lax.optimization_barrier(jnp.pad(_bits(x), pads))  # Or XLA pads it for each shift.
    return windows(padded, kernel).reshape(-1, math.prod(kernel.shape[:3]))


def _in_parts(x: jax.Array) -> jax.Array:
    most = max(1, _PIXELS_AT_ONCE // (x.shape[1] * x.shape[2]))
    return x.reshape(-1, max(size for size in range(1, most + 1) if len(x) % size == 0), *x.shape[1:])


@jax.custom_vjp
def _by_products(x: jax.Array, kernel: jax.Array) -> jax.Array:
    matrix = _bits(kernel).reshape(-1, kernel.shape[3])
    products = jax.lax.map(lambda part: _product(_window_bits(part, kernel), matrix), _in_parts(x))
    return products.reshape(*x.shape[:3], -1)


def _backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Both gradients come from the cotangent's windows, which meet the kernel turned half round."""
    x, kernel = saved
    turned = kernel[::-1, ::-1].swapaxes(2, 3)
    matrix = _bits(turned).reshape(-1, x.shape[3])

    def add_part(total: jax.Array, parts: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        inputs, outputs = _bits(parts[0]).reshape(-1, x.shape[3]), _window_bits(parts[1], turned)
        return total + _product(jax.lax.optimization_barrier(inputs.T), outputs), _product(outputs, matrix)

    zeros = jnp.zeros(matrix.shape[::-1], jnp.float32)
    by_turned, by_x = jax.lax.scan(add_part, zeros, (_in_parts(x), _in_parts(cotangent)))
    return by_x.reshape(x.shape), by_turned.T.reshape(turned.shape)[::-1, ::-1].swapaxes(2, 3)


_by_products.defvjp(lambda x, kernel: (_by_products(x, kernel), (x, kernel)), _backward)
