import functools
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gp_support import digits, fc_kernel, image_kernel

from pacbayes_jax.gp import _tiles, load_stax
from pacbayes_jax.gp._kernels import choice, products
from pacbayes_jax.gp._kernels.analytic import AnalyticKernel, float64_devices
from pacbayes_jax.gp._kernels.architectures import Architecture, stax_kernel
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._kernels.fused_cnn import fused_cnn_kernel
from pacbayes_jax.gp._kernels.gram import Workspace
from pacbayes_jax.gp._marginal.operations import Device
from pacbayes_jax.models._histograms import histogram_features
from pacbayes_jax.models._initialisers import Drawing

IMAGES = np.random.default_rng(0).normal(size=(9, 10, 11, 2))  # Signed, so correlations are too.


def assert_gram(gram, whole, m, **tolerance):
    np.testing.assert_allclose(gram.train, whole[:m, :m], **tolerance)
    np.testing.assert_allclose(gram.cross, whole[:m, m:], **tolerance)
    np.testing.assert_allclose(gram.test_variance, np.diag(whole)[m:], **tolerance)
    assert np.array_equal(gram.train, np.asarray(gram.train).T)


@pytest.mark.parametrize("tile", [37, 100, 512])
def test_the_fc_kernel_is_the_arc_cosine_kernel_whatever_the_tile(tile, monkeypatch):
    monkeypatch.setattr(_tiles, "TILE", 70)
    x, _ = digits(345)
    kernel = AnalyticKernel(stax_kernel(Architecture("fc", 3, 1.4, 0.3)), {}, tile)
    assert_gram(kernel.gram(x[:300], x[300:], Workspace()), fc_kernel(x, 3, 1.4, 0.3), 300, rtol=1e-12)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("fan_in", ["channels", "filter"])
@pytest.mark.parametrize("name", ["cnn", "resnet"])
def test_image_kernels_match_the_closed_form(name, fan_in):
    settings = KernelSettings(depth=3, sigma_w=1.3, sigma_b=0.2, fan_in=fan_in)
    gram = kernel_for(name, settings, IMAGES).gram(IMAGES[:6], IMAGES[6:], Workspace())
    assert_gram(gram, image_kernel(name, IMAGES, 3, 1.3, 0.2, fan_in), 6, rtol=1e-11)


def test_the_ntk_is_the_closed_form_and_never_shares_the_nngps_cache(tmp_path):
    x, stax = IMAGES.reshape(9, -1), load_stax()
    first = 1.3**2 * x @ x.T / x.shape[1] + 0.2**2
    angle = np.arccos(np.clip(first / np.sqrt(np.outer(first.diagonal(), first.diagonal())), -1, 1))
    nngp = fc_kernel(x, 1, 1.3, 0.2)
    expected = {"nngp": nngp, "ntk": nngp + 1.3**2 * first * (np.pi - angle) / (2 * np.pi)}
    for source in ("fc", stax.serial(stax.Dense(1, 1.3, 0.2), stax.Relu(), stax.Dense(1, 1.3, 0.2))[2]):
        for kind, whole in expected.items():
            kernel = kernel_for(source, KernelSettings(1, 1.3, 0.2, kind=kind), x)
            assert_gram(kernel.gram(x[:6], x[6:], Workspace(tmp_path)), whole, 6, rtol=1e-7)


def test_the_cnns_ntk_equals_neural_tangents():
    network = Architecture("cnn", 3, 1.3, 0.2)
    with jax.enable_x64(True):
        ours = jax.jit(functools.partial(fused_cnn_kernel, network, is_ntk=True))(IMAGES[:4], IMAGES)
        theirs = jax.jit(stax_kernel(network, "ntk"))(IMAGES[:4], IMAGES)
    np.testing.assert_allclose(ours[:, 4:], theirs[:, 4:], rtol=1e-11)
    np.testing.assert_allclose(
        ours, theirs, rtol=1e-7
    )  # At a correlation of 1, an angle has half the digits.


