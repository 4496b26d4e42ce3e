"""From a command line to a config, a grid and a folder."""

import importlib
import logging
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags
from ml_collections import ConfigDict, config_flags

from pacbayes_jax._api.self_tuning import self_tuning
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._cli.grid_flags import grid_from
from pacbayes_jax._cli.resuming import resumed
from pacbayes_jax._runs.config.fields import (
    COMMANDS,
    DEFAULTS,
    Fields,
    Role,
    completed,
    field_of,
    flattened,
    paths_playing,
    refuse_unread,
    space_of,
)
from pacbayes_jax._runs.store.stored import may_tune_itself, rules_of, started_without

_log = logging.getLogger(__name__)

_SHIPPED = "pacbayes_jax.configs"
_SUPPLIED = paths_playing(Role.SUPPLIED)
_OVERRIDE = re.compile(r"--?(?:no)?config\.([^=]*)")

_added_to_path: list[str] = []


class RunFlags(NamedTuple):
    config: Fields
    workdir: Path
    dry_run: bool
    is_print_only: bool = False


class SweepFlags(NamedTuple):
    config: Fields
    workdir: Path
    grid: list[Fields]
    dry_run: bool
    scheduler: str | None
    is_print_only: bool = False


class PredictFlags(NamedTuple):
    workdir: Path
    source: Path
    supplied: Fields
    predictor: str | None
    seed: int | None
    probabilities: bool


class _ConfigFile(NamedTuple):
    """Without --config, `is_named` is false, and only the `overridden` fields mean anything."""

    config: Fields
    get_sweep: Any
    argument: str
    overridden: set[str]
    is_named: bool
    tunes_itself: bool

    def tuning(self, point: Fields, workdir: Path) -> Fields:
        """Returns what one run takes in place of the config's values, as for one that has `TUNES_ITSELF`."""
        if space_of(self.config) != "weights":
            return {}
        named, config, found = self.overridden | point.keys(), DEFAULTS | self.config | point, {}
        # Whoever sets what validation would choose gets that, and so does a folder that started without it.
        is_settled = named & {"prior.steps", "prior.weight_decay"} or started_without(
            workdir, "prior.validate"
        )
        if config["prior.validate"] and "prior.validate" not in named and is_settled:
            found = {"prior.validate": False}
        if self.tunes_itself and may_tune_itself(workdir):
            found |= self_tuning(config, named, by_default=True)
        return found

    @property
    def overrides(self) -> Fields:
        return {path: self.config[path] for path in self.overridden}


def parse_run_flags(arguments: list[str], space: str) -> RunFlags:
    """A config of the default space will do for any bound, so that each can be had for one config's data."""
    values = _flag_values()
    flags.DEFINE_boolean("dry_run", False, "Only say what would be needed.", flag_values=values)
    file = _parse_with_config(values, arguments)
    if not file.is_named:
        workdir = _folder_to_resume(values)
        stored = resumed(workdir, COMMANDS[space], [file.overrides])
        return RunFlags(stored.config, workdir, values.dry_run, stored.is_print_only)
    if (own := file.config.get("space", space)) not in (space, DEFAULTS["space"]) and own in COMMANDS:
        raise InputError(
            f"This config is for the bound over {own}. Use pacbayes {COMMANDS[own]} or pacbayes sweep."
        )
    refuse_unread(sorted(file.overridden), space_of(file.config | {"space": space}))
    if file.get_sweep is not None:
        _log.warning(
            "This config defines a grid, which %s ignores. Use pacbayes sweep to run it.", COMMANDS[space]
        )
    workdir = _workdir(values)
    tuning = file.tuning({}, workdir) if space == "weights" else {}
    config = completed(file.config | tuning | {"space": own if own not in COMMANDS else space})
    return RunFlags(config | rules_of(workdir), workdir, values.dry_run)


