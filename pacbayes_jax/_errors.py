"""Failures that reach the user as one message, without a traceback."""


class InputError(ValueError):
    """Bad input. The message names the cause and the cure; the command exits with status 2."""


class RunError(RuntimeError):
    """A run with good input could not finish; the command exits with status 1."""
