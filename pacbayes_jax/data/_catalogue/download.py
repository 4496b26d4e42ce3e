"""Fetches original files through tensorflow-datasets' download manager, which checks their checksums."""

import contextlib
import http.client
import os
import sys
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _files as files

_PROBE_SECONDS = 5


class Download(NamedTuple):
    url: str
    size: int
    sha256: str

    @property
    def filename(self) -> str:
        return self.url.rpartition("/")[2]


def obtain(folder: Path, sources: Sequence[Download]) -> list[Path]:
    """Returns the path of each source's file in `folder`, after downloading those that are not there."""
    found = {source: files.find(folder, source.filename.removesuffix(".gz")) for source in sources}
    if missing := [source for source, path in found.items() if path is None]:
        _download(folder, missing)
    return [found[source] or folder / source.filename for source in sources]


def _download(folder: Path, sources: Sequence[Download]) -> None:
    mirror = os.environ.get("PACBAYES_DATA_MIRROR", "").rstrip("/")
    urls = {
        f"{mirror}/{folder.name}/{source.filename}" if mirror else source.url: source for source in sources
    }

    def failure(cause: str) -> InputError:
        listing = "".join(f"\n  {source.filename}  from {source.url}" for source in sources)
        return InputError(
            f"Data files are missing, and could not be downloaded: {cause}.\n"
            f"Put these in {folder}, packed or unpacked:{listing}\n"
            f"Or set data.dir or PACBAYES_DATA_DIR to a folder whose {folder.name}/ holds them."
        )

    # The download manager retries for minutes, so find out first whether anyone answers.
    for url in urls:
        try:
            urllib.request.urlopen(url, timeout=_PROBE_SECONDS).close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise failure(f"{url} gave {error}") from error

    import tensorflow_datasets as tfds  # Slow to import, and rarely needed.
    from tensorflow_datasets.core.download import checksums, download_manager

    expected = {
        url: checksums.UrlInfo(tfds.core.utils.Size(source.size), source.sha256, source.filename)
        for url, source in urls.items()
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch, contextlib.redirect_stdout(sys.stderr):
            manager = tfds.download.DownloadManager(
                download_dir=scratch, url_infos=expected, force_checksums_validation=True
            )
            for url, source in urls.items():
                os.replace(manager.download(url), folder / source.filename)
    except download_manager.NonMatchingChecksumError as error:
        raise failure(f"{url} has the wrong checksum") from error
    except (OSError, tfds.download.DownloadError) as error:
        raise failure(str(error)) from error