def parse_sweep_flags(arguments: list[str]) -> SweepFlags:
    values = _flag_values()
    flags.DEFINE_multi_string("sweep", [], "FIELD=VALUE,VALUE", flag_values=values)
    flags.DEFINE_boolean("dry_run", False, "Only say what would be done.", flag_values=values)
    flags.DEFINE_string("scheduler", None, "A Dask scheduler's address.", flag_values=values)
    file = _parse_with_config(values, arguments)
    if values.scheduler is not None and not values.scheduler.strip():
        raise InputError(
            "--scheduler is empty. Give an address such as tcp://HOST:8786, or leave the flag out."
        )
    grid = grid_from(file.get_sweep, file.argument, values.sweep, file.overridden, file.config)
    if not file.is_named:
        workdir = _folder_to_resume(values)
        stored = resumed(workdir, "sweep", [file.overrides | each for each in grid or [{}]])
        return SweepFlags(
            stored.config, workdir, stored.grid, values.dry_run, values.scheduler, stored.is_print_only
        )
    varied = {path for overrides in grid for path in overrides}
    refuse_unread(sorted(file.overridden | varied), space_of(file.config))
    workdir = _workdir(values)
    tunings = [file.tuning(point, workdir) for point in grid]
    shared = tunings[0] if tunings and all(each == tunings[0] for each in tunings) else {}
    grid = grid if shared else [tuning | point for tuning, point in zip(tunings, grid, strict=True)]
    return SweepFlags(
        file.config | shared | rules_of(workdir), workdir, grid, values.dry_run, values.scheduler
    )


def parse_verify_flags(arguments: list[str]) -> tuple[Path, Fields]:
    values = _flag_values()
    supplied = _supplied(values, arguments)
    return _workdir(values), supplied


def parse_predict_flags(arguments: list[str]) -> PredictFlags:
    values = _flag_values()
    flags.DEFINE_string("input", None, "The new examples.", flag_values=values)
    flags.DEFINE_string("predictor", None, "What gives the labels.", flag_values=values)
    flags.DEFINE_boolean("probabilities", False, "Adds a column for each class.", flag_values=values)
    flags.DEFINE_integer("seed", None, "Makes the draws repeatable.", flag_values=values)
    supplied = _supplied(values, arguments)
    if not values.input:
        raise InputError(
            "--input is missing. Name a table, an .npz or .npy file, an image, or a folder of images."
        )
    workdir, source = _workdir(values), local_path(values.input, "--input")
    return PredictFlags(workdir, source, supplied, values.predictor, values.seed, values.probabilities)


def parse_export_flags(arguments: list[str]) -> tuple[Path, Path, bool, Fields]:
    values = _flag_values()
    flags.DEFINE_string("output", None, "The ONNX file.", flag_values=values)
    flags.DEFINE_boolean("encoded", False, "A table's rows come encoded.", flag_values=values)
    supplied = _supplied(values, arguments)
    if not values.output:
        raise InputError("--output is missing. Name the file to write, such as --output=model.onnx.")
    return _workdir(values), local_path(values.output, "--output"), values.encoded, supplied


def _supplied(values: flags.FlagValues, arguments: list[str]) -> Fields:
    """Returns the fields of --config, which is optional here, and its overrides."""
    file = _parse_with_config(values, arguments)
    if unread := sorted(file.overridden - set(_SUPPLIED)):
        raise InputError(
            f"{unread[0]} comes from the folder. Only these can be set here: {', '.join(_SUPPLIED)}."
        )
    return completed(file.config)


def parse_flags(
    arguments: list[str], define: Callable[[flags.FlagValues], None] = lambda values: None
) -> tuple[Path, flags.FlagValues]:
    """Parses a command that has no config, and returns its folder and the flags that `define` adds."""
    define(values := _flag_values())
    _parse(values, ["pacbayes", *_with_flag_files(arguments)])
    return _workdir(values), values


def _flag_values() -> flags.FlagValues:
    """Makes flags of our own, so that a program's global absl flags are left alone."""
    values = flags.FlagValues()
    flags.DEFINE_string("workdir", None, "The folder of the results.", flag_values=values)
    return values


def _workdir(values: flags.FlagValues) -> Path:
    if not values.workdir:
        raise InputError("--workdir is missing. Name a folder, such as --workdir=runs/first.")
    return local_path(values.workdir, "--workdir")


