"""Small runs, synthetic files, and reference networks in NumPy that share no code with the package."""

import contextlib
import gzip
import json
import runpy
import struct
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest

from pacbayes_jax.data import _catalogue as catalogue

SMALL = {
    "model.hidden": (8,),
    "data.train_size": 400,
    "prior.steps": 60,
    "prior.batch_size": 32,
    "train.steps": 60,
    "train.batch_size": 32,
    "certificate.mc_terms": 500,
    "runtime.log_every": 20,
    "runtime.progress": False,
}

FULL_STRENGTH = {
    "model.name": "cnn_bn",
    "prior.optimizer": "adam",
    "prior.schedule": "warmup_cosine",
    "prior.learning_rate": 0.003,
    "prior.weight_decay": 0.1,
    "prior.dropout": 0.2,
    "prior.shift": 1,
    "prior.warp": 0.1,
    "prior.elastic": 0.5,
    "prior.flip": True,
    "prior.steps": 20,
    "prior.scale_factors": ".=0 layers/7/=1 7/bias=2",
    "objective": "pb_kl",
    "train.loss": "gibbs_error",
    "train.optimizer": "adam",
    "train.in_prior_units": True,
    "train.steps": 20,
}


def small_arguments(workdir, overrides=None):
    flags = [f"--config.{path}={value}" for path, value in (SMALL | (overrides or {})).items()]
    return ["train", "--config=quickstart", f"--workdir={workdir}", *flags]


def small_run(workdir, overrides=None):
    """Trains by the command, and returns result.json."""
    assert pacbayes(*small_arguments(workdir, overrides)) == 0
    return read_json(workdir / "result.json")


def small_command(workdir, overrides=None):
    return [sys.executable, "-m", "pacbayes_jax", *small_arguments(workdir, overrides)]


def sweep_arguments(workdir, grid, overrides=None):
    """`grid` maps each field to its values, as they are typed."""
    _, *flags = small_arguments(workdir, overrides)
    flags = [flag for flag in flags if flag.partition("=")[0].removeprefix("--config.") not in grid]
    return ["sweep", *flags, *(f"--sweep={path}={values}" for path, values in grid.items())]


def read_json(path):
    return json.loads(path.read_text())


def run_folders(sweep):
    return sorted((sweep / "runs").glob("*"))


def assert_close_runs(left, right):
    """Equal up to float32's rounding, which may also tip a few Monte Carlo terms."""
    ours, theirs = saved(left), saved(right)
    assert ours.keys() == theirs.keys()
    # A draw's noise follows from a hash of the posterior, so one changed bit gives another draw.
    is_drawn = (read_json(left / "result.json")["network"] or {}).get("method") == "draw"
    for name in ours:
        if not (is_drawn and name.startswith("network/")):
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-5, err_msg=name)
    ours, theirs = (read_json(folder / "result.json")["certificate"] for folder in (left, right))
    np.testing.assert_allclose(ours["bound"], theirs["bound"], atol=0.005)
    np.testing.assert_allclose(ours["kl"], theirs["kl"], rtol=1e-3)


@contextlib.contextmanager
def running(command, until):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            deadline = time.monotonic() + 180
            while not until():
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.01)
            yield process
        finally:
            process.kill()


def steps_saved(workdir, stage):
    return sorted(
        int(path.name) for path in (workdir / "checkpoints" / stage).glob("*") if path.name.isdigit()
    )


def use_dataset(monkeypatch, dataset):
    monkeypatch.setattr(catalogue, "load", lambda name, root: dataset)


def saved(workdir, prefix=""):
    """The arrays of weights.npz whose names start with the prefix, without it."""
    with np.load(workdir / "weights.npz", allow_pickle=False) as arrays:
        return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def assert_identical(left, right):
    assert left
    assert left.keys() == right.keys()
    for name in left:
        assert left[name].tobytes() == right[name].tobytes(), name


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def write_idx_set(folder, *, packed, train=30, test=10):
    """Four files laid out like MNIST's. Returns the training images and labels."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for prefix, count in (("t10k", test), ("train", train)):
        images = rng.integers(0, 256, (count, 28, 28), dtype=np.uint8)
        labels = rng.integers(0, 10, count, dtype=np.uint8)
        for name, array in ((f"{prefix}-images-idx3-ubyte", images), (f"{prefix}-labels-idx1-ubyte", labels)):
            content = struct.pack(f">{1 + array.ndim}I", 2048 + array.ndim, *array.shape) + array.tobytes()
            (folder / (name + ".gz" * packed)).write_bytes(gzip.compress(content) if packed else content)
    return images, labels


def reference_logits(weights, x):
    """The MLP or the CNN, whichever the weights describe."""
    depth = len(weights) // 2
    for index in range(depth):
        kernel, bias = weights[f"layers/{index}/kernel"], weights[f"layers/{index}/bias"]
        if kernel.ndim == 4:
            windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(1, 2))
            x = np.tensordot(windows, kernel, axes=((4, 5, 3), (0, 1, 2))) + bias
        else:
            x = x.reshape(len(x), -1) @ kernel + bias
        if index < depth - 1:
            x = np.maximum(x, 0)
        if kernel.ndim == 4 and index == 1:
            x = np.lib.stride_tricks.sliding_window_view(x, (2, 2), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
    return x


def reference_batch_norm_logits(weights, x, statistics=None):
    """The network cnn_bn. Given a dict, it uses the batch's own statistics, and puts them there."""
    windows = np.lib.stride_tricks.sliding_window_view
    for index in (0, 2, 4):
        kernel, name = weights[f"layers/{index}/kernel"], f"layers/{index + 1}/"
        x = np.tensordot(windows(x, kernel.shape[:2], axis=(1, 2)), kernel, axes=((4, 5, 3), (0, 1, 2)))
        if index != 2:
            x = windows(x, (2, 2), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
        mean, variance = weights[name + "mean"], weights[name + "var"]
        if statistics is not None:
            mean, variance = statistics[name + "mean"], statistics[name + "var"] = (
                x.mean((0, 1, 2)),
                x.var((0, 1, 2)),
            )
        x = np.maximum(
            (x - mean) / np.sqrt(variance + 1e-5) * weights[name + "scale"] + weights[name + "bias"], 0
        )
    dense = {f"layers/{i}/{p}": weights[f"layers/{6 + i}/{p}"] for i in (0, 1) for p in ("kernel", "bias")}
    return reference_logits(dense, x)


def reference_draw(rng, noise, loc, scale):
    sample = {"gaussian": rng.normal, "laplace": rng.laplace}[noise]
    return {name: sample(np.asarray(loc[name]), np.asarray(scale[name])) for name in loc}


def pacbayes(*arguments):
    """Runs the command in this process, by its public name, and returns its exit status."""
    with mock.patch.object(sys, "argv", ["pacbayes", *map(str, arguments)]), pytest.raises(SystemExit) as end:
        runpy.run_module("pacbayes_jax", run_name="__main__")
    return end.value.code
