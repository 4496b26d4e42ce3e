import gzip
import hashlib
import io
import lzma
import tarfile
import time

import numpy as np
import pytest
from support import write_idx_set

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._catalogue import cifar10, idx
from pacbayes_jax.data._catalogue.download import Download


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_reads_idx_files_in_the_data_folder_first(tmp_path, name, packed):
    images, labels = write_idx_set(tmp_path / name, packed=packed)
    dataset = catalogue.load(name, tmp_path)
    np.testing.assert_array_equal(dataset.train.x[..., 0], images)
    np.testing.assert_array_equal(dataset.train.y, labels)
    assert len(dataset.test.y) == 10


def test_the_fingerprint_follows_the_examples_and_not_their_packing(tmp_path):
    write_idx_set(tmp_path / "a" / "mnist", packed=True)
    write_idx_set(tmp_path / "b" / "mnist", packed=False)
    original = catalogue.load("mnist", tmp_path / "a").fingerprint()
    assert catalogue.load("mnist", tmp_path / "b").fingerprint() == original
    path = tmp_path / "b" / "mnist" / "train-images-idx3-ubyte"
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert catalogue.load("mnist", tmp_path / "b").fingerprint() != original


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("kept", [0, 5, 1000, -1])
def test_a_truncated_file_is_named_and_left_alone(tmp_path, packed, kept):
    write_idx_set(tmp_path / "mnist", packed=packed)
    [path] = (tmp_path / "mnist").glob("train-images*")
    path.write_bytes(truncated := path.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{path.name} is truncated"):
        catalogue.load("mnist", tmp_path)
    assert path.read_bytes() == truncated


def test_the_data_folder_comes_from_the_config_then_the_environment_then_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert files.data_root("") == tmp_path / "pacbayes_jax"
    monkeypatch.setenv("PACBAYES_DATA_DIR", str(tmp_path / "environment"))
    assert files.data_root("") == tmp_path / "environment"
    assert files.data_root(str(tmp_path / "config")) == tmp_path / "config"


def cifar_batch(count):
    """Image i has the label i % 10, and is black but for one green pixel in row 1, column 2."""
    records = np.zeros((count, 3073), np.uint8)
    records[:, 0], records[:, 1 + 1024 + 32 + 2] = np.arange(count) % 10, 255
    return records.tobytes()


def test_says_when_cifar10_is_partial(tmp_path):
    (tmp_path / "cifar10").mkdir()
    (tmp_path / "cifar10" / "data_batch_2.bin.xz").write_bytes(lzma.compress(cifar_batch(12)))
    with pytest.raises(InputError, match=r"needs test_batch\.bin"):
        catalogue.load("cifar10", tmp_path)
    (tmp_path / "cifar10" / "test_batch.bin").write_bytes(cifar_batch(3)[:-1])
    with pytest.raises(InputError, match=r"test_batch\.bin is truncated"):
        catalogue.load("cifar10", tmp_path)
    (tmp_path / "cifar10" / "test_batch.bin").write_bytes(cifar_batch(3))
    dataset = catalogue.load("cifar10", tmp_path)
    assert np.argwhere(dataset.train.x[11]).tolist() == [[1, 2, 1]]
    assert dataset.train.y[-3:].tolist() == [9, 0, 1]
    assert "partial: 12 of 50,000" in dataset.notes[0]


def source_of(path):
    content = path.read_bytes()
    return Download(f"http://127.0.0.1/{path.name}", len(content), hashlib.sha256(content).hexdigest())


def test_downloads_and_reads_the_whole_cifar10_archive(tmp_path, mirror, monkeypatch):
    path, batch = mirror / "cifar10" / "cifar-10-binary.tar.gz", cifar_batch(10_000)
    path.parent.mkdir()
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = len(batch)
            archive.addfile(member, io.BytesIO(batch))
    monkeypatch.setattr(cifar10, "SOURCE", source_of(path))
    dataset = catalogue.load("cifar10", tmp_path / "data")
    assert (dataset.train.x.shape, dataset.notes) == ((50_000, 32, 32, 3), ())


@pytest.fixture
def served_mnist(mirror, monkeypatch):
    images, _ = write_idx_set(mirror / "mnist", packed=True)
    sources = [source_of(mirror / "mnist" / source.filename) for source in idx.MNIST_SOURCES]
    monkeypatch.setattr(idx, "MNIST_SOURCES", sources)
    return images


def test_downloads_once_and_keeps_the_original_files(tmp_path, mirror, served_mnist, capsys):
    np.testing.assert_array_equal(catalogue.load("mnist", tmp_path / "data").train.x[..., 0], served_mnist)
    for path in (tmp_path / "data" / "mnist").iterdir():
        assert path.read_bytes() == (mirror / "mnist" / path.name).read_bytes()
        (mirror / "mnist" / path.name).unlink()
    assert len(catalogue.load("mnist", tmp_path / "data").train.y) == 30
    assert capsys.readouterr().out == ""


def test_a_download_with_the_wrong_checksum_is_not_kept(tmp_path, mirror, served_mnist):
    (mirror / "mnist" / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"something else"))
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte\.gz has the wrong checksum"):
        catalogue.load("mnist", tmp_path / "data")
    assert list((tmp_path / "data" / "mnist").iterdir()) == []


def test_offline_says_promptly_which_files_go_where(tmp_path):
    started = time.monotonic()
    with pytest.raises(InputError) as error:
        catalogue.load("mnist", tmp_path / "data")
    assert time.monotonic() - started < 10
    assert f"Put these in {tmp_path / 'data' / 'mnist'}" in str(error.value)
    assert "t10k-labels-idx1-ubyte.gz" in str(error.value)
    assert not (tmp_path / "data").exists()


def test_real_mnist_passes_its_checksums_and_has_its_known_labels(tmp_path, mirror, real_data):
    (mirror / "mnist").symlink_to(real_data("mnist") / "mnist")
    dataset = catalogue.load("mnist", tmp_path / "data")
    assert (dataset.train.x.shape, len(dataset.test.y)) == ((60_000, 28, 28, 1), 10_000)
    assert dataset.train.y[:5].tolist() == [5, 0, 4, 1, 9]
    assert dataset.train.x.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert dataset.binarised().train.y[:5].tolist() == [1, 0, 0, 0, 1]


def test_real_cifar10_has_its_known_labels(real_data):
    dataset = catalogue.load("cifar10", real_data("cifar10"))
    assert dataset.train.y[:5].tolist() == [6, 9, 9, 4, 1]
    assert dataset.train.x[0, 0, 0].tolist() == [59, 62, 63]
    assert np.bincount(dataset.test.y).tolist() == [1000] * 10


@pytest.mark.skipif(not idx.DEBIAN_FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_falls_back_to_debians_fashion_mnist(tmp_path):
    dataset = catalogue.load("fashion_mnist", tmp_path)
    assert dataset.train.y[:5].tolist() == [9, 0, 0, 3, 0]
    assert np.bincount(dataset.train.y).tolist() == [6000] * 10


@pytest.mark.parametrize(("name", "folder"), [("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST")])
def test_torchvisions_layout_is_found(tmp_path, name, folder):
    images, _ = write_idx_set(tmp_path / folder / "raw", packed=False)
    np.testing.assert_array_equal(catalogue.load(name, tmp_path).train.x[..., 0], images)
