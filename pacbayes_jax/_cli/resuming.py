"""What --workdir stands for when there is no --config: the runs that its folder was started with."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.user_code import is_named_code, is_reference
from pacbayes_jax._runs.config.fields import (
    COMMANDS,
    DEFAULTS,
    Fields,
    Role,
    completed,
    paths_playing,
    pinned,
)
from pacbayes_jax._runs.config.identity import without
from pacbayes_jax._runs.store.folder import RunFolder
from pacbayes_jax._runs.store.manifest import SweepFolder
from pacbayes_jax._runs.store.stored import rules_of

_log = logging.getLogger(__name__)

_OPERATIONAL = paths_playing(Role.OPERATIONAL)


class Resumed(NamedTuple):
    """`config` is the first run's, and `grid` has each run's swept fields.

    A finished folder whose code or data are not at hand can still be printed, so it `is_print_only`.
    """

    config: Fields
    grid: list[Fields]
    is_print_only: bool


def resumed(workdir: Path, command: str, flags: Sequence[Fields]) -> Resumed:
    """`flags` holds the fields of the command line, once for each combination of its --sweep flags."""
    runs, swept = _stored_runs(workdir, command)
    named = {(path, value) for given in flags for path, value in _confirmed(given, runs, workdir).items()}
    operational = {path: value for path, value in flags[0].items() if path in _OPERATIONAL}
    runs = [completed(run | operational | rules_of(workdir)) for run in _without_places(runs, operational)]

    lack = next(filter(None, (_lack(run, named, swept) for run in runs)), "")
    # A sweep would take edited code for new runs, and resuming adds none.
    current = [] if lack else [run for run in runs if pinned(run)["code"] == run["code"]]
    if not current:
        lack = lack or "Its code or its encoder has changed since. Restore that, or choose another --workdir."
        if not (workdir / "result.json").exists():
            raise InputError(f"Cannot resume {workdir}. {lack}")
        _log.info("%s has finished, so this only prints what it holds. pacbayes verify checks it.", workdir)
    return Resumed(runs[0], [{path: run.get(path) for path in swept} for run in current], not current)


def _stored_runs(workdir: Path, command: str) -> tuple[list[Fields], list[str]]:
    """Returns each run's whole config, and the swept fields."""
    if (workdir / "sweep.json").exists():
        folder, own = SweepFolder(workdir), "sweep"
        runs, swept = folder.configs(), folder.manifest()["swept"]
    elif (workdir / "config.json").exists():
        runs, swept = [RunFolder(workdir).config()], []
        own = COMMANDS[runs[0]["space"]]
    else:
        raise InputError(
            f"--config is missing, and {workdir} holds nothing to resume. Name a config, such as "
            "--config=quickstart."
        )
    if own != command:
        raise InputError(f"{workdir} is a folder of pacbayes {own}. Resume it with that command.")
    return runs, swept


def _confirmed(given: Fields, runs: Sequence[Fields], workdir: Path) -> Fields:
    """Returns the given fields that bear on the result. They may only repeat what the folder holds."""
    # Only what the user has named is imported here.
    config = pinned(completed(without(runs[0], Role.CODE) | given))
    repeated = {path: config[path] for path in given if path not in _OPERATIONAL}
    for path, value in repeated.items():
        if all(run.get(path) != value for run in runs):
            raise InputError(
                f"{workdir} holds a different config: {path} is {runs[0].get(path)!r} there and {value!r} "
                "here. Leave the flag out to resume it. To change a setting or to grow a grid, give --config "
                "too."
            )
    return repeated


def _without_places(runs: Sequence[Fields], given: Fields) -> list[Fields]:
    """A stranger's folder may say where the data are, but not where we write, or what we call."""
    paths = ["runtime.kernel_cache", "runtime.feature_cache", "runtime.callback"]
    paths += ["data.dir"] * (not Path(runs[0]["data.dir"]).expanduser().is_dir())
    for path in paths:
        if runs[0][path] and path not in given:
            _log.info("The folder's %s, %s, is used only if you name it again.", path, runs[0][path])
    return [run | {path: DEFAULTS[path] for path in paths} for run in runs]


def _lack(run: Fields, named: set[tuple[str, object]], swept: Sequence[str]) -> str:
    """Says what the run needs that neither its folder nor the command line supplies, if anything."""
    code = [path for path in paths_playing(Role.CODE, run) if is_reference(run[path])]
    if run["data.name"] == "arrays" or not all(is_named_code(run[path]) for path in code):
        return "It was started from Python, and holds neither examples nor code. Make the same call again."
    for path in code:
        if (path, run[path]) not in named:
            flag = f"--sweep={path}=MODULE:NAME,..." if path in swept else f"--config.{path}=MODULE:NAME"
            return (
                f"It uses the user's own {path}, {run[path]}, and a folder's code is never run. If you trust "
                f"that code, name it again: {flag}."
            )
    if run["data.path"] and not Path(run["data.path"]).exists():
        return f"Its data, {run['data.path']}, are missing. Put them back there."
    return ""
