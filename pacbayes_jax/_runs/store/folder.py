"""A folder of results: whose it is, and who may write to it."""

import contextlib
import json
import logging
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._base.errors import InputError, RunError
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.interface import Arrays, arrays_fingerprint
from pacbayes_jax._runs.config.fields import Fields, completed, nested, space_of
from pacbayes_jax._runs.config.identity import identity_differences
from pacbayes_jax._runs.store import migrate, records
from pacbayes_jax._runs.store.records import FORMAT

_log = logging.getLogger(__name__)

PAGE = "certificate.html"

_EXPORTS = "exports.json"
_OUTPUTS = ("config.json", "metrics.jsonl", "checkpoints", "weights.npz", "result.json", "sweep.json")
# Of a function-space run, until it has finished.
_SCRATCH = ("partial.json", "partial.npz", "ep.npz", "ep.[0-9]*.npz")


class Malformed(InputError):
    """A result.json lacks a part, or has one of another type."""


class Folder:
    def __init__(self, path: Path, owner: object = None) -> None:
        self.path, self.owner = path, owner  # A temporary folder lasts as long as its owner is held.

    @contextlib.contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Keeps other processes out. The kernel drops the lock when its holder dies, however it dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise PermissionError(0, "Permission denied")
            # A marker file in place of flock would outlive a holder that died on another node.
            lock = filelock.FileLock(self.path / ".lock", fallback_to_soft=False).acquire(blocking=wait)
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

    def withdraw_pages(self) -> None:
        """Removes pages whose bounds are about to go out of date, those of a sweep's runs too."""
        members = self.path.glob("runs/*/") if (self.path / "sweep.json").exists() else ()
        for folder in (self.path, *members):
            (folder / "report" / PAGE).unlink(missing_ok=True)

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
                return migrate.arrays({name: np.asarray(archive[name]) for name in archive})
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"Cannot read {path}: {str(error).split('. ')[0]}. {cure}") from error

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
    def finished_record(self, config: Fields) -> Record | None:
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
        return self.record()

    def stored_fields(self) -> Fields:
        """Returns config.json unchecked, or nothing if the run has not started."""
        stored = self.read_json("config.json")
        return migrate.config(stored) if stored else {}

    def config(self) -> Fields:
        header, stored = self.read_json("run.json"), self.stored_fields()
        if header is None or not stored:
            raise InputError(f"{self.path} holds neither a run nor a sweep. Give the --workdir of one.")
        self.check_format(header)
        return completed(stored)

    def record(self) -> Record | None:
        """Returns None if the run has not finished."""
        stored, path = self.read_json("result.json"), self.path / "result.json"
        if stored is None:
            return None
        if "format" in stored:
            self.check_format(stored)
        if lacking := [key for key in ("format", "diverged", "data", "seconds") if key not in stored]:
            raise InputError(f"{path} is damaged: it lacks {lacking[0]}. Restore it.")
        config, header = (self.read_json(name) or {} for name in ("config.json", "run.json"))
        try:
            return records.read(migrate.result(stored, config, header))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise Malformed(f"{path} is malformed: {type(error).__name__}: {error}. Restore it.") from error

    def sound_record(self) -> Record | None:
        """Takes a damaged result for none, so that it cannot block the other runs of a sweep."""
        try:
            return self.record()
        except InputError:
            return None

    def write_record(self, config: Fields, record: Record, arrays: Arrays) -> None:
        """Writes result.json last, since that marks the run as finished."""
        if arrays:
            self.write_weights(arrays)
        self.write_json("result.json", records.written(record, space_of(config)))
        for path in [path for pattern in _SCRATCH for path in self.path.glob(pattern)]:
            path.unlink(missing_ok=True)

    def intact_weights(self, record: Record, cure: str = "Restore it.") -> Arrays:
        arrays = self.read_weights(cure)
        if record.weights_fingerprint not in (None, arrays_fingerprint(arrays)):
            raise InputError(f"{self.path / 'weights.npz'} is not the file that was certified. {cure}")
        return arrays

    def note_export(self, name: str, digest: str, record: Record) -> None:
        """Keeps a file's hash for the page. A folder that cannot be written can still be exported."""
        report = Folder(self.path / "report")
        with contextlib.suppress(InputError, OSError), report.locked(wait=True):
            files = self.exports(record) | {name: digest}
            report.write_json(_EXPORTS, {"states": record.claims, "files": files})

    def exports(self, record: Record) -> dict[str, Any]:
        """Returns the hashes of the files that state what the record does. A larger search changes that."""
        noted = Folder(self.path / "report").read_json(_EXPORTS) or {}
        return noted.get("files", {}) if noted.get("states") == record.claims else {}

    def set_damaged_result_aside(self) -> None:
        path = self.path / "result.json"
        if path.exists() and self.sound_record() is None:
            _log.warning("%s is damaged. It is kept as result.json.damaged, and the run is done again", path)
            path.replace(self.path / "result.json.damaged")

    def claim(self, config: Fields, fingerprint: str, in_sweep: bool = False) -> None:
        """Records whose folder this is. A started run goes on only with the data that it started with."""
        if not (self.path / "config.json").exists():
            self.write_json(
                "run.json", {"format": FORMAT, "data_fingerprint": fingerprint, "in_sweep": in_sweep}
            )
            self.write_json(
                "config.json", nested({path: value for path, value in config.items() if value is not None})
            )
        elif (self.read_json("run.json") or {}).get("data_fingerprint") != fingerprint:
            raise InputError(
                f"The run in {self.path} started on different data. "
                "Restore the same files, or choose another --workdir."
            )
