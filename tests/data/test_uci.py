import gzip

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data._catalogue import uci


@pytest.mark.parametrize(
    ("name", "counts", "numbers", "categories"),
    [
        ("mushroom", [4208, 3916], 0, 22),
        ("breast", [357, 212], 30, 0),
        ("avsb", [789, 766], 16, 0),
        ("ionosphere", [126, 225], 34, 0),
        ("skin", [50859, 194198], 3, 0),
    ],
)
def test_each_set_downloads_with_its_checksum_and_has_its_published_shape(
    tmp_path, mirror, real_data, name, counts, numbers, categories
):
    root, filename = real_data("uci"), uci.LAYOUTS[name].source.filename
    dataset = catalogue.load(f"uci/{name}", root)
    assert np.bincount(dataset.train.y).tolist() == counts
    assert (dataset.train.x.numbers.shape[1], dataset.train.x.categories.shape[1]) == (numbers, categories)

    [original] = (root / "uci").glob(f"{filename}*")
    unpack = gzip.decompress if original.suffix == ".gz" else bytes
    (mirror / "uci").mkdir()
    (mirror / "uci" / filename).write_bytes(unpack(original.read_bytes()))
    assert catalogue.load(f"uci/{name}", tmp_path / "data").fingerprint() == dataset.fingerprint()


def test_the_breast_set_is_scikit_learns(real_data):
    dataset, reference = catalogue.load("uci/breast", real_data("uci")), load_breast_cancer()
    np.testing.assert_array_equal(dataset.train.x.numbers, reference.data)
    np.testing.assert_array_equal(dataset.train.y, 1 - reference.target)


ROW = "0.5," * 34


@pytest.mark.parametrize(
    ("last_line", "problem"),
    [
        ("", "350 rows, not 351"),
        (ROW[:40], "line 351 has 10 fields"),
        (ROW + "x", "line 351 has the unknown label 'x'"),
        ("oops" + ROW[3:] + "g", "oops"),
        ("inf" + ROW[3:] + "g", "not finite"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(tmp_path, last_line, problem):
    (tmp_path / "uci").mkdir()
    (tmp_path / "uci" / "ionosphere.data").write_text(f"{ROW}g\n" * 350 + last_line)
    with pytest.raises(InputError, match=rf"ionosphere\.data is truncated or damaged: .*{problem}"):
        catalogue.load("uci/ionosphere", tmp_path)
