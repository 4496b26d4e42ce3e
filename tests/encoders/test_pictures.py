"""Folders of pictures as people really have them."""

import os
import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from encoder_support import CLASSES, arguments, write_pictures
from PIL import Image
from support import pacbayes

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._pictures.decoding import pictures_of
from pacbayes_jax.data._pictures.folder import read_folder

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)


def decoded(path):
    return np.asarray(pictures_of([path]).raw().load(0))


def read(folder, declared=()):
    return read_folder(folder, declared, shows_progress=False)


@pytest.fixture
def folder(tmp_path):
    return write_pictures(tmp_path / "pictures", 60)


@pytest.mark.parametrize("suffix", ["png", "BMP", "tiff", "ppm"])
def test_a_lossless_format_gives_its_pixels_whatever_its_extension_says(tmp_path, suffix):
    Image.fromarray(PIXELS).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(decoded((tmp_path / f"a.{suffix}").rename(tmp_path / "a.jpg")), PIXELS)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (PIXELS[..., 0], GREY),
        (PIXELS[..., 0].astype(np.uint16) * 257, GREY),
        (PIXELS[..., 0] > 99, (GREY > 99) * 255),
        (np.dstack([PIXELS, np.full((6, 9), 255, np.uint8)]), PIXELS),
        (np.dstack([PIXELS, np.zeros((6, 9), np.uint8)]), np.full_like(PIXELS, 255)),
        (np.dstack([PIXELS[..., 0], np.full((6, 9), 51, np.uint8)]), np.rint(GREY / 5 + 204)),
    ],
)
def test_grey_deep_and_transparent_pictures_look_as_in_a_viewer(tmp_path, stored, expected):
    Image.fromarray(stored).save(tmp_path / "a.png")
    assert np.array_equal(decoded(tmp_path / "a.png"), expected)


def test_a_palette_s_transparent_colour_is_white_and_ink_is_colour(tmp_path):
    palette = Image.fromarray(np.uint8([[0, 1]]), "P")
    palette.putpalette([0, 0, 0, 200, 0, 0])
    palette.save(tmp_path / "a.gif", transparency=0)
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg")
    assert decoded(tmp_path / "a.gif").tolist() == [[[255, 255, 255], [200, 0, 0]]]
    np.testing.assert_allclose(decoded(tmp_path / "a.jpg")[0, 0], [0, 255, 255], atol=2)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_a_camera_s_rotation_is_undone(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(PIXELS, turns)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(decoded(tmp_path / "a.png"), PIXELS)


def test_a_copy_from_another_system_is_the_same_data(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / CLASSES[1]).rename(copy / unicodedata.normalize("NFD", CLASSES[1]))
    for stray in (".DS_Store", "vert/._0002.webp", "vert/Thumbs.db", "bleu/desktop.ini", "__MACOSX/x.png"):
        (copy / stray).parent.mkdir(exist_ok=True)
        (copy / stray).write_text("no picture")
    dataset = read(copy)
    assert (dataset.class_names, dataset.notes) == (CLASSES, ())
    assert dataset.train.y.tolist() == [0] * 20 + [1] * 20 + [2] * 20
    assert dataset.fingerprint() == read(folder).fingerprint()
    Image.fromarray(PIXELS).save(copy / "bleu" / "0000.png")
    assert read(copy).fingerprint() != dataset.fingerprint()


def test_what_is_left_out_or_doubtful_is_named(folder):
    (folder / "README.md").write_text("words")
    (folder / "vert" / "labels.txt").write_text("words")
    (folder / "jaune").mkdir()
    (folder / "vert" / "patient 7").mkdir()
    (folder / "vert" / "0002.webp").rename(folder / "vert" / "patient 7" / "no extension")
    dataset = read(folder)
    assert len(dataset.train.y) == 60
    assert all(name in " ".join(dataset.notes) for name in ("README.md", "labels.txt", "jaune", "patient 7"))


def test_any_folder_name_is_a_class(folder):
    for old, new in zip(CLASSES, ("None", "NA", os.fsdecode(b"caf\xe9")), strict=True):
        (folder / old).rename(folder / new)
    assert read(folder).class_names == ("NA", "None", "caf\\xe9")


def test_numbered_classes_are_sorted_by_value_and_declared_ones_keep_their_order(folder):
    for old, new in zip(CLASSES, ("10", "02", "9"), strict=True):
        (folder / old).rename(folder / new)
    assert read(folder).class_names == ("02", "9", "10")
    assert read(folder, ("9", "x", "10", "02")).train.y.tolist() == [3] * 20 + [2] * 20 + [0] * 20
    with pytest.raises(InputError, match=r"'02'.*not among the declared"):
        read(folder, ("9", "10"))


def header_only(width, height):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    size = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", size) + chunk(b"IDAT", b"")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b"<html>Not found</html>", "damaged"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "format is unknown"),
        (header_only(10, 10), "truncated"),
        (header_only(9000, 9000), "80,000,000 pixels"),
        (header_only(50_000, 50_000), "80,000,000 pixels"),
        (header_only(2, 5000), "at most 100 times"),
    ],
    ids=range(7),
)
def test_a_bad_picture_is_named_and_no_folder_is_made(folder, tmp_path, capsys, content, cause):
    (folder / "vert" / "bad.png").write_bytes(content)
    assert pacbayes(*arguments("images", tmp_path / "run", folder)) == 2
    message = capsys.readouterr().err
    assert "vert/bad.png" in message
    assert cause in message
    assert not (tmp_path / "run").exists()


def test_bad_pictures_are_named_together(folder):
    (folder / "vert" / "a.heic").write_bytes(b"0")
    (folder / "bleu" / "gone.png").symlink_to(folder / "nowhere")
    with pytest.raises(InputError, match=r"(?s)gone\.png.*a\.heic"):
        read(folder)


def test_a_picture_that_changes_after_it_was_hashed_is_refused(folder):
    raw = read(folder).train.x.raw()
    Image.fromarray(PIXELS).save(folder / "bleu" / "0000.png")
    with pytest.raises(InputError, match=r"0000\.png has changed"):
        raw.load(0)


def test_a_wrong_layout_is_explained(folder, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(folder, tmp_path / "splits" / split)
    with pytest.raises(InputError, match="seems to hold the splits"):
        read(tmp_path / "splits")
    with pytest.raises(InputError, match="is in no subfolder"):
        read(folder / "vert")
    with pytest.raises(InputError, match="too few pictures: 9"):
        read(write_pictures(tmp_path / "few", 9))
    (folder / "vert" / "loop").symlink_to(folder)
    with pytest.raises(InputError, match="links back"):
        read(folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder.name": ""}, "--config=images"),
        ({"data.path": ""}, "folder of pictures"),
        ({"data.path": "nowhere"}, "is no folder"),
        ({"data.group": "patient"}, "subfolders give the classes"),
    ],
)
def test_settings_that_do_not_fit_a_folder(folder, tmp_path, capsys, settings, message):
    assert pacbayes(*arguments("images", tmp_path / "run", folder, settings)) == 2
    assert message in capsys.readouterr().err