def _folder_to_resume(values: flags.FlagValues) -> Path:
    if not values.workdir:
        raise InputError("--config is missing, and so is --workdir. Give both, or only a folder to resume.")
    return _workdir(values)


def _with_flag_files(arguments: list[str]) -> list[str]:
    try:
        return flags.FlagValues().read_flags_from_files(arguments)
    except flags.Error as error:
        raise InputError(f"{error}. Check the flag file's path.") from error


def _parse(values: flags.FlagValues, argv: list[str]) -> None:
    try:
        _, *unused = values(argv)
    except flags.UnrecognizedFlagError as error:
        raise InputError(f"{error}. See pacbayes --help for each command's flags.") from error
    except flags.Error as error:
        raise InputError(
            f"Bad value in {_without_traceback(error)}. See docs/reference/config.md."
        ) from error
    if unused:
        raise InputError(f"Unexpected argument {unused[0]!r}. Write each flag as --name=value.")


def _parse_with_config(values: flags.FlagValues, arguments: list[str]) -> _ConfigFile:
    chosen, rest = _take_config(_with_flag_files(arguments))
    # Any shipped config tells config_flags the fields' types.
    name, colon, argument = ("table" if chosen is None else chosen).partition(":")
    path = _config_path(name)
    overridden = {override[1] for override in map(_OVERRIDE.match, rest) if override}
    for field in sorted(overridden):
        field_of(field)

    # config_flags needs a path, and needs it before any override.
    argv = ["pacbayes", f"--config={path}{colon}{argument}", *rest]
    config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=argv)
    try:
        _parse(values, argv)
        hasattr(values.config, "lock")  # config_flags holds an OSError back until the config is touched.
        names = runpy.run_path(str(path))
    except InputError:
        raise
    except Exception as error:  # A config file is the user's code, and may raise anything.
        problem = f"{type(error).__name__}: {error}"
        for field in overridden - DEFAULTS.keys():
            if isinstance(error, AttributeError) and any(repr(key) in str(error) for key in field.split(".")):
                problem = f"it does not declare {field}, by giving it a value"
        raise InputError(f"Cannot use {argv[1]}: {problem}. Correct the file.") from error
    if not isinstance(values.config, ConfigDict):
        raise InputError(f"Cannot use {argv[1]}: its get_config() must return a ConfigDict.")
    config, tunes_itself = flattened(values.config.to_dict()), bool(names.get("TUNES_ITSELF"))
    return _ConfigFile(config, names.get("get_sweep"), argument, overridden, chosen is not None, tunes_itself)


def _take_config(arguments: list[str]) -> tuple[str | None, list[str]]:
    """Returns the value of --config, if there is one, and the other arguments."""
    rest, chosen = [], None
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name in ("--config", "-config"):
            chosen = value if has_value else next(remaining, "")
        else:
            rest.append(argument)
    return chosen, rest


def _config_path(name: str) -> Path:
    package = importlib.import_module(_SHIPPED)
    shipped = sorted(
        module.name for module in pkgutil.iter_modules(package.__path__) if module.name[0] != "_"
    )
    if name in shipped:
        return Path(package.__path__[0], f"{name}.py")
    path = Path(name).expanduser()
    if path.suffix == ".py" and path.is_file():
        _import_from(str(path.resolve().parent))
        return path
    problem = f"There is no config {name!r}" if name else "--config is empty"
    raise InputError(f"{problem}. Give the path of a .py file, or one of: {', '.join(shipped)}.")


def _import_from(folder: str) -> None:
    """A config may import or name the files beside it. An earlier config's files must not hide them."""
    sys.path[:] = [each for each in sys.path if each not in _added_to_path]
    _added_to_path[:] = [] if folder in sys.path else [folder]
    sys.path += _added_to_path


def _without_traceback(error: flags.Error) -> str:
    """config_flags pastes a config file's traceback into its message; the last lines hold the cause."""
    flag, pasted, traceback = str(error).partition("Error whilst parsing config file:")
    return flag + traceback.strip().splitlines()[-1] if pasted else flag
