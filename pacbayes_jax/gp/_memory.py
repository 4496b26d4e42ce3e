"""How much memory a function-space bound takes."""

from pacbayes_jax._base.memory import require_memory

_LIBRARIES_BYTES = 750e6  # With compiled code, the data set as it was read, and the shipped kernels' tiles.


def peak_bytes(m: int, test_size: int, example_size: int, particles: int) -> int:
    """Adds up the kernel, a matrix to factorise, the test columns, the particles twice, and the examples."""
    numbers = 2 * m * m + m * test_size + 2 * particles * m + (m + test_size) * example_size
    return int(8 * numbers + _LIBRARIES_BYTES)


def require(needed: int, m: int) -> None:
    require_memory(needed, f"The bound for {m:,} examples", "Use fewer examples or particles")
