"""Reads a finished run from its folder. It loads no pickle, and imports nothing that the folder names."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment.config.field import Role
from pacbayes_jax._experiment.config.fields import (
    DEFAULTS,
    FIELDS,
    Fields,
    completed,
    flattened,
    paths_playing,
)
from pacbayes_jax._experiment.config.user_code import is_reference
from pacbayes_jax._experiment.store.folder import RunFolder
from pacbayes_jax.data._dependence import DECLARED


class StoredRun(NamedTuple):
    """`supplied` holds the code and the places of data that whoever opened the folder has named."""

    folder: RunFolder
    stored_config: Fields
    result: dict[str, Any]
    supplied: Fields

    def config(self) -> Fields:
        """Returns a config that is safe to act on, since a folder's own code is never run."""
        config = dict(self.stored_config)
        for path in paths_playing(Role.SUPPLIED, config):
            if path == "model.pretrained":
                continue  # It decided how the run was built. A supplied one only answers `verify`.
            if path == "data.independent":
                config[path] |= self.supplied.get(path, False) or DECLARED in self.result["assumptions"]
            elif not FIELDS[path].roles & Role.CODE:
                # A stranger's folder may say where the data are, but not where we write.
                is_kept = path == "data.path" or (path == "data.dir" and Path(config[path]).is_dir())
                if self.supplied.get(path) or not is_kept:
                    config[path] = self.supplied.get(path, FIELDS[path].default)
            elif is_reference(config[path]):
                if not is_reference(self.supplied.get(path, "")):
                    raise InputError(
                        f"This run used the user's own {path}, {config[path]}, and a folder's code is never "
                        f"run. If you trust that code, name it: --config.{path}=MODULE:NAME, or a --config "
                        "that does. From Python, pass it to load."
                    )
                config[path] = self.supplied[path]
            elif path == "encoder.name" and config[path]:  # Its folder may have moved. Its hash is checked.
                config[path] = self.supplied.get(path) or config[path]
        return config


def read_run(path: Path, supplied: Fields) -> StoredRun:
    folder = RunFolder(path)
    config = read_config(folder)
    if (result := folder.result()) is None:
        raise InputError(f"The run in {path} has not finished. Run its command again, to resume it.")
    if result["diverged"]:
        raise InputError(f"The run in {path} diverged, so it has no result. Give another --workdir.")
    return StoredRun(folder, config, result, supplied)


def read_config(folder: RunFolder) -> Fields:
    header, stored = map(folder.read_json, ("run.json", "config.json"))
    if header is None or stored is None:
        raise InputError(f"{folder.path} holds neither a run nor a sweep. Give the --workdir of one.")
    folder.check_format(header)
    return completed({"data.rules": 1} | flattened(stored))


def rules_of(path: Path) -> Fields:
    """Returns the rules for reading data that a folder was started with, or nothing for a new folder."""
    folder = RunFolder(path)
    if config := folder.read_json("config.json"):
        return {"data.rules": flattened(config).get("data.rules", 1)}
    manifest = folder.read_json("sweep.json")
    if not manifest:
        return {}
    # Only later sweeps list their operational fields, and then leave the defaults out.
    return {"data.rules": (DEFAULTS | manifest.get("operational", {"data.rules": 1}))["data.rules"]}


def arrays_fingerprint(arrays: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        digest.update(f"{name}{array.dtype.str}{array.shape}".encode() + array.tobytes())
    return f"sha256:{digest.hexdigest()}"


def weights_are_intact(result: Mapping[str, Any], arrays: Mapping[str, Any]) -> bool:
    return result.get("weights_fingerprint") in (None, arrays_fingerprint(arrays))
