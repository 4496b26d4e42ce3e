"""Pictures that stay on disk until an encoder asks for them, and how each is decoded."""

import contextlib
import functools
import hashlib
import os
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.data._dataset import Pictures
from pacbayes_jax.data._files import refuse_large
from pacbayes_jax.models._encoders.interface import PICTURES, Raw, pixels_digest

MOST_PIXELS = 80_000_000
MOST_ASPECT = 100  # A model scales the short side up, so a thin strip would become enormous.
WHOLE_RANGE = 65_535
THUMBNAIL = 16

# Pillow reads more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM", "ICO")
_DECODING = "file 1 "  # Starts each file's digest. Raise the number if a change here alters any pixel.
_DIM = 2**13  # A 16-bit picture that stays below this is nearly black in 8 bits.
_ONE_AT_A_TIME = threading.Lock()  # For large pictures, so that memory does not grow with the cores.


@dataclass(frozen=True, eq=False)
class Picture:
    """A path or a picture in memory, and what decoding it once has shown."""

    given: Path | Image.Image
    white_level: int
    digest: bytes
    thumbnail: np.ndarray
    peak: int | None  # How bright a 16-bit picture gets, but for a few hot pixels.

    def __str__(self) -> str:
        return str(self.given) if isinstance(self.given, Path) else "one of the pictures"

    def load(self) -> Image.Image:
        if not isinstance(path := self.given, Path):
            return as_rgb(path, self.white_level)
        with _naming(path), path.open("rb") as file:
            if _digest(file, self.white_level) != self.digest:
                raise InputError(f"{path} has changed since the run began. Run the command again.")
            return as_rgb(_opened(file, path), self.white_level)


def raw_pictures(pictures: Pictures) -> Raw:
    sources = pictures.sources
    digests = [each.digest for each in sources]
    return Raw(PICTURES, digests, lambda row: sources[row].load(), lambda row: str(sources[row]))


def pictures_of(given: Sequence[Any], shows_progress: bool = False, white_level: int = 0) -> Pictures:
    """Decodes and hashes each picture, and names all the bad ones together.

    `white_level` is the value that is white in 16-bit pictures. 0 is the whole range, unless they are dim.
    """

    def attempt(row: int) -> Picture | InputError:
        try:
            return _picture(given[row], f"Picture {row}", white_level or WHOLE_RANGE)
        except InputError as error:
            return InputError(str(error))  # Its traceback would keep the picture in memory.

    from joblib import cpu_count  # Slow to import, and a table needs none of it.

    # Pictures in memory take turns, since the same one may be given twice and still be unread.
    cores = 1 if any(isinstance(each, Image.Image) for each in given) else cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        attempts = pool.map(attempt, range(len(given)))
        found = list(
            progress_bar(attempts, label="pictures", shown=shows_progress, delay=2, total=len(given))
        )
    if problems := [str(each) for each in found if isinstance(each, InputError)]:
        raise InputError("\n".join(problems))
    deep = [each for each in found if each.peak is not None]
    if not white_level and 2 * len(dim := [each for each in deep if each.peak < _DIM]) > len(deep):
        raise InputError(
            f"{len(dim):,} pictures of 16 bits, such as {dim[0]}, use little of their range, and would turn "
            "nearly black. Set data.white_level, or fit's white_level, to the value that the camera gives "
            f"for white, such as 4095 for 12 bits, or {WHOLE_RANGE} to keep them dark. Do not fit it to "
            "these pictures, since the prior may not depend on them."
        )
    digests = np.frombuffer(b"".join(each.digest for each in found), np.uint8).reshape(-1, 32)
    return Pictures(np.array(found, object), digests)


def as_rgb(picture: Image.Image, white_level: int = WHOLE_RANGE) -> Image.Image:
    """Returns a copy as a viewer shows it: upright, on white, and with 8 bits a channel."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # Converting would clip it to white.
        shades = np.minimum(np.arange(WHOLE_RANGE + 1) * 256 // (white_level + 1), 255).astype(np.uint8)
        return Image.fromarray(shades[np.asarray(picture)]).convert("RGB")
    if picture.has_transparency_data:
        layer, picture = picture.convert("RGBA"), Image.new("RGB", picture.size, "white")
        picture.paste(layer, mask=layer)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _picture(given: Any, name: str, white_level: int) -> Picture:
    if isinstance(given, Image.Image):
        with _naming(name):
            rgb, peak = _decoded(_checked(given, name), name, white_level)
            return Picture(given, white_level, pixels_digest(rgb), _thumbnail(rgb), peak)
    if not isinstance(given, os.PathLike):
        raise InputError(f"{name} is a {type(given).__name__}. Give a pathlib.Path, or a Pillow picture.")
    with _naming(path := Path(given).absolute()):
        status = path.stat()
        refuse_large(path, status.st_size)
        if not path.is_file():
            raise OSError("it is not a plain file")
        return _picture_of_version(path, white_level, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(2**18)  # A sweep reads its folder many times.
def _picture_of_version(path: Path, white_level: int, *version: int) -> Picture:
    with path.open("rb") as file:
        picture = _opened(file, path)
        picture.draft(None, (8 * THUMBNAIL,) * 2)  # A JPEG is still read to its end, but at a smaller scale.
        with _ONE_AT_A_TIME if picture.width * picture.height > 2**24 else contextlib.nullcontext():
            rgb, peak = _decoded(picture, path, white_level)
        return Picture(path, white_level, _digest(file, white_level), _thumbnail(rgb), peak)


def _decoded(picture: Image.Image, name: object, white_level: int) -> tuple[Image.Image, int | None]:
    """Returns the picture in RGB and, if it has 16 bits, its peak."""
    is_grey = picture.mode.startswith("I")
    # Of 16 bits in colour, Pillow keeps the upper 8. Only the layout that it is about to read shows that.
    is_cut = not is_grey and bool(re.search(r";16[BLN]|'ppm'.*65535", str(getattr(picture, "tile", ""))))
    if is_cut and white_level != WHOLE_RANGE:
        raise InputError(f"{name} has 16 bits in colour, so no white level applies. Save it with 8, or grey.")
    rgb = as_rgb(picture, white_level)
    if not (is_grey or is_cut):
        return rgb, None
    return rgb, int(np.quantile(np.asarray(picture), 0.999, method="lower")) * (256 if is_cut else 1)


def _thumbnail(rgb: Image.Image) -> np.ndarray:
    return np.asarray(rgb.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR, reducing_gap=8))


def _digest(file: Any, white_level: int) -> bytes:
    start = _DECODING if white_level == WHOLE_RANGE else f"{_DECODING}white at {white_level} "
    file.seek(0)
    return hashlib.file_digest(file, lambda: hashlib.sha256(start.encode())).digest()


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
    if picture.mode == "F" or (picture.mode == "I" and picture.format not in ("PPM", "PNG")):
        raise InputError(f"{name} has no fixed range of brightness. Save it as a PNG of 8 or 16 bits.")
    return picture


def _too_large(name: object) -> InputError:
    return InputError(f"{name} has over {MOST_PIXELS:,} pixels, the limit. Scale it down.")


@contextlib.contextmanager
def _naming(name: object) -> Iterator[None]:
    try:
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
