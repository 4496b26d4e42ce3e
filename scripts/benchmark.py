"""Measures speed and memory. Run it on a quiet machine; docs/results/figures.md explains each figure.

python scripts/benchmark.py [--only=mlp_step,cnn_step] [--peer_python=PYTHON_WITH_TORCH]
"""

import contextlib
import functools
import itertools
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from absl import app, flags, logging
from benchmark_gp import gp_kernel, gp_large, gp_marginal, gp_memory, gp_tiles
from benchmark_process import many_calls, quickstart_again
from benchmark_sweeps import command_cost, sweep_mnist, sweep_uci, sweep_waits
from benchmark_tables import tables_large, tables_rare, tables_uci
from flax import linen

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.pac_bayes import protocol
from pacbayes_jax._runs.config.fields import Fields, completed, flattened
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax.bounds import kl_inverse
from pacbayes_jax.certificates import certify as certificate_of
from pacbayes_jax.certificates._distributions import Distribution, Weights
from pacbayes_jax.certificates._network import Examples, outputs_of
from pacbayes_jax.configs import mnist
from pacbayes_jax.models import from_flax
from pacbayes_jax.training import State, _recipe
from pacbayes_jax.training._driver import Stage
from pacbayes_jax.training._noise import noise_pool

Timer = Callable[[int], float]  # From a number of repetitions to the seconds that they took.

HIDDEN = {"mlp": (600, 600, 600), "cnn": (128,)}
ROUNDS = 15
PEER_SCRIPT = str(Path(__file__).with_name("benchmark_peer.py"))


def mnist_stage(model: str, noise: str, steps: int = 10_000) -> Stage:
    given: Fields = {"model.name": model, "model.hidden": HIDDEN[model], "noise": noise, "train.steps": steps}
    config = completed(flattened(mnist.get_config().to_dict()) | given)
    problem = Spec(config).problem()
    stage = protocol.main_stage(problem, protocol.initial_weights(problem), protocol.main_data(problem))
    return stage._replace(run=jax.device_put(stage.run))


