"""The fields of a config. They are the library's settings by their dotted paths, with roles added."""

import dataclasses
import difflib
import enum
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pacbayes_jax._base.code_hashes import code_hash
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._base.settings import Rule, plain
from pacbayes_jax._base.user_code import is_named_code, is_reference
from pacbayes_jax._methods.function_space.settings import FunctionSpaceSettings
from pacbayes_jax._methods.given.settings import Location
from pacbayes_jax._methods.pac_bayes.settings import PacBayesSettings
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax.models._encoders.files import full_name, located

Fields = dict[str, Any]  # Values by dotted path, such as {"prior.scale": 0.03}.

# The command that makes a run, by its space.
COMMANDS = {"weights": "train", "functions": "gp", "own": "train", "predictor": "certify"}


class Role(enum.Flag):
    """A field with no role is part of the prior, so a search pays for a new field until it is told not to."""

    NONE = 0
    OPERATIONAL = enum.auto()  # It cannot change a result, so it is no part of a run's identity.
    POSTERIOR = enum.auto()  # It leaves the prior and the bound examples as they are.
    TASK = enum.auto()  # Runs compete only if it is equal: it sets the problem, or the confidence.
    REPLICATE = enum.auto()  # Runs that differ only here are repeats of one setting.
    TRACED = enum.auto()  # The compiled step takes it as an array, or never reads it.
    CENTRE = enum.auto()  # It matters only where the prior's centre is learnt.
    SPREAD = enum.auto()  # It shapes the prior around its centre.
    SCREEN = enum.auto()  # Runs that differ only here bound the same thing, so one can screen for another.
    CODE = enum.auto()  # It may name a user's code that bears on the result.
    SUPPLIED = enum.auto()  # Whoever opens a finished folder may set it.
    LEVEL = enum.auto()  # It is a chance of failure.
    UNSWEPT = enum.auto()  # It must be the same in all the runs of a sweep.


# "prior.*" stands for a whole section, and "-prior.scale" takes one field out of it again.
_ROLES = {
    Role.OPERATIONAL: "runtime.* sweep.* data.dir data.rules data.independent encoder.revision",
    Role.POSTERIOR: (
        "objective objective_args.* train.* -train.class_weight certificate.* gp.method sgd.* data.test_size"
    ),
    # Two of a user's tasks may have one loss and differ in the surrogate, so data.task counts as a prior.
    Role.TASK: "data.name data.path data.max_error data.label data.group data.classes data.binary "
    "data.corruption certificate.delta certificate.delta_mc certificate.gamma certificate.per_class",
    Role.REPLICATE: "seed data.seed",
    Role.TRACED: "seed model.init_gain prior.scale prior.learning_rate prior.momentum train.learning_rate "
    "train.momentum train.p_min train.eta train.lambda_learning_rate certificate.*",
    Role.CENTRE: "prior.* -prior.scale -prior.scale_factors -prior.learn_scales -prior.fraction "
    "train.class_weight",
    # Two network methods on one prior are two chances of a false bound, so a search counts each in J.
    Role.SPREAD: "noise prior.scale prior.scale_factors prior.learn_scales posterior.form network.method "
    "rates.*",
    Role.SCREEN: "gp.method",
    Role.CODE: "method data.task model.name noise posterior.form objective prior.optimizer prior.schedule "
    "train.optimizer train.schedule kernel.name encoder.name",
    Role.SUPPLIED: "method data.task model.name noise posterior.form kernel.name encoder.name "
    "model.pretrained data.path data.dir data.independent runtime.progress runtime.kernel_cache "
    "runtime.feature_cache predictor.file predictor.copy_of",
    Role.LEVEL: "certificate.delta certificate.delta_mc certificate.gamma",
    Role.UNSWEPT: "code space method certificate.num_priors certificate.num_candidates",
}
# Shared settings that only one kind of bound reads.
_SPACES = dict.fromkeys(
    (
        "certificate.mc_terms",
        "certificate.num_candidates",
        "certificate.per_class",
        "data.by",
        "sweep.rank_by",
    ),
    "weights",
)
_SPACES |= dict.fromkeys(("certificate.gamma", "data.test_size", "data.corruption"), "functions")
# A config may declare any fields under these, as the hyper-parameters of the user's own code.
OPEN = {"model.args.": "weights", "objective_args.": "weights", "method_args.": "own"}


class Field(NamedTuple):
    rule: Rule
    roles: Role
    space: str  # The one kind of bound that reads it, if not all do.


