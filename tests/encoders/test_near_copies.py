"""Pictures that come from one source are found, and ordinary pictures are left alone."""

import io
import re

import numpy as np
import pytest
from encoder_support import arguments, trained, write_table
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits
from support import pacbayes

import pacbayes_jax
from pacbayes_jax.data._dependence.near_copies import picture_signs
from pacbayes_jax.data._pictures.folder import read_folder
from pacbayes_jax.data._reading import Reading


def scene(random):
    return np.asarray(Image.fromarray(random.integers(30, 225, (6, 6, 3), np.uint8)).resize((48, 48)))


def noisy(random, pixels, spread=8):
    return np.uint8(
        np.clip(pixels * random.uniform(0.8, 1.2) + random.normal(0, spread, pixels.shape), 0, 255)
    )


def compressed(random, pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=int(random.integers(30, 80)))
    return np.asarray(Image.open(file))


def cropped(random, pixels):
    left, top = random.uniform(0, 5, 2)
    return np.asarray(Image.fromarray(pixels).resize((48, 48), box=(left, top, left + 43, top + 43)))


CHANGES = {
    "noisy": noisy,
    "compressed": compressed,
    "cropped": cropped,
    "resized": lambda _, pixels: np.asarray(Image.fromarray(pixels).resize((20, 20)).resize((48, 48))),
    "flipped": lambda _, pixels: pixels[:, ::-1],
    "turned": lambda random, pixels: np.rot90(pixels, random.integers(1, 4)),
    "shifted": lambda random, pixels: np.roll(pixels, random.integers(1, 4, 2), (0, 1)),
}


def signs(x, y=None, groups=None):
    return list(picture_signs(x, np.arange(len(x)) % 2 if y is None else y, groups))


def with_copies(change, sources=100, copied=100):
    random = np.random.default_rng(0)
    originals = [scene(random) for _ in range(sources)]
    return np.array(originals + [change(random, each) for each in originals[:copied]])


