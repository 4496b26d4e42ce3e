"""Times sweeps against single runs, as whole commands with their start-up and certificates."""

import itertools
from typing import Any

from benchmark_timing import Cost, command_cost

UCI = {"data.name": "uci/breast", "data.train_size": 0, "model.hidden": (64, 32), "train.steps": 2000}
UCI_GRID: dict[str, list[Any]] = {
    "prior.scale": [0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1],
    "train.learning_rate": [0.001, 0.002, 0.005, 0.01],
    "seed": [0, 1],
}
TRAIN = ["train", "--config=mnist"]


def sweep_cost(fields: dict[str, Any], grid: dict[str, list[Any]]) -> Cost:
    flags = [f"--sweep={path}={','.join(map(str, values))}" for path, values in grid.items()]
    return command_cost(["sweep", "--config=mnist", *flags], fields)


def sweep_uci() -> None:
    """A sweep of 64 small networks, against 64 commands that each compile anew, of which 8 are run."""
    sweep = sweep_cost(UCI, UCI_GRID)
    points = list(itertools.product(*UCI_GRID.values()))[::9]
    alone = [command_cost(TRAIN, UCI | dict(zip(UCI_GRID, point, strict=True))).seconds for point in points]
    print(f"  The sweep: {sweep.seconds:.1f} s, {sweep.gigabytes:.2f} GB")
    print(
        f"  A command: {min(alone):.1f} to {max(alone):.1f} s; 64 take {8 * sum(alone) / sweep.seconds:.1f} x"
    )


def sweep_mnist() -> None:
    """A run in a sweep of three MNIST networks, against a run alone."""
    short = {"data.train_size": 5000, "certificate.mc_terms": 5000}
    for model, hidden, steps in (("mlp", (600, 600, 600), 500), ("cnn", (128,), 40)):
        fields = short | {"model.name": model, "model.hidden": hidden, "train.steps": steps}
        each = sweep_cost(fields, {"prior.scale": [0.01, 0.02, 0.03]}).seconds / 3
        print(f"  {model}: {each:.1f} s, {each / command_cost(TRAIN, fields).seconds:.2f} x", flush=True)
