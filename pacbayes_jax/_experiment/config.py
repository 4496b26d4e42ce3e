"""Every config field, with its default and its valid values. docs/config.md explains them."""

import csv
import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict, FieldReference

from pacbayes_jax._data.user_table import DECIMAL_MARKS, HEADERS
from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment.user_code import code_hash, is_reference
from pacbayes_jax._nets.families import FAMILIES
from pacbayes_jax._nets.models import MODELS
from pacbayes_jax._nets.objectives import LOSSES, OBJECTIVES
from pacbayes_jax._nets.optimizers import SCHEDULES, is_in_optax
from pacbayes_jax._paths import local_path
from pacbayes_jax.gp._kernels.architectures import FAN_INS
from pacbayes_jax.gp._kernels.choice import SHIPPED
from pacbayes_jax.gp._marginal.methods import METHODS, PARTICLES
from pacbayes_jax.gp._marginal.orthant import JITTER, LIKELIHOODS


class _Field(NamedTuple):
    """The default's type is the field's type."""

    default: Any
    expected: str
    accepts: Callable[[Any], bool] = lambda value: True


def _choice(default: str, choices: Iterable[str]) -> _Field:
    return _Field(default, f"one of: {', '.join(choices)}", lambda value: value in choices)


def _choice_or_code(default: str, choices: Iterable[str]) -> _Field:
    expected = f"module:function, or one of: {', '.join(choices)}"
    return _Field(default, expected, lambda value: value in choices or is_reference(value))


def _optimizer() -> _Field:
    expected = "module:function, or the name of an optax optimiser, such as sgd, adam or lion"
    return _Field("sgd", expected, lambda value: is_in_optax(value) or is_reference(value))


def _whole(default: int, least: int, most: float = 2**31 - 1) -> _Field:
    expected = f"a whole number from {least}" + (f" to {most:,}" if most < math.inf else " up")
    return _Field(default, expected, lambda value: least <= value <= most)


def _number(default: float, least: float, most: float = 1e30) -> _Field:
    return _Field(default, f"a number from {least:g} to {most:g}", lambda value: least <= value <= most)


def _share(default: float) -> _Field:
    return _Field(default, "at least 0 and below 1", lambda value: 0 <= value < 1)


def _probability(default: float) -> _Field:
    return _Field(default, "above 0 and below 1", lambda value: 0 < value < 1)


def _switch(default: bool) -> _Field:
    return _Field(default, "true or false")


def _are_widths(widths: tuple[Any, ...]) -> bool:
    return all(type(width) is int and width > 0 for width in widths)