@pytest.mark.parametrize("change", CHANGES)
def test_augmented_arrays_are_found_and_a_true_pair_is_named(change):
    x = with_copies(CHANGES[change])
    (sign,) = signs(x)
    first, second = map(int, re.findall(r"example (\d+)", sign))
    assert second == first + 100
    assert signs(np.moveaxis(x, 3, 1) / 255)
    assert not signs(x, groups=np.arange(200) % 100)
    assert signs(x, groups=np.arange(200) // 4)


def test_copies_matter_above_half_the_root_of_a_class():
    assert not signs(with_copies(CHANGES["flipped"], 780, 16))
    assert signs(with_copies(CHANGES["flipped"], 770, 30))


def test_exact_copies_are_left_to_their_own_check():
    assert not signs(with_copies(lambda _, pixels: pixels))


def shapes(random, count):
    for index in range(count):
        picture, side = Image.new("L", (56, 56)), int(random.integers(22, 34))
        x, y = random.integers(3, 53 - side, 2).tolist()
        getattr(ImageDraw.Draw(picture), ("ellipse", "rectangle")[index % 2])((x, y, x + side, y + side), 180)
        yield np.uint8(np.asarray(picture) + random.integers(20, 50, (56, 56)))


@pytest.mark.parametrize("count", [60, 200, 1000])
def test_ordinary_arrays_show_no_sign(count):
    random, digits = np.random.default_rng(count), load_digits()
    phases = random.uniform(0, 7, (count, 1, 1)) + np.linspace(0, 6, 64)[:, None]
    assert not signs(digits.images[:count], digits.target[:count])
    assert not signs(digits.images[:count], digits.target[:count] % 2)
    assert not signs(np.array(list(shapes(random, count))))
    assert not signs(np.array([scene(random) for _ in range(count)]))
    assert not signs(random.normal(size=(count, 9, 9)))
    assert not signs(np.zeros((count, 9, 9)))
    assert not signs(np.eye(12)[random.integers(0, 4, (count, 10))])
    assert not signs(np.sin(phases * np.arange(1, 10)))


def folder_of(folder, names, change=None):
    """Writes a picture under each name for each of 40 sources. Without `change`, they are unrelated."""
    random = np.random.default_rng(0)
    for index in range(40):
        source = scene(random)
        for name in names:
            path = folder / "ab"[index % 2] / name.format(i=index, hash=random.bytes(16).hex())
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(change(random, source) if change else scene(random)).save(path)
    return folder


def signs_in(folder, group=""):
    dataset = read_folder(folder, Reading(group=group), False)
    return signs(*dataset.train, dataset.groups)


def same_subject(random, pixels):
    return np.uint8(0.5 * pixels + 0.5 * scene(random))


@pytest.mark.parametrize(
    ("names", "change"),
    [
        (["shot{i}_jpg.rf.{hash}.jpg"] * 3, None),
        (["img{i}.png", "img{i}_mask.png"], None),
        (["scan ({i}).png", "scan ({i})_mask.png", "scan ({i})_mask_1.png"], None),
        (["s1_v{i}.jpg", "s1_v{i}_Maske.png"], None),
        (["{i}.jpg", "masks/{i}.png"], None),
        (["images/{i}.jpg", "masks/{i}.png"], None),
        (["image_{i}.png", "mask_{i}.png"], None),
        (["{i}.png", "{i}_flipped.png", "{i}_rot15.png"], None),
        (["Patient {i}/1.png", "Patient {i}/2.png"], None),
        (["{i}_0.png", "{i}_1.png", "{i}_2.png"], noisy),
        (["visit{i}/{hash}.png"] * 3, same_subject),
        (["cow{i}-{hash}.png"] * 3, same_subject),
    ],
)
def test_files_of_one_source_are_named_with_a_pattern_that_groups_them(tmp_path, names, change):
    (sign,) = signs_in(folder_of(tmp_path, names, change))
    assert all(
        (tmp_path / name).is_file() for name in re.search(r"such as (.+) and (.+?g)\. As", sign).groups()
    )
    pattern = re.search(r"pattern '(.*)' makes 40 groups", sign)[1]
    assert not signs_in(tmp_path, pattern)


def test_copies_whose_names_tell_nothing_get_no_pattern(tmp_path):
    (sign,) = signs_in(folder_of(tmp_path, ["{hash}.jpg"] * 3, noisy))
    assert "near copies" in sign
    assert "pattern" not in sign


@pytest.mark.parametrize(
    "names",
    [
        ["cat_{i:03}.jpg", "cat_1{i:02}.jpg"],
        ["IMG_{i:04}.JPG", "IMG_{i:04} (1).JPG"],
        ["cat.{i}.jpg", "cat.1{i:02}.jpg"],
        ["{i}.jpg", "{i}.png"],
        ["with_mask_{i}.jpg", "with_mask_1{i:02}.jpg"],
        ["0_img_{i}.png", "0_img_1{i:02}.png"],
        ["set{i}a/1.png", "set{i}b/1.png"],
        ["day{i}/1.png", "day{i}/2.png"],
        ["a{i}_jpg.rf.{hash}.jpg", "b{i}_jpg.rf.{hash}.jpg"],
        ["patient{i}.png", "patient1{i:02}.png"],
    ],
)
def test_ordinary_names_show_no_sign(tmp_path, names):
    assert not signs_in(folder_of(tmp_path, names))


@pytest.mark.slow
def test_augmented_copies_stop_the_command_until_they_are_grouped(tmp_path, capsys):
    folder = folder_of(tmp_path / "pictures", ["shot{i}_jpg.rf.{hash}.jpg"] * 5, noisy)
    assert pacbayes(*arguments("images", tmp_path / "run", folder)) == 2
    pattern = re.search(r"such as a/shot\d+_jpg.*pattern '(.*)' makes 40", capsys.readouterr().err)[1]
    assert not (tmp_path / "run").exists()
    groups = trained("images", tmp_path / "run", folder, {"data.group": pattern})["data"]["groups"]
    assert groups.pop("column") == pattern
    assert sum(groups.values()) == 40


def test_augmented_arrays_stop_fit():
    with pytest.raises(ValueError, match="near copies"):
        pacbayes_jax.fit("mlp", with_copies(noisy), np.arange(200) % 2, progress=False)


def test_a_repeated_patient_in_metadata_stops_the_command(tmp_path, capsys):
    folder = folder_of(tmp_path / "pictures", ["{hash}.png"] * 2)
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))
    write_table(folder / "metadata.csv", file_name=names, patient_id=[index // 2 for index in range(80)])
    assert pacbayes(*arguments("images", tmp_path / "run", folder)) == 2
    assert "'patient_id' looks like a repeated identifier" in capsys.readouterr().err