def test_the_kernel_on_fixed_features_is_a_function_of_their_cosine():
    x = digits(70)[0]
    features = np.asarray(jax.jit(histogram_features, static_argnums=1)(x, True), float)
    whole = np.exp(1.4**2 * (features @ features.T - 1))
    kernel = kernel_for("aligned_histograms", KernelSettings(sigma_w=1.4), x)
    assert_gram(kernel.gram(x[:66], x[66:], Workspace()), whole, 66, rtol=1e-4)
    np.testing.assert_allclose(kernel.across(x[:5], x[66:], Workspace())[0], whole[:5, 66:], rtol=1e-4)
    coloured = np.random.default_rng(0).random((3, 12, 12, 3))
    matrix = kernel_for("colour_histograms", KernelSettings(), coloured).gram(coloured, x[:0], Workspace())[0]
    assert matrix.diagonal() == pytest.approx(1) and np.exp(-2) < matrix[:1, 1:].max() < 1


@pytest.mark.parametrize("sigma_b", [1.0, 0.0])
def test_the_fused_cnn_equals_neural_tangents(sigma_b):
    network, x = Architecture("cnn", 4, 1.0, sigma_b), IMAGES.copy()
    x[0, :7], x[1], x[2] = 0, x[3], -x[3]  # No variance, and correlations of 1 and -1.
    with jax.enable_x64(True):
        ours = jax.jit(functools.partial(fused_cnn_kernel, network))(x[:8], x)
        np.testing.assert_allclose(ours, jax.jit(stax_kernel(network))(x[:8], x), rtol=1e-11)


@pytest.mark.parametrize("cores", [1, 5])
def test_the_cnn_kernel_is_right_on_any_number_of_cores_and_is_traced_once(cores, monkeypatch):
    traces = []
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    monkeypatch.setitem(choice._LARGEST_TILES, "cnn", 2)
    monkeypatch.setattr(
        choice,
        "fused_cnn_kernel",
        lambda *a: traces.append(threading.current_thread()) or fused_cnn_kernel(*a),
    )
    sigma_w = 1 + cores / 7  # No earlier test has compiled this network.
    kernel = kernel_for("cnn", KernelSettings(depth=2, sigma_w=sigma_w, sigma_b=0.2), IMAGES)
    gram = kernel.gram(IMAGES[:7], IMAGES[7:], Workspace())
    assert_gram(gram, image_kernel("cnn", IMAGES, 2, sigma_w, 0.2, "channels"), 7, rtol=1e-11)
    assert kernel._threads == (cores if jax.default_backend() != "gpu" else 1)
    assert traces == [threading.current_thread()]  # Before any other thread starts.


@pytest.mark.parametrize("shape", [(28, 28, 1), (224, 224, 3)])
def test_many_cores_share_the_memory_of_one_tile(shape, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 256)
    kernel = kernel_for("cnn", KernelSettings(), np.empty((0, *shape)))
    assert kernel._threads * kernel._tile_bytes <= kernel.working_bytes(1000)
    assert kernel._threads * kernel._tile_bytes <= 800e6


def test_an_error_in_one_thread_is_raised_and_leaves_nothing_in_the_cache(tmp_path):
    class Failing(AnalyticKernel):
        def _start_tile(self, rows, columns, device):
            if rows[0, 0] == 4:
                raise MemoryError
            return rows @ columns.T

    x = np.arange(8.0)[:, None]
    with pytest.raises(MemoryError):
        Failing(None, {}, tile=2, threads=3).gram(x, x[:0], Workspace(tmp_path))
    assert not list(tmp_path.rglob("*.npz"))


