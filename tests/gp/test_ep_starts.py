"""Where EP starts: from a smaller problem's sites, or from its own after a kill."""

import numpy as np
import pytest
from gp_support import digits, fc_kernel

from pacbayes_jax.gp import _tiles
from pacbayes_jax.gp._marginal import ep, orthant
from pacbayes_jax.gp._marginal.gaussian import Sites

M = 330
IMAGES, Y = digits(M)
KERNEL, LABELS = fc_kernel(IMAGES), orthant.signs(Y)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(_tiles, "TILE", 40)


def solved(file=None, kernel=KERNEL, labels=LABELS, likelihood="step", jitter=1e-8, killed_in_sweep=None):
    """Returns the approximation, and the size of each sweep that it took."""
    sizes, with_sites = [], ep.with_sites

    def counting(problem, *others):
        sizes.append(len(problem.scale))
        if sizes.count(M) == killed_in_sweep:
            raise KeyboardInterrupt
        return with_sites(problem, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ep, "with_sites", counting)
        problem = orthant.orthant_of(kernel, labels, likelihood, jitter)
        return ep.expectation_propagation(problem, False, file), sizes


def solved_from_cold(**options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ep, "_start", ep._cold_start)
        return solved(**options)[0]


def assert_same(ours, theirs):
    assert ours[1:] == theirs[1:]
    assert np.array_equal(ours.gaussian.sites, theirs.gaussian.sites)


def test_a_start_from_the_first_half_reaches_the_same_value_with_less_work():
    (warm, sizes), cold = solved(), solved_from_cold()
    assert sorted(set(sizes)) == [80, 160, M]
    assert warm.converged and warm.log_marginal == pytest.approx(cold.log_marginal, abs=2e-3)
    assert sum((size / M) ** 3 for size in sizes) < 4.5 < cold.iterations - 1


def test_settling_the_means_between_sweeps_reaches_the_same_value_in_fewer(monkeypatch):
    settled = solved_from_cold()
    monkeypatch.setattr(ep, "settled_means", lambda gaussian, centre: gaussian.cavities()[0])
    plain = solved_from_cold()
    assert settled.log_marginal == pytest.approx(plain.log_marginal, abs=2e-3)
    assert settled.iterations < 0.7 * plain.iterations


def test_a_first_half_of_one_class_changes_nothing():
    order = np.argsort(LABELS)
    ordered, _ = solved(kernel=KERNEL[np.ix_(order, order)], labels=LABELS[order])
    assert ordered.converged
    assert ordered.log_marginal == pytest.approx(solved_from_cold().log_marginal, abs=2e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "sites", [Sites(np.full(M, 1e30), np.ones(M)), Sites(np.ones(M), np.full(M, np.nan))]
)
def test_a_start_that_fails_gives_way_to_the_cold_one(monkeypatch, sites):
    monkeypatch.setattr(_tiles, "TILE", 140)
    monkeypatch.setattr(ep, "MOST_SWEEPS", solved_from_cold().iterations)
    monkeypatch.setattr(ep, "_extended", lambda *_: sites)
    approximation, _ = solved()
    assert approximation.converged
    assert_same(approximation, solved_from_cold())


@pytest.mark.parametrize("sweep", [1, 3])
def test_a_kill_loses_one_sweep_and_changes_no_digit(tmp_path, sweep):
    with pytest.raises(KeyboardInterrupt):
        solved(tmp_path / "ep.npz", killed_in_sweep=sweep)
    (resumed, sizes), (whole, _) = solved(tmp_path / "ep.npz"), solved()
    assert sizes == [M] * (whole.iterations - sweep + 1)
    assert_same(resumed, whole)
    again, sizes = solved(tmp_path / "ep.npz")  # As after a kill during SMC.
    assert sizes == [M]
    assert_same(again, whole)


def nudged(row, column):
    kernel = KERNEL.copy()
    kernel[row, column] = kernel[column, row] = kernel[row, column] * (1 + 1e-12)
    return kernel


@pytest.mark.parametrize(
    "other",
    [
        {"kernel": nudged(M - 1, 50)},
        {"labels": np.append(LABELS[:-1], -LABELS[-1])},
        {"kernel": KERNEL[:-1, :-1], "labels": LABELS[:-1]},
        {"likelihood": "probit"},
        {"jitter": 2e-8},
    ],
)
def test_another_problems_sites_are_never_resumed(tmp_path, other):
    solved(tmp_path / "ep.npz")
    (ours, sizes), (fresh, fresh_sizes) = solved(tmp_path / "ep.npz", **other), solved(**other)
    assert sizes == fresh_sizes
    assert_same(ours, fresh)


def test_stored_sites_are_not_taken_for_converged(tmp_path):
    whole, _ = solved(tmp_path / "ep.npz")
    with np.load(tmp_path / "ep.npz") as stored:
        edited = dict(stored) | {"sites": np.ones((2, M))}
    np.savez(tmp_path / "ep.npz", **edited)
    resumed, sizes = solved(tmp_path / "ep.npz")
    assert set(sizes) == {M} and len(sizes) > 3
    assert resumed.log_marginal == pytest.approx(whole.log_marginal, abs=2e-3)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty"])
def test_a_damaged_checkpoint_is_ignored(tmp_path, damage):
    whole, whole_sizes = solved(path := tmp_path / "ep.npz")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes({"truncated": content[:-100], "flipped": content, "empty": b""}[damage])
    again, sizes = solved(path)
    assert sizes == whole_sizes
    assert_same(again, whole)
