"""A sweep's folder, and sweep.json: the record of every run that it was ever asked for."""

from pathlib import Path
from typing import Any, NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._runs.config.fields import DEFAULTS, Fields, Role, completed, flattened, paths_playing
from pacbayes_jax._runs.config.identity import given_fields, varying
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.store import migrate
from pacbayes_jax._runs.store.folder import Folder, RunFolder
from pacbayes_jax._runs.store.records import FORMAT


class SweepPlan(NamedTuple):
    """`merged` counts the duplicates that were dropped. `labels` describe the objects of a Python call."""

    runs: list[Spec]
    swept: tuple[str, ...]
    cells: tuple[str, ...]
    merged: int
    labels: dict[str, str]


class Entry(NamedTuple):
    """`round` counts the extensions of the grid before this run joined it. `record` is None until it ends."""

    id: str
    fields: Fields
    round: int
    record: Record | None
    folder: Path


def data_key(fields: Fields) -> str:
    reading = [f"{name}={fields[f'data.{name}']}" for name in ("label", "ignore", "header", "encode")]
    optional = ("classes", "group", "by", "separator", "white_level", "max_error")
    reading += [f"{name}={value}" for name in optional if (value := fields[f"data.{name}"])]
    reading += [] if fields["data.task"] == "classification" else [f"task={fields['data.task']}"]
    name = fields["data.name"]
    if fields["data.path"] or fields["data.task"] != "classification" or fields["data.by"]:
        name = ", ".join([fields["data.path"], *reading])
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
        return RunFolder(self.path / "runs" / name, self.owner)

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

    def fields(self) -> dict[str, Fields]:
        """Returns each run's config by its id. A user's hyper-parameter that a run lacks is None."""
        runs = self.manifest()["runs"]
        absent = dict.fromkeys(path for run in runs.values() for path in run["fields"])
        return {name: DEFAULTS | absent | _fields(run) for name, run in runs.items()}

    def entries(self, is_labelled: bool = True) -> list[Entry]:
        """Labelled fields describe a Python caller's objects, where otherwise they hold their bare names."""
        manifest, entries = self.manifest(), []
        labels = manifest.get("labels", {}) if is_labelled else {}
        ranking = {"sweep.rank_by": manifest.get("rank_by", "")}
        for name, fields in self.fields().items():
            shown = {path: labels.get(value, value) for path, value in fields.items()} | ranking
            folder = self.run(name)
            entries.append(
                Entry(name, shown, manifest["runs"][name]["round"], folder.sound_record(), folder.path)
            )
        return entries

    def operational(self) -> Fields:
        """Returns the sweep's latest values for the fields that are no part of a run's identity."""
        manifest = self.manifest()
        stored = migrate.operational(
            manifest, (self.run(name).read_json("config.json") for name in reversed(manifest["runs"]))
        )
        return {path: stored[path] for path in paths_playing(Role.OPERATIONAL) if path in stored} | {
            "sweep.cells": ",".join(manifest["cells"])
        }

    def configs(self) -> list[Fields]:
        shared = self.operational()
        return [completed(_fields(run) | shared) for run in self.manifest()["runs"].values()]

    def extended(self, plan: SweepPlan, fingerprints: dict[str, str]) -> dict[str, Any]:
        """Returns the manifest with the plan's runs added. No run ever leaves it, since each was a choice."""
        manifest = self.manifest()
        runs, swept = manifest["runs"], list(dict.fromkeys([*manifest["swept"], *plan.swept]))
        everything = [*map(_fields, runs.values()), *(spec.config for spec in plan.runs)]
        if differences := [
            f"{path} is {everything[0].get(path)!r} there and {everything[-1].get(path)!r} here"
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
        for spec in plan.runs:
            runs.setdefault(spec.id, {"round": next_round, "fields": given_fields(spec.config)})
        labels = manifest.get("labels", {}) | plan.labels
        optional = {"labels": labels, "rank_by": plan.runs[0].config["sweep.rank_by"]}
        used = {name: value for name, value in optional.items() if value or name in manifest}
        return manifest | {"swept": swept, "cells": list(plan.cells)} | used


def _fields(run: dict[str, Any]) -> Fields:
    return DEFAULTS | flattened(run["fields"])
