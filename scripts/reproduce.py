"""Runs the reproductions of "PAC-Bayes with Backprop", and writes its three tables beside ours.

python scripts/reproduce.py --workdir=DIR [--size=smoke|cpu|overnight|paper] [--only=uci_table]
                            [--scheduler=ADDRESS]

The same command resumes. DIR/tables.md has whatever has finished.
"""

import dataclasses
from pathlib import Path
from typing import Any

from absl import app, flags, logging

from pacbayes_jax._cli import main as cli
from pacbayes_jax._report import formats, tables
from pacbayes_jax._report.files import read_runs
from pacbayes_jax._report.spread import spread
from pacbayes_jax._runs.store.folder import Folder
from pacbayes_jax._runs.sweep.selection import Pool, pools
from pacbayes_jax.bounds._statement import percentage, rounded_up

Row = dict[str, Any]

# The folder's name: the command, the config, and further flags.
COMMANDS = {
    "uci_table": ("sweep", "uci_table"),
    "prior_scale_grid": ("sweep", "prior_scale_grid"),
    "mnist_table": ("sweep", "mnist_table"),
    "binary_mnist_table": ("sweep", "binary_mnist_table"),
    "mnist_learnt": ("train", "mnist_best:mlp"),
    "binary_mnist_learnt": ("train", "mnist_best:binary_mlp"),
    "mnist_as_published": ("train", "mnist_as_published"),
    "binary_mnist_as_published": ("train", "mnist_as_published", "--config.data.binary=true"),
}
# For a config that has no sizes.
SMOKE = ("data.train_size=1000", "prior.steps=10", "train.steps=5", "certificate.mc_terms=1000")

# The paper's own figures: (test error, bound).
PAPER_MNIST = {"mnist": (0.014, 0.023), "binary_mnist": (0.015, 0.022)}
UCI_OBJECTIVES = ("pb_lambda", "pb_quad", "bbb", "sgd")
PAPER_UCI = {
    "uci/mushroom": ((0.0, 0.0), (0.0, 0.0), (0.0, None), (0.0, None)),
    "uci/breast": ((0.047, 0.051), (0.029, 0.134), (0.047, None), (0.065, None)),
    "uci/avsb": ((0.0, 0.013), (0.0, 0.052), (0.0, None), (0.0, None)),
    "uci/ionosphere": ((0.110, 0.224), (0.117, 0.420), (0.145, None), (0.110, None)),
    "uci/skin": ((0.001, 0.001), (0.001, 0.001), (0.002, None), (0.002, None)),
}


def finished_pools(folder: Path) -> list[Pool]:
    return pools(*read_runs(folder)) if (folder / "result.json").exists() else []


def mnist_row(label: str, steps: int, bound: object, holds: str, errors: dict[str, float]) -> Row:
    return {"source": label, "steps": f"{steps:,}", "bound": bound, "a certificate?": holds} | {
        f"{name} test error": spread([errors.get(name)]) for name in ("stochastic", "mean")
    }


def as_published_rows(folder: Path) -> list[Row]:
    result = Folder(folder).read_json("result.json")
    if not result or result["diverged"]:
        return []
    steps = read_runs(folder)[0][0].fields["train.steps"]
    published, errors = result["as_published"], result["test_error"]
    true = published["true_certificate"]
    holds = f"yes, at {percentage(true['delta'], true['delta_mc'])}"
    return [
        mnist_row(
            "Ours, by the released procedure", steps, f"{published['mean_objective']:.4f}", "no", errors
        ),
        mnist_row(
            "The same posterior, against the initial prior", steps, rounded_up(true["bound"]), holds, errors
        ),
    ]


def data_free_rows(folder: Path) -> list[Row]:
    """The winner is picked across cells, so it pays for the whole sweep."""
    rows = []
    for pool in finished_pools(folder):
        runs = [run for run in pool.entries if run.fields["prior.fraction"] == 0]
        winner = dataclasses.replace(pool, entries=runs).winner()
        if winner and (pool.scope, pool.kind.label) == ("overall", "certificate"):
            [run] = winner
            steps, errors = (
                run.fields["train.steps"],
                (Folder(run.folder).read_json("result.json") or {})["test_error"],
            )
            bound, holds = rounded_up(pool.score(winner)), "chosen adaptively" if pool.is_adaptive else "yes"
            rows.append(mnist_row("Ours, data-free prior", steps, bound, holds, errors))
    return rows