# A stored config that lacks a field is read with the default, so a new field's default must keep the
# earlier behaviour. Limits such as 1e-30 keep a value inside float32's range.
_FIELDS = {
    "seed": _whole(0, 0, 2**32 - 1),
    "objective": _choice_or_code("pb_quad", OBJECTIVES),
    "noise": _choice_or_code("gaussian", FAMILIES),
    "model.name": _choice_or_code("mlp", MODELS),
    "model.hidden": _Field((600, 600, 600), "a tuple of positive widths, such as (600,600)", _are_widths),
    "model.init_gain": _number(1.0, 0, 1e6),
    "model.trainable": _Field("", "a regular expression"),
    "model.pretrained": _switch(False),
    "prior.scale": _number(0.03, 1e-12, 1e6),
    "prior.scale_factors": _Field("", "rules such as 'bias=0 layers/0/=2'"),
    "prior.fraction": _share(0.0),
    "prior.steps": _whole(3000, 1),
    "prior.batch_size": _whole(256, 1),
    "prior.learning_rate": _number(0.05, 1e-30),
    "prior.momentum": _share(0.9),
    "prior.schedule": _choice_or_code("cosine", SCHEDULES),
    "prior.optimizer": _optimizer(),
    "prior.weight_decay": _number(0.0, 0),
    "prior.dropout": _share(0.0),
    "prior.shift": _whole(0, 0, 10_000),
    "prior.warp": _share(0.0),
    "prior.elastic": _number(0.0, 0, 10_000),
    "prior.flip": _switch(False),
    "train.steps": _whole(10_000, 0),
    "train.batch_size": _whole(256, 1),
    "train.learning_rate": _number(0.005, 0),
    "train.momentum": _share(0.95),
    "train.schedule": _choice_or_code("cosine", SCHEDULES),
    "train.optimizer": _optimizer(),
    "train.in_prior_units": _switch(False),
    "train.loss": _choice("cross_entropy", LOSSES),
    "train.p_min": _Field(1e-4, "at least 1e-30 and below 1", lambda value: 1e-30 <= value < 1),
    "train.eta": _number(1.0, 0),
    "train.lambda_learning_rate": _number(1e-4, 0),
    "code": _Field("", "text"),
    "space": _choice("weights", ("weights", "functions")),
    "kernel.name": _choice_or_code("cnn", SHIPPED),
    "kernel.depth": _whole(4, 1, 1000),
    "kernel.sigma_w": _number(1.0, 1e-30),
    "kernel.sigma_b": _number(1.0, 0),
    "kernel.fan_in": _choice("channels", FAN_INS),
    "kernel.width": _whole(0, 0),
    "kernel.draws": _whole(0, 0),
    "gp.method": _choice("smc", METHODS),
    "gp.likelihood": _choice("step", LIKELIHOODS),
    "gp.jitter": _number(JITTER, 1e-12, 1e6),
    "gp.particles": _whole(PARTICLES, 1),
    "sgd.runs": _whole(0, 0),
    "sgd.width": _whole(0, 0),
    "sgd.learning_rate": _number(0.01, 1e-30),
    "sgd.momentum": _share(0.9),
    "sgd.batch_size": _whole(32, 1),
    "sgd.max_epochs": _whole(1000, 1),
    "certificate.delta": _probability(0.025),
    "certificate.delta_mc": _probability(0.01),
    "certificate.gamma": _probability(0.01),
    "certificate.num_priors": _whole(1, 1, math.inf),
    "certificate.mc_terms": _Field(
        0, "0 (automatic) or a whole number from 2 to 2e9", lambda value: value == 0 or 2 <= value <= 2e9
    ),
    "data.name": _Field("mnist", "a data set's name"),
    "data.path": _Field("", "a file's path"),
    "data.label": _Field("", "a column's name or position, as text"),
    "data.classes": _Field((), "a list of classes, with commas between"),
    "data.ignore": _Field("", "column names with commas between"),
    "data.categorical": _Field("", "column names with commas between"),
    "data.header": _choice("auto", HEADERS),
    "data.decimal": _choice("auto", DECIMAL_MARKS),
    "data.encode": _switch(True),
    "data.binary": _switch(False),
    "data.seed": _whole(0, 0, 2**32 - 1),
    "data.train_size": _whole(0, 0),
    "data.shuffle": _switch(True),
    "data.test_fraction": _share(0.2),
    "data.test_size": _whole(0, 0),
    "data.corruption": _number(0.0, 0, 1),
    "data.dir": _Field("", "a folder's path"),
    "runtime.require_accelerator": _switch(False),
    "runtime.checkpoint_seconds": _number(60.0, 0),
    "runtime.chunk_steps": _whole(0, 0),
    "runtime.log_every": _whole(1000, 1),
    "runtime.progress": _switch(True),
    "runtime.tensorboard": _switch(False),
    "runtime.kernel_cache": _Field("", "a folder's path"),
    "sweep.cells": _Field("", "field names with commas between"),
    "sweep.keep_weights": _choice("all", ("all", "best")),
    "sweep.chunk_runs": _whole(0, 0, 128),
}

# The fields that only one kind of bound reads. A path that ends in a dot stands for its whole section.
_ONLY_FOR = {
    "weights": ("objective", "noise", "model.", "prior.", "train.", "certificate.mc_terms"),
    "functions": ("kernel.", "gp.", "sgd.", "certificate.gamma", "data.test_size", "data.corruption"),
}
# The fields that may name a user's code.
PRIOR_CODE = ("noise", "model.name", "prior.optimizer", "prior.schedule")
_POSTERIOR_CODE = ("objective", "train.optimizer", "train.schedule")
_COMMANDS = {"weights": "pacbayes train", "functions": "pacbayes gp"}

