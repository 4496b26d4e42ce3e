"""Folders of pictures as people really have them."""

import os
import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from encoder_support import CLASSES, arguments, trained, write_pictures, write_table
from guarantee_support import fit
from PIL import Image
from support import pacbayes

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.configs import images
from pacbayes_jax.data._pictures.decoding import pictures_of, raw_pictures
from pacbayes_jax.data._pictures.folder import read_folder
from pacbayes_jax.data._reading import Reading

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)


def decoded(path):
    return np.asarray(raw_pictures(pictures_of([path])).load(0))


def read(folder, declared=(), white_level=0, **reading):
    return read_folder(folder, Reading(classes=tuple(declared), **reading), False, white_level)


def written(folder, names, pixels=lambda random: random.integers(0, 256, (8, 8, 3), np.uint8)):
    random = np.random.default_rng(0)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(random)).save(folder / name)
    return folder


def nested(tops, inner, count=60):
    return [f"{top}/{inner[index % len(inner)]}/{index}.png" for top in tops for index in range(count)]


def pixels_of(dataset):
    return np.array(list(map(raw_pictures(dataset.train.x).load, range(len(dataset.train.y)))))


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
    raw = raw_pictures(read(folder).train.x)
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
        ({"data.ignore": "patient"}, "subfolders give the classes"),
        ({"data.label": "kind"}, "a column of metadata.csv"),
        ({"data.group": "patient"}, "finds nothing in bleu/0000.png"),
        ({"data.group": "(patient"}, "not a regular expression"),
        ({"data.group": "^."}, "too few groups: 3"),
    ],
)
def test_settings_that_do_not_fit_a_folder(folder, tmp_path, capsys, settings, message):
    assert pacbayes(*arguments("images", tmp_path / "run", folder, settings)) == 2
    assert message in capsys.readouterr().err


def test_every_cut_file_is_named_before_any_is_encoded(tmp_path, capsys):
    names = [f"{kind}/{index}.jpg" for kind in "ab" for index in range(30)]
    folder = written(tmp_path / "cut", names, lambda random: random.integers(0, 256, (300, 300, 3), np.uint8))
    for name in names[::4]:
        (folder / name).write_bytes((folder / name).read_bytes()[:-40])
    assert pacbayes(*arguments("images", tmp_path / "run", folder)) == 2
    message = capsys.readouterr().err
    assert [name for name in names if f"{folder / name} " in message] == names[::4]


def test_the_fingerprint_of_a_stored_run_is_kept(tmp_path):
    for index in range(60):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        (tmp_path / "ab"[index % 2] / f"{index}.pgm").write_bytes(b"P5 2 1 255 " + bytes([index, 7]))
    write_table(tmp_path / "metadata.csv", something=["else"], entirely=["here"])
    assert read(tmp_path).fingerprint() == read(tmp_path, white_level=65535).fingerprint()
    assert read(tmp_path).fingerprint().startswith("sha256:0cbc9172929052920f5687be")


@pytest.mark.parametrize(
    "names",
    [
        nested(["training_set", "test_set"], ["disc", "square"]),
        nested(["fold1", "fold2", "fold3"], list("0123456789")),
        nested(["entraînement", "essai"], ["chat", "chien"]),
        nested(["学習"], ["Cat", "Dog", "Fox"]) + nested(["評価"], ["cat", "dog"], 10),
        nested(["a/a", "b/b"], ["sea", "street"]) + nested(["c"], ["c"]),
        nested(["part1", "part2"], [f"{kind}/{kind}{index}" for kind in ("sick", "well") for index in "abc"]),
        nested(["train"], ["cat", "dog"]) + nested(["test1"], ["unknown"]),
    ],
    ids=range(7),
)
def test_splits_under_any_name_are_no_classes_unless_declared(tmp_path, names):
    with pytest.raises(InputError, match="seems to hold the splits"):
        read(written(tmp_path, names))
    tops = tuple(dict.fromkeys(name.split("/")[0] for name in names))
    assert read(tmp_path, tops).class_names == tops


