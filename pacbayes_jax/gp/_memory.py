"""How much memory a function-space bound takes."""

from pacbayes_jax._base.memory import require_memory
from pacbayes_jax.gp._tiles import triangle_size

_LIBRARIES_BYTES = 750e6  # With compiled code, the data set as it was read, and a few spare tiles.
_STRIP_COLUMNS = 1024  # The cache, the checks and prediction each hold a few hundred rows, once or twice.


def peak_bytes(
    m: int, test_size: int, example_size: int, particles: int, is_whole: bool = False, prior_size: int = 0
) -> int:
    """Adds up the kernel, a triangle to factorise, the test columns, the particles, and the examples.

    The kernel is a triangle too, unless it `is_whole`, as a user's own matrix is. `m` counts a learnt
    prior's examples too, and that prior has a kernel of its own.
    """
    matrices = (m * m if is_whole else triangle_size(m)) + triangle_size(m)
    if prior_size:
        matrices += triangle_size(m - prior_size)
    numbers = matrices + m * (test_size + particles + _STRIP_COLUMNS) + (m + test_size) * example_size
    return int(8 * numbers + _LIBRARIES_BYTES)


def require(needed: int, m: int) -> None:
    require_memory(needed, f"The bound for {m:,} examples", "Use fewer examples or particles")