def _rules(section: Any, prefix: str = "") -> Iterator[tuple[str, Rule]]:
    for each in dataclasses.fields(section):
        if "rule" in each.metadata:
            yield prefix + each.name, each.metadata["rule"]
        elif dataclasses.is_dataclass(each.default_factory):
            yield from _rules(each.default_factory, f"{each.name}.")


def _field(path: str, rule: Rule, space: str) -> Field:
    roles, section = Role.NONE, f"{path.partition('.')[0]}.*"
    for role, text in _ROLES.items():
        if {path, section} & set(listed := text.split()) and f"-{path}" not in listed:
            roles |= role
    return Field(rule, roles, _SPACES.get(path, space))


_SEED, *_SHARED = _rules(Settings)
_OF_A_CONFIG = {
    "code": Rule("", "text"),
    "space": Rule("weights", "one of: weights, functions", lambda value: value in ("functions", "predictor")),
    "method": Rule("", "module:name, for a subclass of pacbayes_jax.Method", is_reference),
}
FIELDS: dict[str, Field] = {
    path: _field(path, rule, space)
    for space, rules in (
        ("", [_SEED]),
        ("weights", _rules(PacBayesSettings)),
        ("predictor", _rules(Location, "predictor.")),
        ("functions", _rules(FunctionSpaceSettings)),
        ("", [*_OF_A_CONFIG.items(), *_SHARED]),
    )
    for path, rule in rules
}
DEFAULTS: Fields = {path: field.rule.default for path, field in FIELDS.items()}


def field_of(path: str) -> Field:
    if path in FIELDS:
        return FIELDS[path]
    for prefix, space in OPEN.items():
        if path.startswith(prefix) and path.removeprefix(prefix).isidentifier():
            return _field(path, Rule(None, ""), space)
    guess = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(path, FIELDS, n=1))
    raise InputError(f"Unknown config field {path!r}.{guess} Valid fields: {', '.join(FIELDS)}.")


def space_of(config: Mapping[str, Any]) -> str:
    return "own" if config.get("method") else config.get("space", DEFAULTS["space"])


def paths_playing(role: Role, config: Fields | None = None) -> tuple[str, ...]:
    """Lists the fields that have any of these roles. With a config, only those that its bound reads."""
    return _paths_playing(role, space_of(config) if config else "")


@functools.cache
def _paths_playing(role: Role, space: str) -> tuple[str, ...]:
    read = [path for path, field in FIELDS.items() if not space or field.space in ("", space)]
    return tuple(path for path in read if FIELDS[path].roles & role)


def completed(given: Mapping[str, Any]) -> Fields:
    """Checks the fields, and gives the missing ones their defaults."""
    config = DEFAULTS | {path: _checked(path, value) for path, value in given.items()}
    for path in ("data.path", "data.dir", "runtime.kernel_cache", "runtime.feature_cache"):
        local_path(config[path], path)
    if config["method"] and config["space"] != "weights":
        raise InputError(
            "This config names a method of its own. Use pacbayes train or sweep, and remove space."
        )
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


def refuse_unread(paths: Iterable[str], space: str) -> None:
    """Refuses fields that were set on purpose, and would otherwise be ignored in silence."""
    if space == "predictor":
        raise InputError("space is 'predictor', which no config runs. Use pacbayes certify, or remove it.")
    for path in paths:
        if (other := field_of(path).space) in ("", space):
            continue
        if other == "predictor":
            raise InputError(f"{path} is for the folders of pacbayes certify. Remove it.")
        if "own" in (space, other):
            cure = "Its own hyper-parameters are method_args" if space == "own" else "Name yours as method"
            raise InputError(
                f"{path} has no effect {'on' if space == 'own' else 'without'} a method of your own. {cure}."
            )
        raise InputError(
            f"{path} has no effect on a bound over {space}. Remove it, or use pacbayes {COMMANDS[other]} "
            f"or a config whose space is {other!r}."
        )


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Fields:
    flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat.update(flattened(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = plain(value)
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in flat.items():
        *sections, key = path.split(".")
        functools.reduce(lambda branch, name: branch.setdefault(name, {}), sections, tree)[key] = value
    return tree


def is_storable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_storable, value))
    return (
        value is None or isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value))
    )


def _checked(path: str, given: Any) -> Any:
    if (rule := field_of(path).rule).default is not None:
        return rule.checked(path, given)
    if not is_storable(value := plain(given)):
        raise InputError(
            f"{path} is {value!r}, but must be a finite number, a text, true, false or a tuple of those."
        )
    return value
