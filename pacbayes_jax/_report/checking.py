"""The page's instructions for `pacbayes verify`, with whatever flags the user's code or arrays need."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pacbayes_jax._base.user_code import is_named_code, is_reference
from pacbayes_jax._runs.config.fields import Fields, Role, paths_playing, space_of
from pacbayes_jax._runs.datasets import how_to_save
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax.data._input_format import InputFormat


def instructions(workdir: Path, winners: Sequence[Entry], is_finished: bool) -> tuple[list[str], list[str]]:
    """Returns the commands, and remarks on them. One does for a finished folder, if its code is the same."""
    runs = list({entry.id: entry for entry in winners if _is_checkable(entry)}.values())
    needs = {pair for entry in runs for pair in _users_code(entry.fields).items()}
    if runs and is_finished and len(needs) == len(dict(needs)):
        commands = [_command(workdir, runs)]
    else:
        commands = [_command(entry.folder, [entry]) for entry in runs]
    return commands, list(dict.fromkeys(line for entry in runs for line in _remarks(entry)))


def _is_checkable(entry: Entry) -> bool:
    statements = entry.record.statements if entry.record else []
    return any(each.deltas for each in statements)


def _command(folder: Path, entries: Sequence[Entry]) -> str:
    supplied = {
        path: name if is_named_code(name) else "MODULE:NAME"
        for entry in entries
        for path, name in _users_code(entry.fields).items()
    }
    if any(_has_arrays(entry.fields) for entry in entries):
        supplied["data.path"] = "FILE"
    flags = [f"--config.{path}={value}" for path, value in supplied.items()]
    return shlex.join(["pacbayes", "verify", f"--workdir={folder.resolve()}", *flags])


def _remarks(entry: Entry) -> list[str]:
    config, record, remarks = entry.fields, entry.record, []
    assert record
    if record.adaptive:
        remarks.append("Expect it to fail, since the figures do not pay for their search.")
    if record.weights_fingerprint and not (entry.folder / "weights.npz").exists():
        remarks.append(f"It needs weights.npz, which is missing from the folder of run {entry.id}.")
    if space_of(config) == "predictor" and config["data.name"] == "arrays":
        remarks.append(
            "The predictor was in Python, so the check starts from the outputs that the folder keeps."
        )
    elif _has_arrays(config):
        advice = how_to_save(config["data.group"], record.sample.inputs or InputFormat())
        remarks.append(f"The run's examples came from Python, and the folder does not hold them. {advice}")
    elif config["data.path"]:
        remarks.append(f"It reads {config['data.path']}. If that has moved, add --config.data.path=FILE.")
    else:
        remarks.append("If the data set's files are in a folder of your own, add --config.data.dir=FOLDER.")
    if (file := config["predictor.file"]) and config["data.name"] != "arrays":
        remarks.append(f"It runs {file}. If that has moved, add --config.predictor.file=FILE.")
    for path, name in _users_code(config).items():
        if not is_named_code(name):
            remarks.append(
                f"In --config.{path}, MODULE:NAME stands for a Python file and the name in it of the "
                f"author's {name.partition(':')[2]}."
            )
        remarks.append(
            "The command runs the author's own code, which must be in the current folder or on PYTHONPATH. "
            "Read that code first."
        )
    return remarks


def _users_code(config: Fields) -> dict[str, str]:
    return {
        path: config[path]
        for path in paths_playing(Role.SUPPLIED, config)
        if path in paths_playing(Role.CODE) and is_reference(config[path])
    }


def _has_arrays(config: Fields) -> bool:
    return config["data.name"] == "arrays" and not config["data.path"] and space_of(config) != "predictor"
