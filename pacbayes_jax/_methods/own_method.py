"""A user's own method, and its hyper-parameters."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._methods.interface import Method


def hyper_parameters(method: Method) -> dict[str, Any]:
    if dataclasses.is_dataclass(method):
        return {each.name: getattr(method, each.name) for each in dataclasses.fields(method) if each.init}
    return {name: value for name, value in vars(method).items() if not name.startswith("_")}


def with_hyper_parameters(given: Any, arguments: Mapping[str, Any]) -> Method:
    """Makes a user's method of its class, or of an instance whose other fields it keeps."""
    if isinstance(given, Method):
        if not arguments:
            return given
        given, arguments = type(given), hyper_parameters(given) | dict(arguments)
    if not (isinstance(given, type) and issubclass(given, Method)):
        raise InputError(f"The method is {given!r}, but must be a subclass of pacbayes_jax.Method.")
    with blaming_user(f"Cannot make the method {given.__name__}", "Correct method_args, or the class."):
        return given(**arguments)
