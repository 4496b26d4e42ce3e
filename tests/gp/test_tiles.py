"""The algebra on tiles, by BLAS and by JAX, against whole matrices. No size is a multiple of the tile."""

import math
import tracemalloc

import jax
import mpmath
import numpy as np
import pytest
from gp_support import digits, fc_kernel, one_factor, running_on
from scipy import linalg

from pacbayes_jax import gp
from pacbayes_jax.gp import _memory, _tiles
from pacbayes_jax.gp._marginal import ep, gaussian, operations, orthant
from pacbayes_jax.gp._marginal.gaussian import Sites, predict, with_sites
from pacbayes_jax.gp._marginal.lower import Lower

TILE, M = 24, 83
IMAGES, Y = digits(M + 30)
WHOLE = fc_kernel(IMAGES)
KERNEL, LABELS = WHOLE[:M, :M], orthant.signs(Y[:M])


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(_tiles, "TILE", TILE)
    for module in (ep, gaussian):
        monkeypatch.setattr(module, "COLUMNS_AT_ONCE", 13)


@pytest.fixture(params=["host", "device"])
def either_path(request):
    with running_on(request.param):
        yield
    assert not jax.config.jax_enable_x64


def in_tiles(matrix):
    tiled = _tiles.Symmetric(len(matrix))
    for rows in _tiles.blocks(len(matrix), 31):
        tiled.set_rows(rows.start, np.tril(matrix)[rows])
    tiled.mirror()
    return tiled


def dense(lower):
    matrix = np.zeros((M, M))
    for i, j, rows, columns in _tiles.places(M):
        matrix[rows, columns] = lower.tiles[i][j]
    return matrix


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10 * np.abs(theirs).max())


def test_one_triangle_reads_as_the_whole_matrix():
    tiled = in_tiles(KERNEL)
    whole = np.tril(KERNEL) + np.tril(KERNEL, -1).T
    for part in np.s_[:, :], np.s_[3:9, 30:40], np.s_[20:50, 23:25], np.s_[80:999, :48]:
        assert np.array_equal(tiled[part], whole[part])
    assert np.array_equal(tiled.diagonal(), whole.diagonal())
    assert sum(tile.size for row in tiled.tiles for tile in row) == _tiles.triangle_size(M)


@pytest.mark.parametrize("stored", [in_tiles, np.tril])
def test_a_selection_reads_as_those_rows_and_columns(stored):
    rng, whole = np.random.default_rng(0), np.tril(KERNEL) + np.tril(KERNEL, -1).T
    rows, order = np.flatnonzero(rng.random(M) < 0.7), rng.permutation(40)
    some = _tiles.Selection(stored(KERNEL), rows)
    for view, listed in ((some, rows), (_tiles.Selection(some, order), rows[order])):
        for part in np.s_[:, :], np.s_[3:9, 10:40]:
            assert np.array_equal(view[part], whole[np.ix_(listed, listed)][part])
        assert np.array_equal(view.diagonal(), whole.diagonal()[listed])


def test_each_step_of_the_algebra_equals_that_on_the_whole_matrix(either_path):
    rng = np.random.default_rng(0)
    scale, vector, columns = rng.normal(size=M), rng.normal(size=M), rng.normal(size=(M, 30))
    matrix = KERNEL * np.outer(scale, scale) + np.eye(M)
    lower = Lower(M, orthant.operations_for(M))
    lower.fill(in_tiles(KERNEL), scale, matrix.diagonal())
    assert lower.factorise() == 0
    factor = linalg.cholesky(matrix, lower=True)
    assert_close(dense(lower), factor)
    assert_close(lower.solve(vector), linalg.solve(matrix, vector))
    assert_close(lower.times(vector), factor @ vector)
    assert_close(lower.times(vector, flip=True), factor.T @ vector)
    assert_close(lower.squared_lengths(columns, scale), ((factor * scale @ columns) ** 2).sum(axis=0))
    assert_close(lower.solve_columns(columns, scale), linalg.solve(factor, scale[:, None] * columns))
    for axis in (0, 1):
        assert_close(lower.off_diagonal_squares(axis), (np.tril(factor, -1) ** 2).sum(axis))
    lower.invert()
    assert_close(dense(lower), linalg.inv(factor))
    lower.negate_square(vector)
    assert_close(dense(lower), np.diag(vector) - np.tril(linalg.inv(matrix), -1))


def test_the_posterior_and_its_predictions_are_those_of_gaussian_regression(either_path):
    rng = np.random.default_rng(0)
    sites = Sites(rng.uniform(0.1, 30, M), rng.normal(size=M))
    problem = orthant.orthant_of(in_tiles(KERNEL), LABELS, "probit", 1e-3)
    posterior = with_sites(problem, sites, problem.new_work())

    noisy = WHOLE + np.diag(1e-3 * WHOLE.diagonal() + 1)
    scale = np.append(LABELS / np.sqrt(noisy.diagonal()[:M]), np.ones(30))
    prior = noisy * np.outer(scale, scale)
    observed = prior[:M, :M] + np.diag(1 / sites.precision)
    gain = linalg.solve(observed, prior[:M]).T
    mean, variance = gain @ sites.mean, np.diag(prior - gain @ prior[:M])
    log_determinant = np.linalg.slogdet(observed * sites.precision)[1]
    assert_close(
        posterior.log_integral, -(log_determinant + sites.mean @ linalg.solve(observed, sites.mean)) / 2
    )
    assert_close(posterior.mean, mean[:M])
    assert_close(posterior.shrinkage / sites.precision, variance[:M])
    assert_close(predict(problem, posterior, WHOLE[:M, M:], WHOLE.diagonal()[M:]), (mean[M:], variance[M:]))