Fields = dict[str, Any]  # Values by dotted path, such as {"prior.scale": 0.03}.

DEFAULTS: Fields = {path: field.default for path, field in _FIELDS.items()}


def default_config() -> ConfigDict:
    """Locked, so that a misspelt field is an error."""
    return _nested(DEFAULTS | {"data.classes": FieldReference((), object)})  # It takes text or a list.


def validated(config: ConfigDict) -> ConfigDict:
    """A complete copy of the config, or an InputError that names the first bad field."""
    return config_from(pinned(completed(flattened(config.to_dict()))))


def pinned(fields: Fields) -> Fields:
    """With a hash of the user's code, which this imports, and their file's full path."""
    named = ("kernel.name",) if is_function_space(fields) else (*PRIOR_CODE, *_POSTERIOR_CODE)
    path = fields["data.path"] and str(Path(fields["data.path"]).expanduser().resolve())
    return fields | {
        "code": code_hash(filter(is_reference, map(fields.__getitem__, named))),
        "data.path": path,
    }


def config_from(given: Mapping[str, Any]) -> ConfigDict:
    return _nested(completed(given))


def completed(given: Mapping[str, Any]) -> Fields:
    """Checks the fields, and gives the missing ones their defaults."""
    for path in given:
        check_field_name(path)
    fields = {path: _checked(path, given.get(path, field.default)) for path, field in _FIELDS.items()}
    for path in ("data.path", "data.dir", "runtime.kernel_cache"):
        local_path(fields[path], path)
    levels = ["certificate.delta", "certificate.delta_mc"] + ["certificate.gamma"] * is_function_space(fields)
    if sum(fields[path] for path in levels) >= 1:
        raise InputError(f"{' + '.join(levels)} must be below 1, or no confidence is left.")
    return fields


def is_function_space(fields: Mapping[str, Any]) -> bool:
    return fields["space"] == "functions"


def refuse_unread(paths: Iterable[str], space: str) -> None:
    """For fields that were set on purpose, and would otherwise be ignored in silence."""
    for path in paths:
        for other, own in _ONLY_FOR.items():
            if other != space and path.startswith(own):
                raise InputError(
                    f"{path} has no effect on a bound over {space}. Remove it, or use {_COMMANDS[other]} or "
                    f"a config whose space is {other!r}."
                )


def check_field_name(path: str) -> None:
    if path not in _FIELDS:
        guess = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(path, _FIELDS, n=1))
        raise InputError(f"Unknown config field {path!r}.{guess} Valid fields: {', '.join(_FIELDS)}.")


def is_operational(path: str) -> bool:
    """Whether the field cannot change what a run learns, and so is no part of its identity."""
    return path == "data.dir" or path.startswith(("runtime.", "sweep."))


def identity_differences(stored: Mapping[str, Any], config: ConfigDict) -> list[str]:
    """How a stored config differs from this one, leaving out settings that cannot change the result."""
    old = DEFAULTS | flattened(stored)
    new = flattened(config.to_dict())
    return [
        "your code has been edited since"
        if path == "code"
        else f"{path} is {old[path]!r} there and {new.get(path)!r} here"
        for path in old
        if old[path] != new.get(path) and not is_operational(path)
    ]


def _checked(path: str, value: Any) -> Any:
    field = _FIELDS[path]
    if isinstance(field.default, float) and (type(value) is int or isinstance(value, float)):
        value = float(value)
    if path == "data.label" and type(value) is int:
        value = str(value)
    if path == "data.classes" and isinstance(value, str | tuple | range):
        words = next(csv.reader([value], skipinitialspace=True)) if isinstance(value, str) else value
        value = tuple(str(word).strip() for word in words)
    if type(value) is not type(field.default) or not field.accepts(value):
        raise InputError(f"{path} is {value!r}, but must be {field.expected}.")
    return value


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Fields:
    flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat.update(flattened(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = tuple(value) if isinstance(value, list) else value
    return flat


def _nested(flat: Mapping[str, Any]) -> ConfigDict:
    tree: dict[str, Any] = {}
    for path, value in flat.items():
        section, _, key = path.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[key] = value
    return ConfigDict(tree).lock()