def learnt_rows(folder: Path) -> list[Row]:
    result = Folder(folder).read_json("result.json")
    if not result or result["diverged"]:
        return []
    fields = read_runs(folder)[0][0].fields
    bound, holdout = (rounded_up(result[kind]["bound"]) for kind in ("certificate", "holdout"))
    return [
        mnist_row("Ours, learnt prior", fields["train.steps"], bound, "yes", result["test_error"]),
        mnist_row("That prior's mean network", fields["prior.steps"], holdout, "a hold-out bound", {}),
    ]


def mnist_table(workdir: Path, name: str) -> tables.Listing:
    error, bound = PAPER_MNIST[name]
    paper = mnist_row("The paper", 1_000_000, bound, "no", {}) | {"mean test error": error}
    rows = [
        paper,
        *as_published_rows(workdir / f"{name}_as_published"),
        *data_free_rows(workdir / f"{name}_table"),
        *learnt_rows(workdir / f"{name}_learnt"),
    ]
    return tables.Listing(rows, [])


def beside_data_free(cells: list[Pool], name: str, objective: str) -> Row:
    """Only the size `overnight` runs a learnt prior and the released procedure, both with pb_quad."""
    own = [pool for pool in cells if (pool.labels["data.name"], objective) == (name, "pb_quad")]
    learnt = [pool.bound(run) for pool in own if pool.labels.get("prior.fraction") for run in pool.winner()]
    released = [
        (Folder(run.folder).read_json("result.json") or {}).get("as_published") or {}
        for pool in own
        for run in pool.entries
    ]
    return {
        "learnt prior": spread(learnt, is_bound=True),
        "released procedure (no certificate)": spread([each.get("mean_objective") for each in released]),
    }


def uci_table(workdir: Path) -> tables.Listing:
    cells = [pool for pool in finished_pools(workdir / "uci_table") if pool.scope == "cell"]
    ours = [row for row in tables.winners(cells).rows if not row.get("prior.fraction")]
    rows = []
    for name, figures in PAPER_UCI.items():
        for objective, (error, bound) in zip(UCI_OBJECTIVES, figures, strict=True):
            matches = [row for row in ours if (row["data.name"], row["objective"]) == (name, objective)]
            for row in matches or [{}]:
                predictor = "mean" if objective == "sgd" else "stochastic"
                rows.append(
                    {"data": name.removeprefix("uci/"), "objective": objective}
                    | {"paper's test error": error, "paper's bound": bound, "setting": row.get("setting")}
                    | {"test error": row.get(f"{predictor} test error"), "certificate": row.get("bound")}
                    | {"fixed network": row.get("fixed network's bound")}
                    | beside_data_free(cells, name, objective)
                    | {"failed": row.get("failed")}
                )
    return tables.Listing(rows, [])


WORKDIR = flags.DEFINE_string("workdir", None, "The folder of all the reproductions.", required=True)
SIZE = flags.DEFINE_enum(
    "size", "cpu", ["smoke", "cpu", "overnight", "paper"], "How much of the paper's protocol to run."
)
ONLY = flags.DEFINE_list("only", list(COMMANDS), "The reproductions to run.")
SCHEDULER = flags.DEFINE_string("scheduler", None, "A Dask scheduler for the sweeps.")
flags.register_validator(ONLY, lambda names: set(names) <= set(COMMANDS), f"names: {', '.join(COMMANDS)}")


def main(_: list[str]) -> int:
    logging.set_verbosity(logging.WARNING)
    workdir = Path(WORKDIR.value).expanduser()
    for name in ONLY.value:
        command, config, *others = COMMANDS[name]
        if command == "sweep" and SCHEDULER.value is not None:
            others.append(f"--scheduler={SCHEDULER.value}")
        if ":" not in config:
            config += f":{SIZE.value}"
        elif SIZE.value == "smoke":
            others += [f"--config.{setting}" for setting in SMOKE]
        if status := cli.main([command, f"--config={config}", f"--workdir={workdir / name}", *others]):
            return status
    titled = {
        "Table 1: MNIST": mnist_table(workdir, "mnist"),
        "Table 2: binary MNIST": mnist_table(workdir, "binary_mnist"),
        "Table 3: UCI": uci_table(workdir),
    }
    text = "\n".join(f"## {title}\n\n{formats.markdown(table)}" for title, table in titled.items())
    workdir.mkdir(parents=True, exist_ok=True)
    (workdir / "tables.md").write_text(text, encoding="utf-8")
    print(text)
    return 0


if __name__ == "__main__":
    app.run(main)