def test_only_one_triangle_is_computed():
    calls = []
    x = np.random.default_rng(0).normal(size=(640, 3))
    kernel = kernel_for(lambda a, b: calls.append(np.asarray(a).shape) or a @ b.T, KernelSettings(), x)
    np.testing.assert_allclose(kernel.gram(x, x[:0], Workspace()).train, x @ x.T, atol=1e-12)
    assert calls == [(256, 3)] * (3 * 4 // 2)


@pytest.mark.parametrize("name", ["fc", "cnn", "resnet"])
def test_sampled_kernels_converge_to_analytic_ones_and_know_their_error(name):
    x = IMAGES[:, :6, :6]
    exact = fc_kernel(x, 2, 1.3, 0.2) if name == "fc" else image_kernel(name, x, 2, 1.3, 0.2, "filter")
    settings = KernelSettings(2, 1.3, 0.2, "filter", width=64, draws=8)
    kernel, errors = kernel_for(name, settings, x), []
    for kernel._draws in (8, 600 if name == "fc" else 200):
        gram = kernel.gram(x[:6], x[6:], Workspace())
        errors.append(np.linalg.norm(gram.train - exact[:6, :6]) / np.linalg.norm(exact[:6, :6]))
        assert errors[-1] / 4 < gram.sampling_error < errors[-1] * 4
    assert errors[1] < min(0.03, errors[0] / 2)
    assert_gram(gram, exact, 6, rtol=0.06)


@pytest.mark.parametrize(("width", "path"), [(200, "host"), (4200, "host"), (200, "device")])
def test_a_sampled_kernel_is_the_mean_product_of_its_features_across_tiles(monkeypatch, width, path):
    """Narrow draws are added in groups, of which the last is short. Wide ones are added in parts."""
    monkeypatch.setattr(_tiles, "TILE", 16)
    if path == "device":
        monkeypatch.setattr(products, "operations_for", lambda *_: Device(jax.local_devices()[0]))
    x, _ = digits(60)
    kernel = kernel_for("fc", KernelSettings(1, 1.3, 0.2, width=width, draws=4), x)
    features = np.hstack([kernel._features(kernel._weights(draw), x) for draw in range(4)], dtype=float)
    whole = 1.3**2 * features @ features.T / (4 * width) + 0.2**2
    assert_gram(kernel.gram(x[:41], x[41:], Workspace()), whole, 41, rtol=1e-6)
    cross, variance = kernel.across(x[:41], x[41:], Workspace())
    np.testing.assert_allclose(
        np.vstack([cross, variance]), [*whole[:41, 41:], whole.diagonal()[41:]], rtol=1e-6
    )


@pytest.mark.parametrize("name", ["cnn", "resnet"])
def test_large_images_get_tiles_whose_compiled_memory_is_within_the_estimate(name):
    shape = (224, 224, 3)
    kernel = kernel_for(name, KernelSettings(), np.empty((0, *shape)))
    with jax.enable_x64(True):
        side = jax.ShapeDtypeStruct((kernel._tile, *shape), np.float64)
        used = jax.jit(kernel._compiled.args[0]).lower(side, side).compile().memory_analysis()
    assert used.temp_size_in_bytes + used.argument_size_in_bytes <= kernel._tile_bytes < 1e9


def test_each_way_of_drawing_has_its_own_compiled_code():
    def gram(drawing):
        settings = KernelSettings(depth=1, width=8, draws=2, drawing=drawing)
        return kernel_for("fc", settings, IMAGES).gram(IMAGES, IMAGES[:0], Workspace()).train

    usual, other = gram(Drawing()), gram(Drawing(is_partitionable=False))
    assert not np.allclose(usual, other)
    with jax.threefry_partitionable(False):
        assert np.array_equal(gram(Drawing()), usual)


def test_a_tpu_leaves_the_kernel_to_the_host(monkeypatch):
    host = jax.local_devices()
    monkeypatch.setattr(
        jax, "local_devices", lambda backend=None: host if backend else [SimpleNamespace(platform="tpu")]
    )
    assert float64_devices() == host


def test_tiles_and_batches_are_spread_over_all_devices():
    program = """
import jax, numpy as np
from gp_support import digits, fc_kernel
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._kernels.gram import Workspace

def devices_used(kernel):
    used, compiled = set(), kernel._compiled
    def recording(*arguments):
        output = compiled(*arguments)
        used.update(output.devices())
        return output
    kernel._compiled = recording
    return kernel.gram(x, x[:0], Workspace()).train, len(used)

x, _ = digits(900)
matrix, used = devices_used(kernel_for("fc", KernelSettings(depth=1), x))
np.testing.assert_allclose(matrix, fc_kernel(x), rtol=1e-12)
matrix, used_for_draws = devices_used(kernel_for("fc", KernelSettings(depth=1, width=2000, draws=4), x))
np.testing.assert_allclose(matrix, fc_kernel(x), rtol=0.05)
print(used, used_for_draws)
"""
    environment = os.environ | {
        "XLA_FLAGS": "--xla_force_host_platform_device_count=4",
        "JAX_PLATFORMS": "cpu",
    }
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=environment, cwd=Path(__file__).parents[1]
    )
    assert output.split() == [b"4", b"4"]
