"""A sweep's folder, and sweep.json: the record of every run that it was ever asked for."""

from pathlib import Path
from typing import Any, NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment.config.field import Role
from pacbayes_jax._experiment.config.fields import DEFAULTS, Fields, completed, flattened, paths_playing
from pacbayes_jax._experiment.config.identity import given_fields, run_id, varying
from pacbayes_jax._experiment.store.folder import FORMAT, Folder, RunFolder


class Plan(NamedTuple):
    """`runs` maps an id to its run's config. `merged` counts the duplicates that were dropped."""

    runs: dict[str, Fields]
    swept: tuple[str, ...]
    cells: tuple[str, ...]
    merged: int


class Entry(NamedTuple):
    """`round` counts the extensions of the grid before this run joined it. `result` is None until it ends."""

    id: str
    fields: Fields
    round: int
    result: dict[str, Any] | None
    folder: Path


def data_key(fields: Fields) -> str:
    reading = [f"{name}={fields[f'data.{name}']}" for name in ("label", "ignore", "header", "encode")]
    optional = ("classes", "group", "separator", "white_level")
    reading += [f"{name}={value}" for name in optional if (value := fields[f"data.{name}"])]
    name = ", ".join([fields["data.path"], *reading]) if fields["data.path"] else fields["data.name"]
    return name + (", binary" if fields["data.binary"] else "")


def operational_fields(config: Fields) -> Fields:
    """Keeps what is no part of a run's identity, where it is not at its default."""
    paths = paths_playing(Role.OPERATIONAL)
    return {path: value for path, value in config.items() if path in paths and value != DEFAULTS[path]}


def check_same_data(name: str, found: str, started_on: str) -> None:
    """Checks the fingerprint of what a job has just read, perhaps on another machine."""
    if found != started_on:
        raise InputError(
            f"The files of {name} here differ from those that the sweep started on. "
            "Give every machine the same data.dir."
        )


class SweepFolder(Folder):
    def run(self, name: str) -> RunFolder:
        return RunFolder(self.path / "runs" / name)

    def centre(self, name: str) -> Folder:
        return Folder(self.path / "priors" / name)

    def manifest(self) -> dict[str, Any]:
        """Returns an empty one for a new folder, and refuses a folder that belongs to anything else."""
        manifest = self.read_json("sweep.json")
        if manifest is None:
            self.refuse_outputs("sweep", "runs", "priors", "report")
            return {"format": FORMAT, "swept": [], "cells": [], "fingerprints": {}, "runs": {}}
        self.check_format(manifest)
        return manifest

    def entries(self) -> list[Entry]:
        return [
            Entry(name, _fields(run), run["round"], self.run(name).sound_result(), self.run(name).path)
            for name, run in self.manifest()["runs"].items()
        ]

    def configs(self) -> list[Fields]:
        """Returns each run's whole config, with the operational fields that the sweep was last run with."""
        manifest = self.manifest()
        if (settings := manifest.get("operational")) is None:  # Earlier sweeps have them only in their runs.
            started = (self.run(name).read_json("config.json") for name in reversed(manifest["runs"]))
            settings = flattened(next(filter(None, started), {})) | {"data.rules": 1}
        shared = operational_fields(settings) | {"sweep.cells": ",".join(manifest["cells"])}
        return [completed(_fields(run) | shared) for run in manifest["runs"].values()]

    def extended(self, plan: Plan, fingerprints: dict[str, str]) -> dict[str, Any]:
        """Returns the manifest with the plan's runs added. No run ever leaves it, since each was a choice."""
        manifest = self.manifest()
        runs, swept = manifest["runs"], list(dict.fromkeys([*manifest["swept"], *plan.swept]))
        everything = [*map(_fields, runs.values()), *plan.runs.values()]
        if differences := [
            f"{path} is {everything[0][path]!r} there and {everything[-1][path]!r} here"
            for path in varying(everything)
            if path not in (*swept, "code")
        ]:
            raise InputError(
                f"{self.path} holds a sweep with a different config: {'; '.join(differences)}. "
                "Use that config, or choose another --workdir."
            )
        for name, fingerprint in fingerprints.items():
            if manifest["fingerprints"].setdefault(name, fingerprint) != fingerprint:
                raise InputError(
                    f"The sweep in {self.path} started on different data for {name}. "
                    "Restore the same files, or choose another --workdir."
                )
        next_round = max((run["round"] + 1 for run in runs.values()), default=0)
        for fields in plan.runs.values():
            runs.setdefault(run_id(fields), {"round": next_round, "fields": given_fields(fields)})
        return manifest | {"swept": swept, "cells": list(plan.cells)}


def _fields(run: dict[str, Any]) -> Fields:
    return DEFAULTS | flattened(run["fields"])
