"""From a command line to a config, a grid and a folder."""

import importlib
import logging
import pkgutil
import re
import runpy
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags
from ml_collections import ConfigDict, config_flags

from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment.config import Fields, check_field_name, completed, flattened, refuse_unread
from pacbayes_jax._experiment.grid_flags import grid_from
from pacbayes_jax._paths import local_path

_log = logging.getLogger(__name__)

_SHIPPED = "pacbayes_jax.configs"
_SUPPLIED = (
    "model.name",
    "noise",
    "kernel.name",
    "data.path",
    "data.dir",
    "runtime.kernel_cache",
    "runtime.progress",
)
_OVERRIDE = re.compile(r"--?(?:no)?config\.([^=]*)")


class SweepFlags(NamedTuple):
    config: ConfigDict
    workdir: Path
    grid: list[Fields]
    dry_run: bool
    scheduler: str | None


class _ConfigFile(NamedTuple):
    config: ConfigDict
    get_sweep: Any
    argument: str
    overridden: set[str]


def parse_train_flags(arguments: list[str]) -> tuple[ConfigDict, Path]:
    values = _flag_values()
    file = _parse_with_config(values, arguments)
    if file.config.get("space") == "functions":
        raise InputError("This config is for the function-space bound. Use pacbayes gp or pacbayes sweep.")
    _check_single_run(file, "train", "weights")
    return file.config, _workdir(values)


def parse_gp_flags(arguments: list[str]) -> tuple[ConfigDict, Path, bool]:
    """Any config will do, so that both bounds can be had for one config's data."""
    values = _flag_values()
    flags.DEFINE_boolean("dry_run", False, "Only say what would be needed.", flag_values=values)
    file = _parse_with_config(values, arguments)
    _check_single_run(file, "gp", "functions")
    return ConfigDict(file.config.to_dict() | {"space": "functions"}), _workdir(values), values.dry_run


def _check_single_run(file: _ConfigFile, command: str, space: str) -> None:
    refuse_unread(sorted(file.overridden), space)
    if file.get_sweep is not None:
        _log.warning("This config defines a grid, which %s ignores. Use pacbayes sweep to run it.", command)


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
    grid = grid_from(file.get_sweep, file.argument, values.sweep, file.overridden)
    varied = {path for overrides in grid for path in overrides}
    refuse_unread(sorted(file.overridden | varied), file.config.get("space", "weights"))
    return SweepFlags(file.config, _workdir(values), grid, values.dry_run, values.scheduler)


def parse_verify_flags(arguments: list[str]) -> tuple[Path, Fields]:
    values = _flag_values()
    supplied = _supplied(values, arguments)
    return _workdir(values), supplied


def parse_predict_flags(arguments: list[str]) -> tuple[Path, Path, Fields, str, int | None]:
    values = _flag_values()
    flags.DEFINE_string("input", None, "The new examples.", flag_values=values)
    flags.DEFINE_string("predictor", "stochastic", "stochastic, mean or ensemble.", flag_values=values)
    flags.DEFINE_integer("seed", None, "Makes the draws repeatable.", flag_values=values)
    supplied = _supplied(values, arguments)
    if not values.input:
        raise InputError(
            "--input is missing. Name a CSV, TSV, .npz or .npy file, an image, or a folder of images."
        )
    return _workdir(values), local_path(values.input, "--input"), supplied, values.predictor, values.seed


def _supplied(values: flags.FlagValues, arguments: list[str]) -> Fields:
    """The fields of --config, which is optional here, and its overrides."""
    file = _parse_with_config(values, ["--config=table", *arguments])
    if unread := sorted(file.overridden - set(_SUPPLIED)):
        raise InputError(
            f"{unread[0]} comes from the folder. Only these can be set here: {', '.join(_SUPPLIED)}."
        )
    return completed(flattened(file.config.to_dict()))


def parse_report_flags(arguments: list[str]) -> Path:
    values = _flag_values()
    _parse(values, ["pacbayes", *_with_flag_files(arguments)])
    return _workdir(values)


def _flag_values() -> flags.FlagValues:
    """Flags of our own, so that a program's global absl flags are left alone."""
    values = flags.FlagValues()
    flags.DEFINE_string("workdir", None, "The folder of the results.", flag_values=values)
    return values


def _workdir(values: flags.FlagValues) -> Path:
    if not values.workdir:
        raise InputError("--workdir is missing. Name a folder, such as --workdir=runs/first.")
    return local_path(values.workdir, "--workdir")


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
        raise InputError(f"Bad value in {_without_traceback(error)}. See docs/config.md.") from error
    if unused:
        raise InputError(f"Unexpected argument {unused[0]!r}. Write each flag as --name=value.")


def _parse_with_config(values: flags.FlagValues, arguments: list[str]) -> _ConfigFile:
    chosen, rest = _take_config(_with_flag_files(arguments))
    name, colon, argument = chosen.partition(":")
    path = _config_path(name)
    overridden = {override[1] for override in map(_OVERRIDE.match, rest) if override}
    for field in sorted(overridden):
        check_field_name(field)

    # config_flags needs a path, and needs it before any override.
    argv = ["pacbayes", f"--config={path}{colon}{argument}", *rest]
    config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=argv)
    try:
        _parse(values, argv)
        hasattr(values.config, "lock")  # config_flags holds an OSError back until the config is touched.
        get_sweep = runpy.run_path(str(path)).get("get_sweep")
    except InputError:
        raise
    except Exception as error:  # A config file is the user's code, and may raise anything.
        raise InputError(
            f"Cannot use {argv[1]}: {type(error).__name__}: {error}. Correct the file."
        ) from error
    if not isinstance(values.config, ConfigDict):
        raise InputError(f"Cannot use {argv[1]}: its get_config() must return a ConfigDict.")
    return _ConfigFile(values.config, get_sweep, argument, overridden)


def _take_config(arguments: list[str]) -> tuple[str, list[str]]:
    """The value of --config, and the other arguments."""
    rest, chosen = [], ""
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
        return path
    problem = f"There is no config {name!r}" if name else "--config is missing"
    raise InputError(f"{problem}. Give the path of a .py file, or one of: {', '.join(shipped)}.")


def _without_traceback(error: flags.Error) -> str:
    """config_flags pastes a config file's traceback into its message; the last lines hold the cause."""
    flag, pasted, traceback = str(error).partition("Error whilst parsing config file:")
    return flag + traceback.strip().splitlines()[-1] if pasted else flag
