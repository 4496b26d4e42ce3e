"""Times every command and public function, on a small table and on a large one."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from benchmark_timing import command_cost, python_cost, seconds_for
from flax import linen

import pacbayes_jax
from pacbayes_jax import bounds, certificates, data, gp, models, training

SIZES = (500, 50_000)
KERNEL_SIZE = 5000  # The most examples that the function-space bound gets.
QUIET: dict[str, Any] = {"progress": False}


def sample(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 10)).astype(np.float32)
    return x, (x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(size=rows) > 0).astype(np.int32)


def _command_lines(rows: int, folder: str) -> dict[str, str]:
    """Writes a table. In each line, # stands for the turn, so that a second turn does its work anew."""
    (x, y), file = sample(rows), f"{folder}/table.csv"
    pd.DataFrame(x).add_prefix("x").assign(y=y, call=y ^ (x[:, 3] > 1)).to_csv(file, index=False)
    table = f"--config=table --config.data.path={file} --config.data.label=y --config.data.ignore=call"
    run, new = f"--workdir={folder}/train0", f"--workdir={folder}"
    kernel = f"--config.kernel.name=fc --config.runtime.kernel_cache={folder}/kernels#"
    return {
        "--help": "--help",
        "train": f"train {new}/train# {table}",
        "train, to print it again": f"train {run}",
        "predict": f"predict {run} --input={file}",
        "verify": f"verify {run}",
        "report": f"report {run}",
        "export": f"export {run} --output={folder}/model#.onnx",
        "certify": f"certify {new}/given# --input={file} --label=y --prediction=call",
        "sweep": f"sweep {new}/sweep# {table} --sweep=prior.scale=0.01,0.03",
        "gp": f"gp {new}/gp# --config=gp_mnist {kernel} --config.data.train_size={min(rows, KERNEL_SIZE)}",
    } | ({"selftest": "selftest"} if rows == SIZES[0] else {})


def commands() -> None:
    """Each command, first and again, in seconds and as a ratio to importing JAX and pandas."""
    for rows in SIZES:
        print(f"  {rows:,} rows")
        with tempfile.TemporaryDirectory() as folder:
            for name, line in _command_lines(rows, folder).items():
                turns = (["-m", "pacbayes_jax", *line.replace("#", turn).split()] for turn in "01")
                first, again = (python_cost(arguments, folder) for arguments in turns)
                imports = min(python_cost(["-c", "import jax, pandas"], folder).seconds for _ in range(2))
                print(
                    f"    {name}: {first.seconds:.2f} s, then {again.seconds:.2f} s, which is "
                    f"{again.seconds / imports:.2f} x the imports; {first.gigabytes:.2f} GB",
                    flush=True,
                )


def _calls(x: np.ndarray, y: np.ndarray, folder: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yields each call in turn, since some need an earlier one's result."""
    module, key, n = (
        linen.Sequential([linen.Dense(32), linen.relu, linen.Dense(2)]),
        jax.random.key(0),
        len(y),
    )
    fit = functools.partial(pacbayes_jax.fit, module, x, y, **QUIET)
    yield "fit", fit
    yield "fit, data-free", functools.partial(fit, prior_fraction=0)
    fitted, sizes = fit(), iter(range(n - 1, 0, -1))
    yield ".predict, at a new size each time", lambda: fitted.predict(x[: next(sizes)])
    yield ".network.predict, likewise", lambda: fitted.network and fitted.network.predict(x[: next(sizes)])
    yield ".save", lambda: fitted.save(tempfile.mkdtemp(dir=folder))
    fitted.save(f"{folder}/run")
    yield "load", lambda: pacbayes_jax.load(f"{folder}/run", module)
    yield "sweep", lambda: pacbayes_jax.sweep(module, x, y, {"prior_scale": [0.01, 0.03]}, **QUIET)
    yield "certify", lambda: pacbayes_jax.certify(lambda x: np.int32(x[:, 0] > 0), x, y)

    def own_loop() -> Any:
        trainer = pacbayes_jax.Trainer(module, x, y, **QUIET)
        return trainer.certify(trainer.step(trainer.init())[0])

    yield "Trainer, with a step and its certificate", own_loop

    yield "models.from_flax", lambda: models.from_flax(module, x)
    yield "models.shipped", lambda: models.shipped("mlp", x, hidden=(32,), outputs=2)
    network, optimizer = models.from_flax(module, x), optax.adam(0.01)
    prior = certificates.Distribution.around(network.init(key), 0.03)
    parts: dict[str, Any] = {"network": network, "prior": prior, "optimizer": optimizer}
    step = jax.jit(functools.partial(training.step, **parts, objective=training.pb_kl(n)))
    yield "training.init and step", lambda: step(key, training.init(prior, optimizer), (x, y))
    yield "certificates.certify", lambda: certificates.certify(key, network, prior, prior, x, y)
    yield "certificates.sample_outputs", lambda: certificates.sample_outputs(key, network, prior, x)

    few = slice(KERNEL_SIZE)
    yield "gp.certify", lambda: gp.certify("fc", x[few], y[few], **QUIET)
    matrix = np.matmul(x[few], x[few].T, dtype=np.float64) + np.eye(len(y[few]))
    yield "gp.log_marginal_likelihood", lambda: gp.log_marginal_likelihood(matrix, y[few])
    yield "gp.realizable_bound", lambda: gp.realizable_bound(-n / 10, n, delta=0.01, gamma=0.01)
    yield "bounds.pac_bayes_bound", lambda: bounds.pac_bayes_bound(0.1, 20, n, delta=0.025)
    yield "bounds.holdout_bound", lambda: bounds.holdout_bound(n // 10, n, delta=0.025)
    yield "bounds.occam_bound", lambda: bounds.occam_bound(n // 10, n, 20, delta=0.025)
    yield "bounds.catoni_bound", lambda: bounds.catoni_bound(0.1, 20, n, 0.5, delta=0.025)
    yield "bounds.tandem_bound", lambda: bounds.tandem_bound(0.1, 20, n, delta=0.025)
    yield "bounds.split_kl_bound", lambda: bounds.split_kl_bound([0, 0.5, 1], [0.2, 0.1], 20, n, delta=0.025)
    yield "bounds.betting_limit", lambda: bounds.betting_limit(np.abs(np.tanh(x[:, 0])), delta=0.025)
    yield "bounds.gaussian_kl and laplace_kl", lambda: (bounds.gaussian_kl(x, x), bounds.laplace_kl(x, x))
    yield "data.load", lambda: data.load("mnist")


def functions() -> None:
    """Each public function in seconds: first, which may compile, and again."""
    for rows in SIZES:
        print(f"  {rows:,} rows")
        with tempfile.TemporaryDirectory() as folder:
            for name, call in _calls(*sample(rows), folder):
                first, again = seconds_for(call), seconds_for(call)
                print(
                    f"    {name}: {first:.3g} s, then {again:.3g} s, which is {again / first:.3f} x",
                    flush=True,
                )


def quickstart_again() -> None:
    """A repeated quickstart, in a new folder, against the first."""
    with tempfile.TemporaryDirectory() as compiled:
        first, again = (
            command_cost(["train", "--config=quickstart"], {}, compiled).seconds for _ in range(2)
        )
    print(f"  {first:.1f} s, then {again:.1f} s: {again / first:.2f} x")
