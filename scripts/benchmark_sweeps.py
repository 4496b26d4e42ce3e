"""The sweep sections of benchmark.py. They time whole commands, start-up and certificates included."""

import itertools
import subprocess
import sys
import tempfile
from typing import Any, NamedTuple

# A child's peak starts at its parent's size, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if done.returncode:
    sys.exit(done.stderr)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - started, peak / 1e9)
"""

UCI = {"data.name": "uci/breast", "data.train_size": 0, "model.hidden": (64, 32), "train.steps": 2000}
UCI_GRID: dict[str, list[Any]] = {
    "prior.scale": [0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1],
    "train.learning_rate": [0.001, 0.002, 0.005, 0.01],
    "seed": [0, 1],
}


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def command_cost(fields: dict[str, Any], grid: dict[str, list[Any]] | None = None) -> Cost:
    """Of `pacbayes train --config=mnist` with these overrides, or of `pacbayes sweep` over the grid."""
    flags = [f"--config.{path}={value}" for path, value in fields.items()]
    flags += [f"--sweep={path}={','.join(map(str, values))}" for path, values in (grid or {}).items()]
    return cost_of(["sweep" if grid else "train", "--config=mnist", *flags])


def cost_of(arguments: list[str]) -> Cost:
    """Of a `pacbayes` command, in a new folder and with an empty kernel cache."""
    with tempfile.TemporaryDirectory() as folder:
        places = [f"--workdir={folder}/run", f"--config.runtime.kernel_cache={folder}/kernels"]
        command = ["pacbayes_jax", *arguments, *places]
        output = subprocess.check_output([sys.executable, "-c", _MEASURE, sys.executable, "-m", *command])
    return Cost(*map(float, output.split()))


def sweep_uci() -> None:
    print("A UCI grid of 2,000 steps (targets: 10 x faster than train commands; linear time, flat memory)")
    small = command_cost(UCI, UCI_GRID)
    print(f"  64 runs: {small.seconds:.1f} s, {small.gigabytes:.2f} GB", flush=True)
    alone = sum(
        command_cost(UCI | dict(zip(UCI_GRID, values, strict=True))).seconds
        for values in itertools.product(*UCI_GRID.values())
    )
    print(f"  64 train commands: {alone:.1f} s, {alone / small.seconds:.1f} x the sweep", flush=True)
    large = command_cost(UCI, UCI_GRID | {"seed": list(range(20))})
    print(
        f"  640 runs: {large.seconds:.1f} s, {large.seconds / small.seconds:.1f} x the time of 64; "
        f"{large.gigabytes:.2f} GB, {large.gigabytes / small.gigabytes:.2f} x the memory"
    )


def sweep_mnist() -> None:
    print("A grid of 3 MNIST networks (target: 1.0 x a single run, per run)")
    short = {"data.train_size": 5000, "certificate.mc_terms": 5000}
    for model, hidden, steps in (("mlp", (600, 600, 600), 500), ("cnn", (128,), 40)):
        fields = short | {"model.name": model, "model.hidden": hidden, "train.steps": steps}
        alone = command_cost(fields).seconds
        each = command_cost(fields, {"prior.scale": [0.01, 0.02, 0.03]}).seconds / 3
        print(
            f"  {model}, {steps} steps: {each:.1f} s per run, {each / alone:.2f} x a single run", flush=True
        )
