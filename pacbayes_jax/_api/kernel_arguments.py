"""From the arguments of a Python sweep over kernels to its settings."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pacbayes_jax._api.arguments import PATHS, Call, Started
from pacbayes_jax._api.fitting import DEFAULTS
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.settings import rules_of
from pacbayes_jax._methods.function_space.method import FunctionSpace
from pacbayes_jax._methods.function_space.settings import KernelChoice, Process, Sgd
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax._runs.config.fields import FIELDS

_OWN = {
    prefix + name: section.prefix + name
    for section, prefix in ((KernelChoice, ""), (Process, ""), (Sgd, "sgd_"))
    for name in rules_of(section)
    if name != "name"
} | {
    "model": "kernel.name",
    "gamma": "certificate.gamma",
    "test_size": "data.test_size",
    "corruption": "data.corruption",
    "kernel_cache": "runtime.kernel_cache",
}
KERNEL_PATHS = {
    name: path for name, path in PATHS.items() if path in FIELDS and FIELDS[path].space == ""
} | _OWN


def kernel_settings(call: Call, arguments: Mapping[str, Any], started: Started) -> Settings:
    """The defaults are those of `gp.certify`, and the examples are read as `fit` reads them."""
    for name in arguments.keys() - KERNEL_PATHS.keys():
        raise TypeError(f"A kernel has no argument {name!r}. The arguments are: {', '.join(KERNEL_PATHS)}.")
    if hasattr(arguments["model"], "__array__"):
        raise InputError("A sweep splits the examples, so it takes no matrix. Give the kernel's function.")
    of: dict[str, dict[str, Any]] = defaultdict(dict)
    for name in arguments.keys() & _OWN.keys():
        (section, field), value = _OWN[name].split("."), arguments[name]
        of[section][field] = os.fspath(value) if isinstance(value, os.PathLike) else value
    method = FunctionSpace(KernelChoice(**of.pop("kernel")), Process(**of["gp"]), Sgd(**of["sgd"]))
    shared = {name: value for name, value in arguments.items() if name not in _OWN}
    settings = call.settings({"delta": 0.01, **shared, "model": method}, DEFAULTS, started)
    sections = ("certificate", "data", "runtime")
    return dataclasses.replace(
        settings, **{name: dataclasses.replace(getattr(settings, name), **of[name]) for name in sections}
    )
