"""Failures that reach the user as one message, without a traceback."""

import contextlib
import sys
import warnings
from collections.abc import Iterator


class InputError(ValueError):
    """Bad input. The message names the cause and the cure; the command exits with status 2."""


class RunError(RuntimeError):
    """A run with good input could not finish; the command exits with status 1."""


@contextlib.contextmanager
def blaming_user(what: str, cure: str) -> Iterator[None]:
    """Turns whatever a user's own code raises into bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {type(error).__name__}: {error}\n{cure}") from error


def warn(message: str) -> None:
    """Issues a UserWarning at the line of the user's program that called this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pacbayes_jax"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
