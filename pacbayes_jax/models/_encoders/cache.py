"""One encoder's features on disk, by the content of each example. Several processes may share the file."""

import contextlib
import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.models._encoders.interface import Encoded

_TABLE = "CREATE TABLE IF NOT EXISTS features (example BLOB PRIMARY KEY, vector BLOB, is_cut, checksum)"
_WAIT_SECONDS = 600  # For another process's write.


def cache_path(folder: Path, key: str) -> Path:
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.sqlite"


@contextlib.contextmanager
def opened(path: Path | None, is_read_only: bool = False) -> Iterator["FeatureCache"]:
    """Without a path, or if it is read-only, what is written lasts only as long as the block."""
    cure = "Delete it if it is damaged, free some space, or set runtime.feature_cache to another folder."
    written = None if is_read_only else path
    try:
        if written:
            written.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(written or ":memory:", timeout=_WAIT_SECONDS)) as connection:
            if is_read_only and path and path.is_file():
                # Unless it is immutable, SQLite may make files beside even a read-only one.
                with contextlib.closing(
                    sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)
                ) as file:
                    file.backup(connection)
            connection.execute(_TABLE)
            yield FeatureCache(connection)
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"Cannot use the feature cache {path}: {error}. {cure}") from error


class FeatureCache:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def read(self, digests: Iterable[bytes]) -> dict[bytes, tuple[np.ndarray, bool]]:
        """Returns the features that it has, and whether each text was cut. A damaged row counts as absent."""
        found, query = {}, "SELECT vector, is_cut, checksum FROM features WHERE example = ?"
        for digest in digests:
            for vector, is_cut, checksum in self._connection.execute(query, (digest,)):
                if isinstance(vector, bytes) and zlib.crc32(digest + vector) == checksum:
                    found[digest] = (np.frombuffer(vector, "<f4"), bool(is_cut))
        return found

    def write(self, digests: Sequence[bytes], encoded: Encoded) -> None:
        """Writes all of the rows or none, however the process ends."""
        vectors = (each.astype("<f4").tobytes() for each in encoded.features)
        rows = [
            (digest, vector, is_cut, zlib.crc32(digest + vector))
            for digest, vector, is_cut in zip(digests, vectors, encoded.is_cut.tolist(), strict=True)
        ]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?, ?)", rows)

    def remembered(self, question: bytes, answer: Callable[[], float]) -> float:
        """Keeps a number about the encoder, so that a later run need not load the model to learn it."""
        digest = hashlib.sha256(b"question " + question).digest()
        if found := self.read([digest]):
            return float(found[digest][0][0])
        value = np.array([[answer()]], np.float32)
        with contextlib.suppress(sqlite3.OperationalError):  # A full cache is of use even if it is read-only.
            self.write([digest], Encoded(value, np.zeros(1, bool)))
        return float(value[0, 0])

    def clear(self) -> None:
        with self._connection:
            self._connection.execute("DELETE FROM features")
