"""Kernels in closed form, which share no code with the package, and small function-space runs."""

from unittest import mock

import jax
import numpy as np
from scipy import special, stats
from sklearn.datasets import load_digits

from pacbayes_jax._runs.config.fields import completed, flattened
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax.configs import gp_mnist
from pacbayes_jax.gp._marginal import operations, orthant

SMALL = {
    "data.name": "digits",
    "data.train_size": 80,
    "data.test_size": 40,
    "kernel.name": "fc",
    "kernel.depth": 1,
    "gp.particles": 100,
    "runtime.progress": False,
}


def gp_arguments(workdir, overrides=None, grid=None):
    """Of `pacbayes gp`, or with a grid of `pacbayes sweep`."""
    fields = {path: value for path, value in (SMALL | (overrides or {})).items() if path not in (grid or {})}
    return [
        "sweep" if grid else "gp",
        "--config=gp_mnist",
        f"--workdir={workdir}",
        *(f"--config.{path}={value}" for path, value in fields.items()),
        *(f"--sweep={path}={values}" for path, values in (grid or {}).items()),
    ]


def problem_for(overrides=None):
    return Spec(completed(flattened(gp_mnist.get_config().to_dict()) | SMALL | (overrides or {}))).problem()


def running_on(path):
    """Forces the algebra onto the "host" or, at any size and even on a CPU, onto JAX's "device"."""
    forced = operations.Host() if path == "host" else operations.Device(jax.local_devices()[0])
    return mock.patch.object(orthant, "operations_for", lambda m: forced)


def digits(count, start=0):
    data = load_digits()
    rows = np.random.default_rng(0).permutation(len(data.target))[start : start + count]
    return data.images[rows, ..., None] / 16, data.target[rows] >= 5


def digit_classes(count):
    """Flat images, and all ten classes."""
    data = load_digits()
    rows = np.random.default_rng(0).permutation(len(data.target))[:count]
    return data.data[rows] / 16, data.target[rows]


def one_factor(m):
    """A kernel, labels and their exact ln P. Given the common factor, the signs are independent."""
    rng = np.random.default_rng(0)
    loadings = rng.uniform(-0.9, 0.9, m)
    own = np.sqrt(1 - loadings**2)
    labels = np.sign(loadings + own * rng.normal(size=m))
    factor, spacing = np.linspace(-8, 8, 2001, retstep=True)
    given = special.log_ndtr(np.outer(factor, labels * loadings / own)).sum(axis=1)
    exact = special.logsumexp(given + stats.norm.logpdf(factor), b=spacing)
    return np.outer(loadings, loadings) + np.diag(own**2), labels, exact


def relu_moments(covariance):
    """Cho and Saul's arc-cosine kernel, on the first two axes."""
    deviation = np.sqrt(np.einsum("ii...->i...", covariance))
    norms = deviation[:, None] * deviation[None]
    angle = np.arccos(np.clip(covariance / norms, -1, 1))
    return norms * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / (2 * np.pi)


def fc_kernel(x, depth=1, sigma_w=1.0, sigma_b=1.0):
    flat = x.reshape(len(x), -1)
    kernel = sigma_w**2 * flat @ flat.T / flat.shape[1] + sigma_b**2
    for _ in range(depth):
        kernel = sigma_w**2 * relu_moments(kernel) + sigma_b**2
    return kernel


def image_kernel(name, x, depth, sigma_w, sigma_b, fan_in):
    def convolved(moments, width, padding):
        padded = np.pad(moments, [(0, 0), (0, 0), padding, padding])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (width, width), axis=(2, 3))
        return sigma_w**2 * (np.sum if fan_in == "channels" else np.mean)(windows, axis=(4, 5)) + sigma_b**2

    moments = np.einsum("ahwc,bhwc->abhw", x, x) / x.shape[-1]
    if name == "cnn":
        for layer in range(depth):
            moments = relu_moments(convolved(moments, *((2, (0, 1)) if layer % 2 else (5, (0, 0)))))
    else:
        moments = convolved(moments, 3, (1, 1))
        for _ in range(depth):
            moments = moments + convolved(relu_moments(moments), 3, (1, 1))
        moments = relu_moments(moments)
    return sigma_w**2 * moments.mean(axis=(2, 3)) + sigma_b**2
