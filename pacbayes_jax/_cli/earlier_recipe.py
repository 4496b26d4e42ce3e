"""Keeps a folder that `table` started with its first recipe working under the command that made it."""

import logging
from collections.abc import Collection
from pathlib import Path

from pacbayes_jax._experiment.config.fields import DEFAULTS, Fields, flattened
from pacbayes_jax._experiment.store.manifest import SweepFolder
from pacbayes_jax.configs._table_recipes import FIRST, LATEST

_log = logging.getLogger(__name__)


def as_started(config: Fields, file: Path, overridden: Collection[str], workdir: Path) -> Fields:
    """Returns the config, with the first recipe in place of the latest if the folder was started with it.

    Fields that the user has set stay as they are. Any other difference is left for the folder to refuse.
    """
    if file.stem != "table" and config.get("data.name") != "table":
        return config
    inherited = [path for path in LATEST if path not in overridden and config.get(path) == LATEST[path]]
    stored = _shared_fields(workdir)
    matches = [stored[path] == FIRST[path] for path in inherited if path in stored]
    if not (matches and all(matches)):
        return config
    _log.info("%s was started with the settings of table:first, and keeps them.", workdir)
    return config | {path: FIRST[path] for path in inherited}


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
