import numpy as np
import pytest

from pacbayes_jax._base.errors import RunError
from pacbayes_jax.gp import _tiles
from pacbayes_jax.gp._kernels.analytic import AnalyticKernel
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._kernels.gram import Workspace

X, X_TEST = np.split(np.random.default_rng(0).normal(size=(720, 3)), [700])


@pytest.fixture(autouse=True)
def tiles_that_strips_straddle(monkeypatch):
    monkeypatch.setattr(_tiles, "TILE", 110)


class Linear(AnalyticKernel):
    """Counts the rows that it computes, and can die after some."""

    def __init__(self, key="linear", dies_after=np.inf):
        super().__init__(lambda a, b: a @ b.T, {"name": key}, 128)
        self.rows, self.dies_after = 0, dies_after

    def _block(self, rows, columns, diagonal_at=None):
        if self.rows >= self.dies_after:
            raise KeyboardInterrupt
        self.rows += len(rows)
        return super()._block(rows, columns, diagonal_at)


def rows_computed(folder, x, x_test=X[:0], **options):
    kernel = Linear(**options)
    gram = kernel.gram(x, x_test, Workspace(folder))
    np.testing.assert_allclose(gram.train, x @ x.T, atol=1e-12)
    np.testing.assert_allclose(gram.cross, x @ x_test.T, atol=1e-12)
    np.testing.assert_allclose(gram.test_variance, (x_test**2).sum(axis=1))
    return kernel.rows


def test_nested_sizes_compute_each_row_once_in_either_order(tmp_path):
    counts = [rows_computed(tmp_path, X[:m], X_TEST) for m in (300, 300, 77, 700, 450)]
    assert counts == [2 * 300 + 20, 0, 0, 2 * 400, 0]


def test_other_examples_or_settings_are_never_served_from_the_cache(tmp_path):
    rows_computed(tmp_path, X, X_TEST)
    edited = X.copy()
    edited[600, 0] += 1e-9
    assert rows_computed(tmp_path, edited) == 700 - 512
    assert rows_computed(tmp_path, X[::-1]) == 700
    assert rows_computed(tmp_path, X, X_TEST + 1) == 700 + 20
    assert rows_computed(tmp_path, X, key="other") == 700
    assert rows_computed(tmp_path, X, X_TEST) == 0


def test_a_killed_computation_resumes(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        rows_computed(tmp_path, X, dies_after=512)
    assert rows_computed(tmp_path, X) == 700 - 512


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty"])
def test_a_damaged_strip_is_computed_again(tmp_path, damage):
    rows_computed(tmp_path, X)
    [path] = tmp_path.glob("*/256-*.npz")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes({"truncated": content[:-100], "flipped": content, "empty": b""}[damage])
    assert [rows_computed(tmp_path, X) for _ in range(2)] == [256, 0]


def test_a_users_function_is_known_by_its_values_too(tmp_path):
    for power in (1, 2):
        kernel = kernel_for(lambda a, b, power=power: (a @ b.T) ** power, KernelSettings(), X)
        gram = kernel.gram(X[:20], X[:0], Workspace(tmp_path))
        np.testing.assert_allclose(gram.train, (X[:20] @ X[:20].T) ** power, atol=1e-12)


def test_sampled_features_are_reused_for_fewer_examples_and_more_draws_but_not_another_seed(tmp_path):
    def gram_and_new_files(m, cache=tmp_path, **settings):
        before = set(tmp_path.glob("*/*.npz"))
        kernel = kernel_for("fc", KernelSettings(depth=1, width=64, **settings), X)
        return kernel.gram(X[:m], X[:0], Workspace(cache)).train, len(set(tmp_path.glob("*/*.npz")) - before)

    whole, written = gram_and_new_files(120, draws=3)
    part, rewritten = gram_and_new_files(70, draws=3)
    assert (written, rewritten) == (3, 0)
    np.testing.assert_allclose(part, np.asarray(whole)[:70, :70], rtol=1e-12)
    more, added = gram_and_new_files(120, draws=5)
    assert added == 2
    np.testing.assert_allclose(more, gram_and_new_files(120, cache=None, draws=5)[0], rtol=1e-6)
    assert gram_and_new_files(120, draws=3, seed=1)[1] == 3


def test_an_unwritable_cache_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RunError, match="Cannot write to the kernel cache"):
        rows_computed(tmp_path / "file", X)
