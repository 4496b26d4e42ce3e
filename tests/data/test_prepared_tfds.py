import io
import struct

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _catalogue as catalogue

IMAGES = np.random.default_rng(0).integers(0, 256, (9, 6, 7, 3), dtype=np.uint8)
IMAGE = tfds.features.Image(shape=(None, None, 3), encoding_format="png")
LABEL = tfds.features.ClassLabel(num_classes=4)


def prepare(folder, features, splits, file_format="array_record", supervised_keys=None):
    """Writes a folder as `tfds build` would."""
    features = tfds.features.FeaturesDict(features)
    folder.mkdir(parents=True)
    for split, examples in splits.items():
        path = folder / f"toy-{split}.{file_format}-00000-of-00001"
        records = [features.serialize_example(example) for example in examples]
        if file_format == "tfrecord":
            path.write_bytes(
                b"".join(struct.pack("<QI", len(record), 0) + record + bytes(4) for record in records)
            )
        else:
            writer = ArrayRecordWriter(str(path), "group_size:1")
            for record in records:
                writer.write(record)
            writer.close()
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=features,
        split_infos=[tfds.core.SplitInfo(split, [len(examples)], 0) for split, examples in splits.items()],
        version=folder.name,
        supervised_keys=supervised_keys,
        check_data=False,
    )


def png(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "png")
    return file.getvalue()


def pictures(images, label=None):
    return [
        {"image": png(image), "label": i % 3 if label is None else label} for i, image in enumerate(images)
    ]


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_reads_the_newest_version_and_skips_an_unlabelled_test_split(tmp_path, file_format):
    features = {"image": IMAGE, "label": LABEL}
    splits = {
        "train": pictures(IMAGES[:5]),
        "test": pictures(IMAGES[5:6], -1),
        "validation": pictures(IMAGES[6:]),
    }
    prepare(tmp_path / "toy" / "1.9.0", features, {"train": pictures(IMAGES[:2])}, file_format)
    prepare(tmp_path / "toy" / "1.10.0", features, splits, file_format)
    dataset = catalogue.load("tfds/toy", tmp_path)
    np.testing.assert_array_equal(dataset.train.x, IMAGES[:5])
    np.testing.assert_array_equal(dataset.test.x, IMAGES[6:])
    assert (dataset.train.y.tolist(), dataset.classes) == ([0, 1, 2, 0, 1], 4)
    assert catalogue.load("tfds/toy:1.9.0", tmp_path).test is None


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_a_truncated_shard_is_refused(tmp_path, file_format):
    prepare(
        tmp_path / "toy" / "1.0.0", {"image": IMAGE, "label": LABEL}, {"train": pictures(IMAGES)}, file_format
    )
    [shard] = tmp_path.rglob("toy-train*")
    shard.write_bytes(shard.read_bytes()[:500])
    with pytest.raises(InputError, match="truncated or damaged"):
        catalogue.load("tfds/toy", tmp_path)


def test_mixed_features_become_a_table(tmp_path):
    inputs = {
        "size": tfds.features.Tensor(shape=(2,), dtype=np.float32),
        "kind": tfds.features.ClassLabel(num_classes=9),
    }
    rows = [{"x": {"size": [i, 0.5], "kind": 7}, "y": i} for i in range(3)]
    prepare(
        tmp_path / "toy" / "1.0.0", {"x": inputs, "y": LABEL}, {"train": rows}, supervised_keys=("x", "y")
    )
    table = catalogue.load("tfds/toy", tmp_path).train.x
    assert table.numbers.tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert table.categories.tolist() == [["7"]] * 3


@pytest.mark.parametrize(
    ("features", "examples", "message"),
    [
        ({"image": IMAGE, "label": LABEL}, pictures([IMAGES[0], IMAGES[1, :3]]), "differ in size"),
        ({"image": IMAGE, "label": LABEL}, pictures(IMAGES, -1), "without a label"),
        ({"image": IMAGE, "label": np.int64}, pictures(IMAGES), "no classification set"),
    ],
)
def test_a_set_that_cannot_be_used_says_why(tmp_path, features, examples, message):
    prepare(tmp_path / "toy" / "1.0.0", features, {"train": examples})
    with pytest.raises(InputError, match=message):
        catalogue.load("tfds/toy", tmp_path)


def test_a_set_with_several_configs_needs_one_named(tmp_path):
    for config, count in (("small", 2), ("large", 4)):
        prepare(
            tmp_path / "toy" / config / "1.0.0",
            {"image": IMAGE, "label": LABEL},
            {"train": pictures(IMAGES[:count])},
        )
    with pytest.raises(InputError, match="several configs: large, small"):
        catalogue.load("tfds/toy", tmp_path)
    assert len(catalogue.load("tfds/toy/large", tmp_path).train.y) == 4


def test_a_missing_set_says_how_to_prepare_it(tmp_path):
    with pytest.raises(
        InputError, match=r"pip install .* tensorflow apache-beam mlcroissant .*\n.*tfds build toy"
    ):
        catalogue.load("tfds/toy", tmp_path)
