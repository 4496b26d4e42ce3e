"""A sweep's grid, from the config file's `get_sweep` and the --sweep flags."""

import ast
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._runs.config.fields import DEFAULTS, Fields, field_of
from pacbayes_jax._runs.sweep import hyper

_VALUE = re.compile(r"(?:\([^()]*\)|[^,])+")  # Commas inside brackets belong to a tuple.


def grid_from(
    get_sweep: Callable[..., Any] | None,
    argument: str,
    sweep_flags: Sequence[str],
    overridden: Collection[str],
    config: Fields,
) -> list[Fields]:
    """The file's grid times the flags' values. A field that the command line sets leaves the file's grid."""
    axes: dict[str, list[Any]] = {}
    for flag in sweep_flags:
        path, values = _axis(flag, config)
        if path in overridden:
            raise InputError(f"Both --sweep and --config.{path} set {path}. Keep one.")
        axes.setdefault(path, []).extend(values)
    if get_sweep is None and not axes:
        return []
    in_file = [{}] if get_sweep is None else _file_grid(get_sweep, argument)
    hyper.refuse_large(len(in_file))
    kept = [
        {path: value for path, value in overrides.items() if path not in axes and path not in overridden}
        for overrides in in_file
    ]
    return hyper.product([kept, *(hyper.sweep(path, values) for path, values in axes.items())])


def _file_grid(get_sweep: Callable[..., Any], argument: str) -> list[Fields]:
    try:
        takes_argument = argument and len(inspect.signature(get_sweep).parameters) > 1
        grid = get_sweep(hyper, argument) if takes_argument else get_sweep(hyper)
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(
            f"The config's get_sweep failed: {type(error).__name__}: {error}. Correct it."
        ) from error
    if not isinstance(grid, list | tuple) or not all(
        isinstance(overrides, dict) and all(isinstance(path, str) for path in overrides) for overrides in grid
    ):
        raise InputError(
            "The config's get_sweep must return a list of dicts, such as [{'prior.scale': 0.03}]."
        )
    return list(grid)


def _axis(flag: str, config: Fields) -> tuple[str, list[Any]]:
    path, _, text = flag.partition("=")
    field_of(path)
    if path not in DEFAULTS and path not in config:
        raise InputError(f"The config does not declare {path}. Give it a value in the config file.")
    words = [word.strip() for word in _VALUE.findall(text) if word.strip()]
    if not words:
        raise InputError(f"--sweep={flag} lists no values, so the grid is empty. Write --sweep={path}=A,B.")
    return path, [
        _value(type(DEFAULTS.get(path, config.get(path))), word, path not in DEFAULTS) for word in words
    ]


def _value(kind: type, word: str, is_users: bool) -> Any:
    """A word that cannot be read is passed on as it is, for the config's own check to explain."""
    if kind is bool:
        return {"true": True, "false": False}.get(word.lower(), word)
    try:
        value = (
            ast.literal_eval(word) if kind is tuple or (is_users and kind not in (str, float)) else kind(word)
        )
    except (ValueError, SyntaxError) as error:
        if is_users and kind in (int, float, tuple):  # The config has no check of its own for these.
            raise InputError(
                f"--sweep has {word!r} where the config file has a value of type {kind.__name__}."
            ) from error
        return word
    return (value,) if kind is tuple and type(value) is int else value
