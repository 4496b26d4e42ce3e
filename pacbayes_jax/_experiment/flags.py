"""From `train`'s command line to a config and a folder."""

import importlib
import pkgutil
import re
from pathlib import Path

from absl import flags
from ml_collections import ConfigDict, config_flags

from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment.config import check_field_name

_SHIPPED = "pacbayes_jax.configs"
_OVERRIDE = re.compile(r"--?(?:no)?config\.([^=]*)")


def parse_train_flags(arguments: list[str]) -> tuple[ConfigDict, Path]:
    """Uses flags of its own, so that a program's global absl flags are left alone."""
    try:
        argv = ["pacbayes", *_config_first(flags.FlagValues().read_flags_from_files(arguments))]
    except flags.Error as error:
        raise InputError(f"{error}. Check the flag file's path.") from error
    for argument in argv:
        if override := _OVERRIDE.match(argument):
            check_field_name(override[1])

    values = flags.FlagValues()
    config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=argv)
    flags.DEFINE_string("workdir", None, "The run's folder.", flag_values=values)
    try:
        _, *unused = values(argv)
        hasattr(values.config, "lock")  # config_flags holds an OSError back until the config is touched.
    except flags.UnrecognizedFlagError as error:
        raise InputError(f"{error}. The flags are --config, --config.FIELD and --workdir.") from error
    except flags.Error as error:
        raise InputError(f"Bad value in {_without_traceback(error)}. See docs/config.md.") from error
    except Exception as error:  # A config file is the user's code, and may raise anything.
        raise InputError(
            f"Cannot use {argv[1]}: {type(error).__name__}: {error}. Correct the file."
        ) from error

    if unused:
        raise InputError(f"Unexpected argument {unused[0]!r}. Write each flag as --name=value.")
    if not values.workdir:
        raise InputError("--workdir is missing. Name a folder for the run, such as --workdir=runs/first.")
    if not isinstance(values.config, ConfigDict):
        raise InputError(f"Cannot use {argv[1]}: its get_config() must return a ConfigDict.")
    return values.config, Path(values.workdir).expanduser()


def _config_first(arguments: list[str]) -> list[str]:
    """config_flags needs a path, and needs it before any override."""
    rest, chosen = [], ""
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name in ("--config", "-config"):
            chosen = value if has_value else next(remaining, "")
        else:
            rest.append(argument)
    name, colon, variant = chosen.partition(":")
    return [f"--config={_config_path(name)}{colon}{variant}", *rest]


def _config_path(name: str) -> Path:
    package = importlib.import_module(_SHIPPED)
    shipped = sorted(module.name for module in pkgutil.iter_modules(package.__path__))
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