@pytest.mark.parametrize(
    "names",
    [
        nested(["cat"], ["siamese", "tabby", "other"]) + nested(["dog"], ["pug", "collie", "other"]),
        nested(["cat", "dog"], ["train", "test"]),
        nested(["cat", "dog"], ["images"]),
        nested(["sick", "well"], [f"p{index}" for index in range(20)]),
        nested(["sick", "well"], [f"patient_{index}" for index in range(3)]),
        nested(["bus", "car", "plane", "test tube", "train"], ["all"], 12),
    ],
    ids=range(6),
)
def test_classes_with_deeper_folders_are_no_splits(tmp_path, names):
    assert set(read(written(tmp_path, names)).class_names) == {name.split("/")[0] for name in names}


def deep_folder(folder, kind, largest=255, suffix="tif"):
    names = [f"{label}/{index}.{suffix}" for label in "ab" for index in range(30)]
    return written(folder, names, lambda random: random.integers(0, largest + 1, (40, 40)).astype(kind))


@pytest.mark.parametrize("suffix", ["tif", "png", "pgm"])
def test_dim_16_bits_stop_the_run_until_their_white_level_is_given(tmp_path, suffix):
    dim, control = deep_folder(tmp_path / "dim", "u2", 255, suffix), deep_folder(tmp_path / "control", "u1")
    with pytest.raises(InputError, match=r"little of their range.*data\.white_level"):
        read(dim)
    assert np.array_equal(pixels_of(read(dim, white_level=255)), pixels_of(read(control)))
    assert not pixels_of(read(dim, white_level=65535)).any()


def test_another_white_level_meets_no_cached_features(tmp_path):
    path = deep_folder(tmp_path, "u2", 4095) / "a" / "0.tif"
    for given in (path, Image.open(path).copy()):
        digests = {pictures_of([given], white_level=level).digests.tobytes() for level in (255, 4095, 65535)}
        assert len(digests) == 3
    twelve_bits = np.asarray(raw_pictures(pictures_of([path], white_level=4095)).load(0))
    assert np.array_equal(twelve_bits[..., 0], np.asarray(Image.open(path)) >> 4)


def test_a_hot_pixel_does_not_hide_dimness_and_a_dark_picture_is_not_dimness(tmp_path):
    dark = np.full((40, 40), 200, np.uint16)
    dark[0, 0] = 65535
    with pytest.raises(InputError, match="little of their range"):
        pictures_of([Image.fromarray(dark)])
    Image.fromarray(dark).save(deep_folder(tmp_path, "u2", 65535) / "a" / "dark.png")
    assert len(read(tmp_path).train.y) == 61


