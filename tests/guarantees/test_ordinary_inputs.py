"""Models and arrays as people really write them train, and what cannot work gets one clear message."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import linen, nnx
from guarantee_support import X, Y, fit
from scipy import sparse
from support import pacbayes, saved, small_arguments, small_command

import pacbayes_jax

pytestmark = pytest.mark.slow


class Offset(nnx.Module):
    def __init__(self, rngs, width=2):
        self.table, self.count = jnp.linspace(0, 1, 3), nnx.Variable(jnp.arange(3))
        self.out = nnx.Linear(3, width, rngs=rngs)

    def __call__(self, x):
        return self.out(x + self.table + 0 * self.count[...])


class Shared(nnx.Module):
    def __init__(self, rngs):
        self.first = self.again = nnx.Linear(3, 3, rngs=rngs)
        self.out = nnx.Linear(3, 2, rngs=rngs)

    def __call__(self, x):
        return self.out(self.again(self.first(x)))


class Stacked(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.vmap(lambda key: nnx.Linear(3, 2, rngs=nnx.Rngs(key)))(jax.random.split(rngs(), 4))

    def __call__(self, x):
        return nnx.vmap(lambda layer: layer(x))(self.layers).mean(axis=0)


class NNXField(nnx.Module):
    def __init__(self, rngs):
        self.train, self.out = True, nnx.Linear(3, 2, rngs=rngs)

    def __call__(self, x):
        return self.out(x if self.train else 2 * x)


class Field(linen.Module):
    train: bool

    @linen.compact
    def __call__(self, x):
        return linen.Dense(2)(linen.BatchNorm(use_running_average=not self.train, momentum=0.5)(x))


class Argument(linen.Module):
    axis: str | None = None

    @linen.compact
    def __call__(self, x, train=True):
        x = linen.BatchNorm(use_running_average=not train, momentum=0.5, axis_name=self.axis)(x)
        return linen.Dense(2)(linen.Dropout(0.1, deterministic=not train)(x))


class Spectral(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        return linen.SpectralNorm(linen.Dense(2))(linen.WeightNorm(linen.Dense(4))(x), update_stats=train)


def wrapped(wrapper):
    return lambda rngs: nnx.Sequential(
        wrapper(nnx.Linear(3, 4, rngs=rngs), rngs=rngs), nnx.Linear(4, 2, rngs=rngs)
    )


MODELS = {
    "constants, built": lambda: Offset(nnx.Rngs(0)),
    "constants, class": lambda: Offset,
    "constants, partial": lambda: functools.partial(Offset, width=1),
    "shared": lambda: Shared(nnx.Rngs(0)),
    "stacked": lambda: Stacked(nnx.Rngs(0)),
    "nnx field": lambda: NNXField,
    "weight norm": lambda: wrapped(nnx.WeightNorm),
    "weight norm, built": lambda: wrapped(nnx.WeightNorm)(nnx.Rngs(0)),
    "spectral norm": lambda: wrapped(nnx.SpectralNorm),
    "spectral norm, built": lambda: wrapped(nnx.SpectralNorm)(nnx.Rngs(0)),
    "lora": lambda: nnx.LoRALinear(3, 2, lora_rank=2, rngs=nnx.Rngs(0)),
    "linen wrappers": Spectral,
    "remat": lambda: linen.remat(linen.Dense)(2),
    "squeezed": lambda: linen.Sequential([linen.Dense(1), jnp.squeeze]),
    "squeezed inside": lambda: linen.Sequential(
        [jnp.squeeze, lambda x: x.reshape(len(x), -1), linen.Dense(2)]
    ),
    "bfloat16 weights": lambda: linen.Dense(2, param_dtype=jnp.bfloat16),
}
NORMALISED = {
    "field": Field(train=True),
    "nested field": linen.Sequential([Field(train=True)]),
    "nested argument": linen.Sequential([Argument()]),
    "bare layers": linen.Sequential([linen.BatchNorm(momentum=0.5), linen.Dropout(0.1), linen.Dense(2)]),
    "named axis": Argument("batch"),
}


@pytest.mark.filterwarnings("ignore:These arrays")
@pytest.mark.parametrize("name", MODELS)
def test_an_ordinary_model_learns(name):
    fitted = fit(MODELS[name](), prior_learning_rate=0.1)
    assert fitted.certificate.empirical_risk < 0.15
    assert np.mean(fitted.predict(X) != Y) < 0.15


@pytest.mark.parametrize("name", NORMALISED)
def test_the_mode_is_switched_however_a_module_takes_it(tmp_path, name):
    fitted = fit(NORMALISED[name], X + 5)
    fitted.save(tmp_path)
    [mean] = (array for name, array in saved(tmp_path, "fixed/batch_stats/").items() if name.endswith("mean"))
    np.testing.assert_allclose(mean, 5, atol=0.5)
    assert fitted.certificate.empirical_risk < 0.15


def test_a_kernels_module_may_hold_constants_and_a_mode():
    with pytest.warns(UserWarning, match="table"):
        for model in (Offset(nnx.Rngs(0)), Field(train=True)):
            options = {"likelihood": "probit", "progress": False}
            assert pacbayes_jax.gp.certify(model, X[:60], X[:60, 0] > 0, **options).bound < 0.6


@pytest.mark.parametrize("last", [linen.sigmoid, linen.softmax])
def test_probabilities_in_place_of_logits_get_a_warning(last):
    with pytest.warns(UserWarning, match="probabilities, where logits are wanted"):
        fit(linen.Sequential([linen.Dense(1 + (last is linen.softmax)), last]))


def test_other_containers_give_the_certificate_of_the_same_numbers():
    x = np.float32(jnp.asarray(X, jnp.bfloat16))
    x[:, 2] = x[:, 2] > 0
    frame = pd.DataFrame({"a": x[:, 0], "b": pd.array(x[:, 1], "Float64"), "c": x[:, 2] > 0})
    forms = (x, frame, jnp.asarray(x, jnp.bfloat16), sparse.csr_matrix(x))
    assert len({fit(linen.Dense(2), each).certificate.bound for each in forms}) == 1


@pytest.mark.parametrize(
    ("model", "x", "cause"),
    [
        (linen.Sequential([linen.Dense(2), lambda z: (z, z)]), X, "return the logits alone"),
        (linen.Dense(2), {"ids": X, "mask": X}, "x must be one array"),
        (linen.Dense(2), (X, X[:, :2]), "x must be one array"),
        (linen.Dense(2), (X, X), "x must be one array"),
        (linen.Sequential([linen.Dense(10**6), linen.Dense(10**6), linen.Dense(2)]), X, "GB of memory"),
    ],
)
def test_what_cannot_work_is_named(model, x, cause):
    with pytest.raises(ValueError, match=cause):
        fit(model, x)


def test_a_network_too_large_for_memory_is_refused_at_once(tmp_path):
    command = small_command(tmp_path / "run", {"model.hidden": (10**6, 10**6)})
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2 and "Lower model.hidden" in ended.stderr
    assert not (tmp_path / "run").exists()


def test_a_url_is_no_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert pacbayes(*small_arguments("gs://bucket/run")) == 2
    assert (
        pacbayes("gp", "--config=gp_mnist:smoke", "--workdir=run", "--config.runtime.kernel_cache=s3://b/k")
        == 2
    )
    assert capsys.readouterr().err.count("not a URL") == 2
    with pytest.raises(ValueError, match="not a URL"):
        fit(linen.Dense(2)).save("gs://bucket/run")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def run(tmp_path):
    assert pacbayes(*small_arguments(tmp_path)) == 0
    return tmp_path


def test_output_that_cannot_be_written_gives_no_traceback(run):
    np.save(run / "new.npy", np.zeros((30_000, 8, 8), np.float32))
    command = [
        sys.executable,
        "-m",
        "pacbayes_jax",
        "predict",
        f"--workdir={run}",
        f"--input={run / 'new.npy'}",
    ]
    with open("/dev/full", "w") as full:
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 1 and ended.stderr.splitlines()[-1].startswith(
        "pacbayes: Cannot write the output"
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert "Error" not in process.stderr.read()


def test_a_run_without_its_weights_is_no_success(run, capsys):
    before = saved(run)
    (run / "weights.npz").unlink()
    assert pacbayes(*small_arguments(run)) == 2
    assert f"delete {run / 'result.json'}" in capsys.readouterr().err
    (run / "result.json").unlink()
    assert pacbayes(*small_arguments(run)) == 0
    np.testing.assert_equal(saved(run), before)


def pooled_kernel():
    stax = pacbayes_jax.gp.load_stax()
    return stax.serial(
        stax.Conv(1, (3, 3), padding="SAME"), stax.Relu(), stax.GlobalAvgPool(), stax.Dense(1)
    )[2]


def test_tiles_are_sized_to_a_pooled_kernel():
    """Its tiles hold a number for each two pixels of each two images, which at 16 x 16 images is 1.3 GB."""
    sizes, kernel_fn = [], pooled_kernel()

    def kernel(a, b):
        sizes.append(len(a) * len(b))
        return kernel_fn(a, b, "nngp")

    x = np.random.default_rng(0).random((4, 28, 28, 1))
    pacbayes_jax.gp.certify(kernel, x, [0, 1, 0, 1], progress=False)
    assert 8 * 784**2 * sizes[-1] < 2**27
