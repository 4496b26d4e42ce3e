"""The fields that every kind of bound shares, and the checking of a whole config."""

import csv
import difflib
import importlib
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._experiment.config.field import (
    Field,
    Role,
    choice,
    number,
    probability,
    share,
    switch,
    whole,
)
from pacbayes_jax._experiment.config.user_code import code_hash, is_named_code, is_reference
from pacbayes_jax._experiment.methods import COMMANDS
from pacbayes_jax.data._tables.dates import ORDERS
from pacbayes_jax.data._tables.delimited import NAMED_SEPARATORS
from pacbayes_jax.data._tables.user_table import DECIMAL_MARKS, HEADERS
from pacbayes_jax.models._encoders.files import full_name, located

Fields = dict[str, Any]  # Values by dotted path, such as {"prior.scale": 0.03}.

# A stored config that lacks a field is read with the default, so a new field's default must keep the
# earlier behaviour. Limits such as 1e-30 keep a value inside float32's range.
FIELDS: dict[str, Field] = {
    "seed": whole(0, 0, 2**32 - 1).playing(Role.REPLICATE | Role.TRACED),
    **{
        path: field._replace(space=space)
        for space in COMMANDS
        for path, field in importlib.import_module(
            f"pacbayes_jax._experiment.methods.{space}.fields"
        ).FIELDS.items()
    },
    "code": Field("", "text").playing(Role.UNSWEPT),
    "space": choice("weights", lambda: COMMANDS).playing(Role.UNSWEPT),
    "certificate.delta": probability(0.025).playing(Role.POSTERIOR | Role.TASK | Role.TRACED | Role.LEVEL),
    "certificate.delta_mc": probability(0.01).playing(Role.POSTERIOR | Role.TASK | Role.TRACED | Role.LEVEL),
    "certificate.num_priors": whole(1, 1, math.inf).playing(Role.POSTERIOR | Role.TRACED | Role.UNSWEPT),
    "data.name": Field("mnist", "a data set's name").playing(Role.TASK),
    "data.path": Field("", "a file's path").playing(Role.TASK | Role.SUPPLIED),
    "data.label": Field("", "a column's name or position, as text").playing(Role.TASK),
    "data.group": Field("", "a column's name or position, as text").playing(Role.TASK),
    "data.classes": Field((), "a list of classes, with commas between").playing(Role.TASK),
    "data.text": Field("", "a column's name or position, as text"),
    "data.ignore": Field("", "column names with commas between"),
    "data.categorical": Field("", "column names with commas between"),
    "data.header": choice("auto", lambda: HEADERS),
    "data.decimal": choice("auto", lambda: DECIMAL_MARKS),
    "data.separator": Field(
        "",
        f"one character, or one of: {', '.join(NAMED_SEPARATORS)}",
        lambda value: value in NAMED_SEPARATORS or bool(re.fullmatch(r"[\t !#-/:-@[-`{-~]", value)),
    ),
    "data.date_order": choice("auto", lambda: ORDERS),
    # A folder keeps the rules that it was started with, whatever a later command says.
    "data.rules": whole(2, 1, 2).playing(Role.OPERATIONAL),
    "data.white_level": whole(0, 0, 65535),
    "data.encode": switch(True),
    # It adds an assumption and changes no number, so a stored run can be given it.
    "data.independent": switch(False).playing(Role.OPERATIONAL | Role.SUPPLIED),
    "data.binary": switch(False).playing(Role.TASK),
    "data.seed": whole(0, 0, 2**32 - 1).playing(Role.REPLICATE),
    "data.train_size": whole(0, 0),
    "data.shuffle": switch(True),
    "data.test_fraction": share(0.2),
    "data.dir": Field("", "a folder's path").playing(Role.OPERATIONAL | Role.SUPPLIED),
    "encoder.name": Field("", "a model's name, a folder or module:function").playing(
        Role.CODE | Role.SUPPLIED
    ),
    # The hash of the files is what identifies a run, and that is in `code`.
    "encoder.revision": Field("", "a branch, a tag or a commit").playing(Role.OPERATIONAL),
    "encoder.size": whole(0, 0, 2048),
    "encoder.normalise": choice("auto", lambda: ("auto", "yes", "no")),
    "runtime.require_accelerator": switch(False).playing(Role.OPERATIONAL),
    "runtime.checkpoint_seconds": number(60.0, 0).playing(Role.OPERATIONAL),
    "runtime.chunk_steps": whole(0, 0).playing(Role.OPERATIONAL),
    "runtime.batch_devices": whole(0, 0).playing(Role.OPERATIONAL),
    "runtime.log_every": whole(1000, 1).playing(Role.OPERATIONAL),
    "runtime.progress": switch(True).playing(Role.OPERATIONAL | Role.SUPPLIED),
    "runtime.tensorboard": switch(False).playing(Role.OPERATIONAL),
    "runtime.kernel_cache": Field("", "a folder's path").playing(Role.OPERATIONAL | Role.SUPPLIED),
    "runtime.feature_cache": Field("", "a folder's path").playing(Role.OPERATIONAL | Role.SUPPLIED),
    "sweep.cells": Field("", "field names with commas between").playing(Role.OPERATIONAL),
    "sweep.keep_weights": choice("all", lambda: ("all", "best")).playing(Role.OPERATIONAL),
    "sweep.chunk_runs": whole(0, 0).playing(Role.OPERATIONAL),
}
DEFAULTS: Fields = {path: field.default for path, field in FIELDS.items()}


