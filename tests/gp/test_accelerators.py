"""What can be checked of GPUs and TPUs without one: the choice of a path, and that programs lower."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from gp_support import digits, running_on
from sklearn.metrics.pairwise import rbf_kernel

from pacbayes_jax import gp
from pacbayes_jax.gp import _tiles
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._marginal import operations

IMAGES, Y = digits(40)
BACKENDS = {"cuda": "gpu", "tpu": "tpu"}


def lowered(function, platform, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def one_device(monkeypatch, platform, free):
    device = SimpleNamespace(platform=platform, memory_stats=lambda: {"bytes_limit": free, "bytes_in_use": 0})
    monkeypatch.setattr(jax, "local_devices", lambda: [device])


@pytest.mark.parametrize(
    ("platform", "free", "m", "path"),
    [
        ("gpu", 60e9, 40_000, operations.Device),
        ("gpu", 6e9, 40_000, operations.Host),
        ("gpu", 60e9, 1000, operations.Host),
        ("tpu", 60e9, 40_000, operations.Host),
        ("cpu", 60e9, 40_000, operations.Host),
    ],
)
def test_only_a_gpu_with_room_takes_a_large_problem(monkeypatch, platform, free, m, path):
    one_device(monkeypatch, platform, free)
    assert type(operations.operations_for(m)) is path


def test_every_operation_on_tiles_lowers_in_float64(monkeypatch):
    calls, formula = {}, operations._formula

    def recording(name, options, *arrays):
        calls[name, options] = arrays
        return formula(name, options, *arrays)

    monkeypatch.setattr(operations, "_formula", recording)
    monkeypatch.setattr(_tiles, "TILE", 12)
    with running_on("device"):
        gp.certify(
            rbf_kernel,
            IMAGES[:36, 3, :, 0],
            Y[:36],
            x_test=IMAGES[36:, 3, :, 0],
            y_test=Y[36:],
            likelihood="probit",
        )
        gp.log_marginal_likelihood(np.eye(36), Y[:36], method="laplace", likelihood="probit")
    assert {name for name, _ in calls} == set(operations.FORMULAS)
    with jax.enable_x64(True):
        for (name, options), arrays in calls.items():
            for platform in BACKENDS:
                text = lowered(
                    lambda *each, n=name, o=options: operations.FORMULAS[n](*each, *o), platform, *arrays
                )
                assert "f64" in text and "f32" not in text and "lapack" not in text


@pytest.mark.parametrize("platform", BACKENDS)
@pytest.mark.parametrize(
    ("name", "draws"), [("fc", 0), ("cnn", 0), ("resnet", 0), ("cnn_max_pool", 2), ("vgg16", 2)]
)
def test_each_kind_of_kernel_lowers(monkeypatch, platform, name, draws):
    monkeypatch.setattr(jax, "default_backend", lambda: BACKENDS[platform])
    x = np.zeros((4, 32, 32, 3), np.float32)
    kernel = kernel_for(name, KernelSettings(depth=2, width=4, draws=draws), x)
    if draws:
        assert "convolution" in lowered(kernel._network.features, platform, kernel._weights(0)[0], x)
    else:
        with jax.enable_x64(True):
            text = lowered(
                lambda *sides: kernel._compiled.args[0](*sides), platform, x.astype(float), x.astype(float)
            )
        assert "-> (tensor<4x4xf64>" in text


@pytest.mark.parametrize("platform", BACKENDS.values())
@pytest.mark.parametrize(
    "kernel",
    ["fc", rbf_kernel, lambda a, b: jnp.exp(a @ b.T / 64), linen.Sequential([linen.Dense(64), linen.relu])],
    ids=["shipped", "numpy", "jax", "module"],
)
def test_kernels_work_where_jax_has_no_cpu_backend(monkeypatch, platform, kernel):
    """The CPU stands in for the accelerator, and asking for a CPU by name fails as it would there."""
    x = IMAGES.reshape(40, -1)
    expected, devices = gp.certify(kernel, x, Y, depth=1), jax.local_devices()

    def only_accelerators(backend=None):
        if backend:
            raise RuntimeError(f"Unknown backend {backend}")
        return devices

    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, only_accelerators)
    monkeypatch.setattr(type(devices[0]), "platform", platform)
    assert gp.certify(kernel, x, Y, depth=1).bound == pytest.approx(expected.bound, abs=1e-9)
