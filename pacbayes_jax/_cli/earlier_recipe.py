"""Keeps a folder working under the command that made it, where a shipped config has changed since."""

import logging
from collections.abc import Collection
from pathlib import Path

from pacbayes_jax._experiment.config.fields import DEFAULTS, Fields, flattened
from pacbayes_jax._experiment.store.manifest import SweepFolder
from pacbayes_jax.configs._recipes import AS_PUBLISHED, TABLE

_log = logging.getLogger(__name__)


def as_started(config: Fields, file: Path, overridden: Collection[str], workdir: Path) -> Fields:
    """Returns the config, with the first recipe in place of the latest if the folder was started with it.

    Fields that the user has set stay as they are. Any other difference is left for the folder to refuse.
    """
    if file.stem == "table" or config.get("data.name") == "table":
        (first, latest), name = TABLE, "table:first"
    elif config.get("objective") == "pb_quad_as_published" and config.get("train.softplus"):
        (first, latest), name = AS_PUBLISHED, "the first mnist_as_published"
    else:
        return config
    inherited = [path for path in latest if path not in overridden and config.get(path) == latest[path]]
    stored = _shared_fields(workdir)
    matches = [stored[path] == first[path] for path in inherited if path in stored]
    if not (matches and all(matches)):
        return config
    _log.info("%s was started with the settings of %s, and keeps them.", workdir, name)
    return config | {path: first[path] for path in inherited}


def _shared_fields(workdir: Path) -> Fields:
    """Returns the fields of the folder's run, or those that its sweep never varied. A new folder has none."""
    folder = SweepFolder(workdir)
    if (config := folder.read_json("config.json")) is not None:
        return DEFAULTS | flattened(config)
    if folder.read_json("sweep.json") is None:
        return {}
    manifest = folder.manifest()
    return {
        path: value
        for run in list(manifest["runs"].values())[:1]
        for path, value in (DEFAULTS | flattened(run["fields"])).items()
        if path not in manifest["swept"]
    }