def test_a_nearly_singular_posterior_keeps_the_digits_that_smc_needs(either_path):
    """SMC is unbiased only if its covariance and its first integral describe one Gaussian."""
    m, angles = TILE + 11, np.linspace(0, 2.5, TILE + 11)
    problem = orthant.orthant_of(np.cos(angles[:, None] - angles), np.ones(m), "step", 1e-8)
    sites = Sites(np.logspace(8, -2, m), np.full(m, 1e-4))
    posterior = with_sites(problem, sites, problem.new_work())
    with mpmath.workdps(40):
        root = mpmath.diag([mpmath.sqrt(each) for each in sites.precision])
        scale = mpmath.diag(problem.scale.tolist())
        correlation = scale * mpmath.matrix(problem.kernel.tolist()) * scale
        for i in range(m):
            correlation[i, i] = 1
        matrix = mpmath.eye(m) + root * correlation * root
        inverse, centres = matrix**-1, root * mpmath.matrix(sites.mean.tolist())
        log_integral = -(mpmath.log(mpmath.det(matrix)) + (centres.T * inverse * centres)[0]) / 2
        kept = [float(inverse[i, i]) for i in range(m)]
    assert posterior.log_integral == pytest.approx(float(log_integral), abs=1e-6)
    np.testing.assert_allclose(posterior.kept, kept, rtol=1e-6)


def test_ln_p_of_a_one_factor_kernel_is_its_value_by_quadrature(either_path):
    kernel, labels, exact = one_factor(M + 2 * TILE)
    assert gp.log_marginal_likelihood(kernel, labels, method="ep").value == pytest.approx(exact, abs=0.02)
    rigorous = gp.log_marginal_likelihood(in_tiles(kernel), labels, particles=4000)
    assert rigorous.value == pytest.approx(exact, abs=0.05)
    assert rigorous.lower < exact


@pytest.mark.parametrize(("method", "likelihood"), [("ep", "step"), ("smc", "step"), ("laplace", "probit")])
def test_both_paths_agree_with_each_other_and_with_one_tile(monkeypatch, method, likelihood):
    def ln_p(path):
        with running_on(path):
            return gp.log_marginal_likelihood(KERNEL, LABELS, method=method, likelihood=likelihood).value

    tiled = ln_p("host")
    assert ln_p("device") == pytest.approx(tiled, abs=1e-8)
    monkeypatch.setattr(_tiles, "TILE", M)
    # With one tile EP starts elsewhere, and so guides the particles a little differently.
    assert ln_p("host") == pytest.approx(tiled, abs={"ep": 1e-3, "smc": 0.2, "laplace": 1e-8}[method])


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (-0.9, "first 61 rows have a negative"),
        (1, "Rows 3 and 60 .*opposite labels"),
        (math.nan, "row 3, column 60"),
    ],
)
def test_a_fault_in_a_later_tile_is_named_by_its_rows(either_path, entry, cause):
    kernel = (np.eye(M) + 1) / 2
    kernel[60, 3] = entry
    with pytest.raises(ValueError, match=cause):
        gp.log_marginal_likelihood(in_tiles(kernel), np.arange(M) % 2)


def test_no_call_into_blas_or_lapack_is_larger_than_a_tile(monkeypatch):
    sides = []

    class Recording:
        def __init__(self, library):
            self.library = library

        def __getattr__(self, name):
            def call(*arguments, **options):
                sides.extend(side for each in arguments for side in np.shape(each))
                return getattr(self.library, name)(*arguments, **options)

            return call

    for name in ("blas", "lapack"):
        monkeypatch.setattr(operations, name, Recording(getattr(operations, name)))
    for method in ("smc", "laplace"):
        gp.log_marginal_likelihood(KERNEL, LABELS, method=method, likelihood="probit", particles=10)
    assert max(sides) == TILE


def test_a_certificate_holds_two_triangles_and_no_whole_matrix(monkeypatch):
    monkeypatch.setattr(_tiles, "TILE", 128)
    monkeypatch.setattr(_memory, "_LIBRARIES_BYTES", 0)
    x = np.random.default_rng(0).normal(size=(1600, 4))
    m, y = 1500, x[:, 0] > 0

    def certify(size):
        test = {"x_test": x[m:], "y_test": y[m:]}
        gp.certify(lambda a, b: a @ b.T, x[:size], y[:size], likelihood="probit", particles=50, **test)

    certify(20)  # What is imported or compiled on first use does not grow with m.
    tracemalloc.start()
    try:
        certify(m)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 8 * m * m < peak < min(1.5 * 8 * m * m, _memory.peak_bytes(m, 100, 4, 50))
