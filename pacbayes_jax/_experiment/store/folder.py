"""A folder of results: whose it is, and who may write to it."""

import contextlib
import json
import logging
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_dtypes import bfloat16

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._base.errors import InputError, RunError
from pacbayes_jax._experiment.config.fields import Fields, nested
from pacbayes_jax._experiment.config.identity import identity_differences
from pacbayes_jax.data._cautions import classes_assumption

_log = logging.getLogger(__name__)

FORMAT = 1

_OUTPUTS = ("config.json", "metrics.jsonl", "checkpoints", "weights.npz", "result.json", "sweep.json")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Keeps other processes out. The kernel drops the lock when its holder dies, however it dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise PermissionError(0, "Permission denied")
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=wait)
        except filelock.Timeout as error:
            raise InputError(
                f"Another process is running in {self.path}. Wait for it, or choose another --workdir."
            ) from error
        except (OSError, NotImplementedError) as error:
            raise InputError(
                f"Cannot write to the folder {self.path}: {getattr(error, 'strerror', error)}. Choose "
                "another --workdir, on a file system that supports flock."
            ) from error
        with lock:
            yield

    @contextlib.contextmanager
    def explaining_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot write to {self.path}: {error}. If the disk is full, free some space. "
                "The same command then resumes from the last checkpoint."
            ) from error

    def check_format(self, header: Mapping[str, Any]) -> None:
        if header.get("format") != FORMAT:
            raise InputError(
                f"{self.path} has format {header.get('format')}, and this version reads {FORMAT}. "
                "Upgrade pacbayes_jax, or choose another --workdir."
            )

    def refuse_outputs(self, kind: str, *others: str) -> None:
        """Refuses to make a run's or a sweep's folder of one that holds stray results."""
        if found := [name for name in (*_OUTPUTS, *others) if os.path.lexists(self.path / name)]:
            raise InputError(
                f"{self.path} holds {found[0]}, but is not a whole {kind}'s folder. Choose another --workdir."
            )

    def drop_checkpoints(self) -> None:
        shutil.rmtree(self.path / "checkpoints", ignore_errors=True)

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        with atomic_write(self.path / name) as file:
            file.write(f"{json.dumps(content, indent=2, allow_nan=False)}\n".encode())

    def write_weights(self, arrays: Mapping[str, Any]) -> None:
        with atomic_write(self.path / "weights.npz") as file:
            np.savez(file, allow_pickle=False, **arrays)

    def read_weights(self, cure: str = "Restore it.") -> dict[str, np.ndarray]:
        path = self.path / "weights.npz"
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                arrays = {name: np.asarray(archive[name]) for name in archive}
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"Cannot read {path}: {str(error).split('. ')[0]}. {cure}") from error
        # The first folders hold bfloat16 as NumPy saves it, which is as raw bytes.
        return {name: each.view(bfloat16) if each.dtype == "V2" else each for name, each in arrays.items()}

    def read_json(self, name: str) -> dict[str, Any] | None:
        path = self.path / name
        try:
            content = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read {path}: {error}. Restore it, or choose another --workdir."
            ) from error
        if not isinstance(content, dict):
            raise InputError(f"{path} was not written by pacbayes. Choose another --workdir.")
        return content


class RunFolder(Folder):
    def finished_result(self, config: Fields) -> dict[str, Any] | None:
        """Returns the stored result, if any, and refuses a folder that belongs to anything else."""
        header, stored = self.read_json("run.json"), self.read_json("config.json")
        if header is None or stored is None:
            self.refuse_outputs("run")
            return None
        self.check_format(header)
        if differences := identity_differences(stored, config):
            raise InputError(
                f"{self.path} holds a run with a different config: {'; '.join(differences)}. "
                "Use that config, or choose another --workdir."
            )
        return self.result()

    def result(self) -> dict[str, Any] | None:
        """Returns None if the run has not finished. Gives the first folders what later ones record."""
        result = self.read_json("result.json")
        if result is None:
            return None
        if "format" in result:
            self.check_format(result)
        if lacking := [key for key in ("format", "diverged", "data", "seconds") if key not in result]:
            raise InputError(f"{self.path / 'result.json'} is damaged: it lacks {lacking[0]}. Restore it.")
        if "assumptions" not in result:
            data = (self.read_json("config.json") or {}).get("data", {})
            is_users = data.get("path") or data.get("name") == "arrays"
            classes = result.get("inputs", {}).get("classes", ())
            result["assumptions"] = [classes_assumption(classes)] if is_users else []
        if (inputs := result.get("inputs") or {}).get("columns") and "unknown" not in inputs:
            inputs["unknown"] = _unknown_by_notes(inputs, result["data"])
        return result

    def sound_result(self) -> dict[str, Any] | None:
        """Takes a damaged result for none, so that it cannot block the other runs of a sweep."""
        try:
            return self.result()
        except InputError:
            return None

    def set_damaged_result_aside(self) -> None:
        path = self.path / "result.json"
        if path.exists() and self.sound_result() is None:
            _log.warning("%s is damaged. It is kept as result.json.damaged, and the run is done again", path)
            path.replace(self.path / "result.json.damaged")

    def claim(self, config: Fields, fingerprint: str, in_sweep: bool = False) -> None:
        """Records whose folder this is. A started run goes on only with the data that it started with."""
        if not (self.path / "config.json").exists():
            self.write_json(
                "run.json", {"format": FORMAT, "data_fingerprint": fingerprint, "in_sweep": in_sweep}
            )
            self.write_json("config.json", nested(config))
        elif (self.read_json("run.json") or {}).get("data_fingerprint") != fingerprint:
            raise InputError(
                f"The run in {self.path} started on different data. "
                "Restore the same files, or choose another --workdir."
            )


def _unknown_by_notes(inputs: Mapping[str, Any], data: Mapping[str, Any]) -> dict[str, Any]:
    """An earlier folder counts a table's unknown categories only in its notes."""
    shares, notes = {}, "\n".join(data["notes"])
    text = (inputs.get("encoder") or {}).get("column")
    for name in (each["name"] for each in inputs["columns"] if not each["decimal"] and each["name"] != text):
        found = re.search(rf"In column {re.escape(repr(name))}, ([\d,]+) of ([\d,]+) rows", notes)
        count, total = (int(each.replace(",", "")) for each in found.groups()) if found else (0, 1)
        shares[name] = count / total
    return {
        "rows": sum(data.get("class_counts", {}).get("bound_set", ())) or data["test_size"],
        "shares": shares,
    }