def paths_playing(role: Role, config: Fields | None = None) -> list[str]:
    """Lists the fields that have any of these roles. With a config, only those that its bound reads."""
    spaces = ("", config["space"]) if config else ("", *COMMANDS)
    return [path for path, field in FIELDS.items() if field.roles & role and field.space in spaces]


def completed(given: Mapping[str, Any]) -> Fields:
    """Checks the fields, and gives the missing ones their defaults."""
    for path in given:
        check_field_name(path)
    config = DEFAULTS | {path: _checked(path, value) for path, value in given.items()}
    for path in ("data.path", "data.dir", "runtime.kernel_cache", "runtime.feature_cache"):
        local_path(config[path], path)
    levels = sorted(paths_playing(Role.LEVEL, config))
    if sum(config[path] for path in levels) >= 1:
        raise InputError(f"{' + '.join(levels)} must be below 1, or no confidence is left.")
    return config


def pinned(config: Fields) -> Fields:
    """Adds a hash of the user's code, which this imports, and of the encoder's files, and full paths."""
    named = filter(is_named_code, (config[path] for path in paths_playing(Role.CODE, config)))
    path = config["data.path"] and str(Path(config["data.path"]).expanduser().resolve())
    code, encoder = code_hash(named), config["encoder.name"]
    if encoder and not is_reference(encoder):
        encoder = full_name(encoder)
        code += located(encoder, config["encoder.revision"]).short_hash
    return config | {"code": code, "data.path": path, "encoder.name": encoder}


def section(config: Fields, name: str) -> Fields:
    return {path.partition(".")[2]: value for path, value in config.items() if path.startswith(f"{name}.")}


def refuse_unread(paths: Iterable[str], space: str) -> None:
    """Refuses fields that were set on purpose, and would otherwise be ignored in silence."""
    for path in paths:
        if path in FIELDS and (other := FIELDS[path].space) not in ("", space):
            raise InputError(
                f"{path} has no effect on a bound over {space}. Remove it, or use pacbayes {COMMANDS[other]} "
                f"or a config whose space is {other!r}."
            )


def check_field_name(path: str) -> None:
    if path not in FIELDS:
        guess = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(path, FIELDS, n=1))
        raise InputError(f"Unknown config field {path!r}.{guess} Valid fields: {', '.join(FIELDS)}.")


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Fields:
    flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat.update(flattened(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = tuple(value) if isinstance(value, list) else value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in flat.items():
        name, _, key = path.rpartition(".")
        (tree.setdefault(name, {}) if name else tree)[key] = value
    return tree


def _checked(path: str, given: Any) -> Any:
    field, value = FIELDS[path], _plain(given)
    if isinstance(field.default, float) and type(value) is int:
        value = float(value)
    if path in ("data.label", "data.group", "data.text") and type(value) is int:
        value = str(value)
    if path == "data.classes" and isinstance(value, str | tuple):
        words = next(csv.reader([value], skipinitialspace=True)) if isinstance(value, str) else value
        value = tuple(str(word).strip() for word in words)
    is_typed = (
        isinstance(value, str) if isinstance(field.default, str) else type(value) is type(field.default)
    )
    if not (is_typed and (value == field.default or field.accepts(value))):
        expected = field.expected() if callable(field.expected) else field.expected
        raise InputError(f"{path} is {value!r}, but must be {expected}.")
    return value


def _plain(value: object) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value