def seconds_for(work: Callable[[], Any], repetitions: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(repetitions):
        jax.block_until_ready(work())
    return time.perf_counter() - started


def plain_logits(weights: Weights, x: jax.Array) -> jax.Array:
    """The same network in stock JAX, with nothing of ours in it."""
    depth = len(weights) // 2
    for index in range(depth):
        kernel, bias = weights[f"layers/{index}/kernel"], weights[f"layers/{index}/bias"]
        if kernel.ndim == 4:
            x = jax.lax.conv_general_dilated(
                x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = x.reshape(-1, 12, 2, 12, 2, 64).max(axis=(2, 4)) if index == 1 else x
        else:
            x = x.reshape(len(x), -1) @ kernel
        x = jax.nn.relu(x + bias) if index < depth - 1 else x + bias
    return x


def plain_gradient_timer(stage: Stage) -> Timer:
    @jax.jit
    @jax.grad
    def gradient(weights: Weights, batch: Examples) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(plain_logits(weights, batch.x), batch.y).mean()

    batch = stage.data.take(jax.numpy.arange(stage.recipe.batch_size))
    return functools.partial(seconds_for, lambda: gradient(stage.run.prior.loc, batch))


def step_timer(stage: Stage) -> Timer:
    state, pool = _recipe.initial_state(stage.recipe, stage.run), noise_pool(stage.run.prior)

    def advance(steps: int) -> State:
        nonlocal state
        state = _recipe.advance(stage.recipe, stage.run, state, stage.data, pool, steps)
        return state

    return lambda steps: seconds_for(lambda: advance(steps))


@contextlib.contextmanager
def peer_timers(model: str) -> Iterator[dict[str, Timer]]:
    """PyTorch waits in a process of its own, so that its rounds can alternate with ours."""
    command = [PEER_PYTHON.value, PEER_SCRIPT, model]
    process: Any
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(steps: int) -> float:
            print(steps, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        if (status := process.stdout.readline().strip()) != "ready":
            print(f"  PyTorch: not measured ({status or 'it crashed'})")
        yield {"PyTorch": ask} if status == "ready" else {}


def compare(timers: dict[str, Timer], steps: int) -> None:
    """Medians over alternating rounds, as ratios to the first timer. The first round only warms up."""
    rounds = np.array([[timer(steps) / steps for timer in timers.values()] for _ in range(1 + ROUNDS)])[1:]
    baseline = next(iter(timers))
    for name, times in zip(timers, rounds.T, strict=True):
        low, ratio, high = np.percentile(times / rounds[:, 0], [25, 50, 75])
        print(
            f"  {name}: {1e3 * np.median(times):.1f} ms, {ratio:.2f} x {baseline} "
            f"(quartiles {low:.2f}, {high:.2f})"
        )


def mlp_step() -> None:
    print("MLP step, batch 256, pb_quad (target: gaussian 1.4 x)")
    ours = {noise: mnist_stage("mlp", noise) for noise in ("gaussian", "laplace")}
    with peer_timers("mlp") as peers:
        timers = {noise: step_timer(stage) for noise, stage in ours.items()}
        compare({"plain gradient": plain_gradient_timer(ours["gaussian"])} | timers | peers, steps=25)


def cnn_step() -> None:
    print("CNN step, batch 256, pb_quad (target: 0.6 x PyTorch)")
    stage = mnist_stage("cnn", "gaussian")
    with peer_timers("cnn") as peers:
        compare(
            peers | {"gaussian": step_timer(stage), "plain gradient": plain_gradient_timer(stage)}, steps=3
        )


def plain_pass_seconds(stage: Stage) -> float:
    """The fastest plain pass that we can find: ours, or stock JAX at one of several batch sizes."""
    weights, x = stage.run.prior.loc, stage.data.x / 255
    predict = jax.jit(lambda weights, x: plain_logits(weights, x).argmax(axis=1))

    def stock_pass(batches: list[jax.Array]) -> list[jax.Array]:
        return [predict(weights, batch).block_until_ready() for batch in batches]

    passes: list[Callable[[], Any]] = [
        functools.partial(stock_pass, list(x.reshape(-1, size, 28, 28, 1))) for size in (25, 250, 1000)
    ]
    passes.append(functools.partial(outputs_of, stage.recipe.network, weights, stage.data.x))
    return min(seconds_for(each) for each in passes for _ in range(2))


def certify(model: str, noise: str, target: int) -> None:
    """The variance, and so the slack, is that of a briefly trained posterior. Compilation is included."""
    stage = mnist_stage(model, noise, steps={"mlp": 1500, "cnn": 300}[model])
    recipe, run = stage.recipe, stage.run
    start = _recipe.initial_state(recipe, run)
    state = _recipe.advance(recipe, run, start, stage.data, noise_pool(run.prior), stage.steps)
    posterior = jax.block_until_ready(_recipe.distributions_of(recipe.learner, state, run.prior)[0])
    plain = plain_pass_seconds(stage)
    started = time.perf_counter()
    certificate = certificate_of(jax.random.key(0), recipe.network, posterior, run.prior, *stage.data)
    seconds, error = time.perf_counter() - started, certificate.empirical_risk
    full_draws = kl_inverse(error, math.log(1 / certificate.delta_mc) / 150_000) - error
    print(
        f"Certify {noise} {model}: {seconds:.1f} s, {seconds / plain:.1f} x a plain pass of {plain:.2f} s "
        f"(target {target} x)\n  slack {certificate.empirical_risk_upper - error:.5f} at error {error:.3f} "
        f"(target {full_draws if noise == 'gaussian' else 0.003:.5f})"
    )


def certify_own_mlp() -> None:
    """Both networks get the same briefly trained posterior. The first round, which compiles, is left out."""
    print("Certifying a user's Flax MLP against the same shipped network (target: 2 x, at equal slack)")
    stage = mnist_stage("mlp", "gaussian", steps=300)
    recipe, run = stage.recipe, stage.run
    start = _recipe.initial_state(recipe, run)
    state = _recipe.advance(recipe, run, start, stage.data, noise_pool(run.prior), stage.steps)
    posterior = _recipe.distributions_of(recipe.learner, state, run.prior)[0]
    layers = [each for width in HIDDEN["mlp"] for each in (linen.Dense(width), linen.relu)]
    own = from_flax(
        linen.Sequential([lambda x: x.reshape(len(x), -1), *layers, linen.Dense(10)]), stage.data.x
    )
    names = dict(zip(sorted(recipe.network.template), sorted(own.template), strict=True))

    def renamed(distribution: Distribution) -> Distribution:
        parts = (distribution.loc, distribution.scale)
        loc, scale = ({names[name]: array for name, array in part.items()} for part in parts)
        return Distribution(loc, scale)

    problems = {
        "shipped": (recipe.network, posterior, run.prior),
        "own": (own, renamed(posterior), renamed(run.prior)),
    }
    seconds: dict[str, list[float]] = {name: [] for name in problems}
    for turn, name in itertools.product(range(3), problems):
        started = time.perf_counter()
        found = certificate_of(jax.random.key(turn), *problems[name], *stage.data)
        seconds[name].append(time.perf_counter() - started)
        slack = found.empirical_risk_upper - found.empirical_risk
        print(f"  {name}: {seconds[name][-1]:.1f} s, slack {slack:.5f} at error {found.empirical_risk:.4f}")
    print(f"  own / shipped: {sum(seconds['own'][1:]) / sum(seconds['shipped'][1:]):.2f}")


def memory() -> None:
    print("Peak memory of `pacbayes train --config=mnist` (targets: under 2 GB, and flat)")
    cases = [("mlp", "gaussian", 300, 150_000), ("mlp", "laplace", 100, 200), ("cnn", "gaussian", 20, 50_000)]
    for model, noise, steps, terms in cases:
        for factor in (1, 10) if model == "mlp" else (1, 3):
            fields = {
                "model.name": model,
                "model.hidden": HIDDEN[model],
                "noise": noise,
                "train.steps": steps * factor,
                "certificate.mc_terms": terms * factor,
                "runtime.checkpoint_seconds": 10,
            }
            peak = command_cost(fields).gigabytes
            print(f"  {noise} {model}, {steps * factor:,} steps, {terms * factor:,} draws: {peak:.2f} GB")


SECTIONS: dict[str, Callable[[], None]] = {
    "mlp_step": mlp_step,
    "cnn_step": cnn_step,
    "certify_mlp": functools.partial(certify, "mlp", "gaussian", 20),
    "certify_cnn": functools.partial(certify, "cnn", "gaussian", 60),
    "certify_laplace_mlp": functools.partial(certify, "mlp", "laplace", 300),
    "certify_laplace_cnn": functools.partial(certify, "cnn", "laplace", 300),
    "certify_own_mlp": certify_own_mlp,
    "memory": memory,
    "many_calls": many_calls,
    "quickstart_again": quickstart_again,
    "sweep_waits": sweep_waits,
    "sweep_uci": sweep_uci,
    "sweep_mnist": sweep_mnist,
    "tables_uci": tables_uci,
    "tables_rare": tables_rare,
    "tables_large": tables_large,
    "gp_kernel": gp_kernel,
    "gp_marginal": gp_marginal,
    "gp_memory": gp_memory,
    "gp_tiles": gp_tiles,
    "gp_large": gp_large,
}
ONLY = flags.DEFINE_list("only", list(SECTIONS), "The sections to run.")
PEER_PYTHON = flags.DEFINE_string("peer_python", sys.executable, "A Python that has torch.")
flags.register_validator(ONLY, lambda names: set(names) <= set(SECTIONS), f"sections: {', '.join(SECTIONS)}")


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    try:
        for name in ONLY.value:
            SECTIONS[name]()
            sys.stdout.flush()
    except InputError as error:
        raise app.UsageError(str(error), exitcode=2) from error


if __name__ == "__main__":
    app.run(main)
