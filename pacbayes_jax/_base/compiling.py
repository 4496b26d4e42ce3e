"""Compiled code that is reused while it is in demand, and freed when it is not.

`jax.jit` keeps what it compiles for each static argument for as long as the function lives. A process that
fits hundreds of models would run out of memory mappings, so here each program is a function of its own.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

_MOST_PROGRAMS = 64  # One call of `fit` takes about twenty.
_PROGRAMS_BETWEEN_CLEARINGS = 512


def compiled(
    static: int, donate: int | None = None, wide_vectors: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compiles a function whose first `static` arguments are hashable. All arguments are positional.

    `wide_vectors` lets a CPU use AVX-512, which XLA leaves idle. Within a trace, the outer program decides.
    """
    donated = () if donate is None else donate - static

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            fixed, traced = arguments[:static], arguments[static:]
            leaves, structure = jax.tree.flatten(traced)
            shapes = tuple((getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves)
            is_wide = wide_vectors and not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
            return _program(function, fixed, donated, is_wide, structure, shapes)(*traced)

        return call

    return decorate


def forget_old_traces() -> None:
    """Empties JAX's caches after many new programs. Call it between jobs, and never while tracing.

    JAX keeps a trace of its own functions for every shape that it has met, about 1 MB for each new model,
    and has no narrower way to drop them. What is still in use compiles once more.
    """
    if _program.cache_info().misses >= _PROGRAMS_BETWEEN_CLEARINGS:
        _program.cache_clear()
        jax.clear_caches()


@functools.lru_cache(_MOST_PROGRAMS)
def _program(
    function: Callable[..., Any], fixed: tuple[Any, ...], donate: Any, wide_vectors: bool, *_: Hashable
) -> Any:
    def program(*traced: Any) -> Any:
        return function(*fixed, *traced)

    program.__name__ = function.__name__
    is_widened = wide_vectors and jax.default_backend() == "cpu"
    options = {"xla_cpu_prefer_vector_width": 512} if is_widened else None
    return jax.jit(program, donate_argnums=donate, compiler_options=options)
