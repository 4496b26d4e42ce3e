"""Pictures that stay on disk until an encoder asks for them, and how each is decoded."""

import contextlib
import functools
import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.data._files import refuse_large
from pacbayes_jax.models._encoders.interface import PICTURES, Raw, pixels_digest

MOST_PIXELS = 80_000_000
MOST_ASPECT = 100  # A model scales the short side up, so a thin strip would become enormous.

# Pillow reads more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM", "ICO")
_DECODING = b"file 1 "  # Starts each file's digest. Raise the number if a change here alters any pixel.
_MOST_NAMED = 10


@dataclass(frozen=True)
class Pictures:
    """Each source is a path, or a picture in memory. `digests` has the 32 bytes of its hash in a row."""

    sources: np.ndarray
    digests: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Pictures":
        return Pictures(self.sources[rows], self.digests[rows])

    def raw(self) -> Raw:
        return Raw(PICTURES, [each.tobytes() for each in self.digests], self._load, self._name)

    def _name(self, row: int) -> str:
        return str(self.sources[row]) if isinstance(self.sources[row], Path) else "one of the pictures"

    def _load(self, row: int) -> Image.Image:
        if not isinstance(path := self.sources[row], Path):
            return as_rgb(path)
        with _naming(path), path.open("rb") as file:
            if _digest(file) != self.digests[row].tobytes():
                raise InputError(f"{path} has changed since the run began. Run the command again.")
            return as_rgb(_opened(file, path))


def are_pictures(x: Any) -> bool:
    """Says whether this is a list, an array or a Series of paths or of Pillow's pictures."""
    is_listed = isinstance(x, list | tuple) or (getattr(x, "ndim", 0) == 1 and x.dtype == object)
    return is_listed and len(x) > 0 and isinstance(next(iter(x)), os.PathLike | Image.Image)


def pictures_of(given: Sequence[Any], shows_progress: bool = False) -> Pictures:
    """Hashes each picture, and reads its header. It names the bad ones together, before any is decoded."""
    sources, digests, problems = np.empty(len(given), object), [], []
    for row, each in enumerate(progress_bar(given, label="pictures", shown=shows_progress, delay=2)):
        sources[row] = Path(each).absolute() if isinstance(each, os.PathLike) else each
        try:
            digests.append(_checked_digest(sources[row], f"Picture {row}"))
        except InputError as error:
            problems.append(str(error))
    if problems:
        others = [f"{len(problems) - _MOST_NAMED:,} more have problems."] * (len(problems) > _MOST_NAMED)
        raise InputError("\n".join([*problems[:_MOST_NAMED], *others]))
    return Pictures(sources, np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 32))


def as_rgb(picture: Image.Image) -> Image.Image:
    """Returns a copy as a viewer shows it: upright, on white, and with 8 bits a channel."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # Converting would clip it to white.
        return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8)).convert("RGB")
    if picture.has_transparency_data:
        layer, picture = picture.convert("RGBA"), Image.new("RGB", picture.size, "white")
        picture.paste(layer, mask=layer)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _checked_digest(source: Any, name: str) -> bytes:
    if isinstance(source, Image.Image):
        with _naming(name):
            return pixels_digest(as_rgb(_checked(source, name)))
    if not isinstance(source, Path):
        raise InputError(f"{name} is a {type(source).__name__}. Give a pathlib.Path, or a Pillow picture.")
    with _naming(source):
        status = source.stat()
        refuse_large(source, status.st_size)
        if not source.is_file():
            raise OSError("it is not a plain file")
        return _digest_of_version(source, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(2**18)  # A sweep reads its folder many times.
def _digest_of_version(path: Path, *version: int) -> bytes:
    with path.open("rb") as file:
        _opened(file, path)
        return _digest(file)


def _digest(file: Any) -> bytes:
    file.seek(0)
    return hashlib.file_digest(file, lambda: hashlib.sha256(_DECODING)).digest()


def _opened(file: IO[bytes], path: Path) -> Image.Image:
    Image.init()
    return _checked(Image.open(file, formats=[each for each in _FORMATS if each in Image.OPEN]), path)


def _checked(picture: Image.Image, name: object) -> Image.Image:
    width, height = picture.size
    if width * height > MOST_PIXELS:
        raise _too_large(name)
    if not max(width, height) <= MOST_ASPECT * min(width, height):
        raise InputError(
            f"{name} has {width:,} x {height:,} pixels, but one side may be at most {MOST_ASPECT} times the "
            "other. Crop it, or pad it."
        )
    if picture.mode in ("I", "F"):
        raise InputError(f"{name} has no fixed range of brightness. Save it as a PNG of 8 or 16 bits.")
    return picture


def _too_large(name: object) -> InputError:
    return InputError(f"{name} has over {MOST_PIXELS:,} pixels, the limit. Scale it down.")


@contextlib.contextmanager
def _naming(name: object) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(name) from error
    except Exception as error:  # Each format's decoder has its own kinds of error.
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "it is damaged, or its format is unknown" if is_unknown else getattr(error, "strerror", None)
        raise InputError(
            f"Cannot read {name} as a picture: {cause or error}. Save it as JPEG or PNG, or remove it."
        ) from error
