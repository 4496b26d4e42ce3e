"""Writes a result that is in memory, or that lies elsewhere, as a run's folder."""

import os
from pathlib import Path

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._runs.config.fields import Fields, space_of
from pacbayes_jax._runs.store import records
from pacbayes_jax._runs.store.folder import RunFolder


def save_once(path: Path, config: Fields, record: Record, arrays: Arrays) -> None:
    """Keeps a result that the folder already holds, and refuses to replace any other."""
    folder = RunFolder(path)
    if not (held := folder.finished_record(config)):
        with folder.locked(), folder.explaining_write_errors():
            folder.claim(config, record.sample.fingerprint)
            folder.write_record(config, record, arrays)
    elif (held.sample.fingerprint, held.weights_fingerprint) != (
        record.sample.fingerprint,
        record.weights_fingerprint,
    ):
        raise InputError(
            f"{path} holds a result for other examples or predictions. Choose another --workdir."
        )


def save(dir: str | os.PathLike[str], config: Fields, record: Record, arrays: Arrays) -> None:
    folder, space = RunFolder(local_path(dir, "dir")), space_of(config)
    if record.evidence and space != "own":
        # A sweep's run keeps what it paid for the search, now as if it had declared that from the start.
        paid = record.evidence.search._asdict()
        config = config | {f"certificate.{name}": count for name, count in paid.items() if count > 1}
    with folder.locked(), folder.explaining_write_errors():
        held = folder.sound_record()
        if not held or records.written(held, space) != records.written(record, space):
            if (folder.path / "config.json").exists():
                raise InputError(f"{folder.path} already holds a run. Save to another folder.")
            folder.refuse_outputs("run")
            folder.claim(config, record.sample.fingerprint)
        folder.write_record(config, record, arrays)
