"""Reads a finished run from its folder. It loads no pickle, and imports nothing that the folder names."""

from pathlib import Path
from typing import NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.user_code import FROM_PYTHON, is_users
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax._runs.config.fields import DEFAULTS, OPEN, Fields, Role, paths_playing
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.store.folder import RunFolder
from pacbayes_jax._runs.store.manifest import SweepFolder
from pacbayes_jax.data._dependence import DECLARED


class StoredRun(NamedTuple):
    """`supplied` holds the code and the places of data that whoever opened the folder has named."""

    folder: RunFolder
    config: Fields
    record: Record
    supplied: Fields

    def settings(self, needs_task: bool = True) -> Settings:
        """Returns settings that are safe to act on, since a folder's own code is never run."""
        config, supplied = dict(self.config), self.supplied
        config["runtime.callback"] = ""
        for path in filter(lambda path: is_users(config[path]), paths_playing(Role.CODE, config)):
            if path not in paths_playing(Role.SUPPLIED) or (path == "data.task" and not needs_task):
                config[path] = f"{FROM_PYTHON}unused"
            elif is_users(supplied.get(path, "")):
                config[path] = supplied[path]
            else:
                raise InputError(
                    f"This run used the user's own {path}, {config[path]}, and a folder's code is never "
                    f"run. If you trust that code, name it: --config.{path}=MODULE:NAME, or a --config "
                    "that does. From Python, pass it to load."
                )
        if self.config["encoder.name"] and supplied.get("encoder.name", "") != "":
            config["encoder.name"] = supplied["encoder.name"]  # It may have moved. Its hash is checked.
        # A Python call's own objects were stored by their names alone.
        config |= {
            path: value
            for path, value in supplied.items()
            if str(config.get(path)).startswith(FROM_PYTHON) and path.startswith(tuple(OPEN))
        }
        # A stranger's folder may say where the data are, but not where we write.
        kept = {
            "data.path": config["data.path"],
            "data.dir": config["data.dir"] if Path(config["data.dir"]).is_dir() else "",
        }
        kept |= {path: config[path] for path in ("predictor.file", "predictor.copy_of")}
        for path in (*kept, "runtime.kernel_cache", "runtime.feature_cache"):
            config[path] = supplied.get(path) or kept.get(path, "")
        config["runtime.progress"] = supplied.get("runtime.progress", DEFAULTS["runtime.progress"])
        config["data.independent"] |= (
            supplied.get("data.independent", False) or DECLARED in self.record.sample.assumptions
        )
        return Spec(config).settings


def read_run(path: Path, supplied: Fields) -> StoredRun:
    folder = RunFolder(path)
    config, record = folder.config(), folder.record()
    if record is None:
        raise InputError(f"The run in {path} has not finished. Run its command again, to resume it.")
    if record.failure:
        raise InputError(f"The run in {path} diverged, so it has no result. Give another --workdir.")
    return StoredRun(folder, config, record, supplied)


def rules_of(path: Path) -> Fields:
    """Returns the rules for reading data that a folder was started with, or nothing for a new folder."""
    sweep = SweepFolder(path)
    stored = sweep.operational() if sweep.read_json("sweep.json") else RunFolder(path).stored_fields()
    return {"data.rules": stored["data.rules"]} if stored else {}


def may_tune_itself(path: Path) -> bool:
    """A folder that started with diagonal posteriors and fixed scales keeps their defaults."""
    return not started_without(path, "posterior.form", "prior.learn_scales")


def started_without(path: Path, *fields: str) -> bool:
    """Says whether a folder has runs, all of which have these fields at their defaults."""
    sweep = SweepFolder(path)
    runs = (
        list(sweep.fields().values()) if sweep.read_json("sweep.json") else [RunFolder(path).stored_fields()]
    )
    return any(runs) and all(
        run.get(each, DEFAULTS[each]) == DEFAULTS[each] for run in runs for each in fields
    )