def test_dim_16_bits_in_colour_do_not_turn_black_in_silence(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 2 2 65535 " + np.full(12, 200, ">u2").tobytes())
    with pytest.raises(InputError, match="little of their range"):
        pictures_of([tmp_path / "a.ppm"])
    with pytest.raises(InputError, match="16 bits in colour"):
        pictures_of([tmp_path / "a.ppm"], white_level=255)


@pytest.mark.slow
def test_a_run_on_dim_16_bits_has_its_control_s_result(tmp_path):
    dim, control = deep_folder(tmp_path / "dim", "u2"), deep_folder(tmp_path / "control", "u1")
    ours = trained("images", tmp_path / "ours", dim, {"data.white_level": 255})
    assert ours["certificate"] == trained("images", tmp_path / "theirs", control)["certificate"]


@pytest.mark.slow
def test_the_default_rate_does_not_diverge_on_a_few_dozen_pictures():
    config, x = images.get_config(), np.random.default_rng(0).normal(size=(60, 8))
    rates = {"prior_scale": config.prior.scale, "learning_rate": config.train.learning_rate}
    fitted = fit("mlp", x, x[:, 0] > 0, hidden=(16,), prior_fraction=0.7, steps=config.train.steps, **rates)
    assert fitted.certificate.n == 18 and fitted.certificate.kl < 1


def brightness(pictures):
    return np.array([[np.mean(each) / 255, np.asarray(each)[0, 0, 0] / 255] for each in pictures])


@pytest.mark.slow
def test_fit_and_predict_keep_the_white_level(tmp_path):
    dim, control = (sorted(deep_folder(tmp_path / kind, kind).glob("*/*")) for kind in ("u2", "u1"))
    labels, options = [path.parent.name for path in dim], {"encoder": brightness, "hidden": (4,)}
    ours, theirs = fit("mlp", dim, labels, white_level=255, **options), fit("mlp", control, labels, **options)
    np.testing.assert_allclose(ours.network.predict_proba(dim[:1]), theirs.network.predict_proba(control[:1]))


FILES = [f"{index:02}.png" for index in range(60)]
LABELS = ["disc", "square", "square"] * 20
PATIENTS = [f"P{index // 2}" for index in range(60)]


@pytest.mark.parametrize("places", [[""], ["images/"], ["train/", "test/"]])
def test_labels_come_from_metadata_in_any_order(tmp_path, places):
    names = [places[index * len(places) // 60] + name for index, name in enumerate(FILES)]
    spelt = [f"./{name}".replace("/", "\\") for name in names]
    write_table(written(tmp_path, names) / "metadata.csv", label=LABELS[::-1], file_name=spelt[::-1])
    dataset = read(tmp_path)
    assert (dataset.class_names, dataset.notes) == (("disc", "square"), ())
    assert dataset.train.y.tolist() == [0, 1, 1] * 20


@pytest.mark.slow
def test_metadata_names_labels_and_groups(tmp_path):
    folder = written(tmp_path / "flat", FILES)
    write_table(folder / "metadata.csv", file_name=FILES, shape=LABELS, patient=PATIENTS)
    with pytest.raises(InputError, match=r"data\.label.*'shape', 'patient'"):
        read(folder)
    assert read(folder, group="patient").groups.tolist() == [index // 2 for index in range(60)]
    result = trained("images", tmp_path / "run", folder, {"data.label": "shape", "data.group": "patient"})
    assert result["inputs"]["classes"] == ["disc", "square"]
    encoder = "--config.encoder.name=encoder_support:colours"
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}", encoder) == 0


@pytest.mark.parametrize(
    ("files", "labels", "message"),
    [
        (FILES[1:], LABELS[1:], "has no row for: '00.png'"),
        ([*FILES, "gone.png"], [*LABELS, "disc"], "no pictures in its folder: 'gone.png'"),
        ([*FILES, "07.png"], [*LABELS, "disc"], "several rows for: '07.png'"),
        (FILES, ["", *LABELS[1:]], "Line 2 of .* the label is missing"),
    ],
    ids=range(4),
)
def test_metadata_must_label_each_picture_once(tmp_path, files, labels, message):
    write_table(written(tmp_path, FILES) / "metadata.csv", file_name=files, label=labels)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_subfolders_that_mix_the_labels_of_metadata_are_questioned(tmp_path):
    names = [f"batch{index // 30}/{name}" for index, name in enumerate(FILES)]
    write_table(written(tmp_path, names) / "metadata.csv", file_name=names, label=LABELS)
    with pytest.raises(InputError, match="give different classes"):
        read(tmp_path)
    assert read(tmp_path, label="label").class_names == ("disc", "square")
    assert read(tmp_path, ("batch0", "batch1")).class_names == ("batch0", "batch1")


@pytest.mark.parametrize("pattern", [r"p\d+", r"(\d+)_(\d)", "^(.*)_"])
def test_a_pattern_finds_the_groups_in_the_paths(tmp_path, pattern):
    written(tmp_path, [f"{'ab'[index // 30]}/p{index // 3:02}_{index % 3}.png" for index in range(60)])
    assert read(tmp_path, group=pattern).groups.tolist() == [index // 3 for index in range(60)]
