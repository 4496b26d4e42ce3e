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
from pacbayes_jax._report import columns, formats, notes, papers, tables
from pacbayes_jax._report.files import read_runs
from pacbayes_jax._report.spread import spread
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep.selection import Pool, pools
from pacbayes_jax.bounds._statement import percentage, rounded_up

Row = dict[str, Any]

# The folder's name: the command, the config, and further flags.
COMMANDS = {
    "uci_table": ("sweep", "uci_table"),
    "prior_scale_grid": ("sweep", "prior_scale_grid"),
    "mnist_table": ("sweep", "mnist_table"),
    "binary_mnist_table": ("sweep", "binary_mnist_table"),
    "mnist_self_tuned": ("train", "mnist_data_free_best:mlp"),
    "binary_mnist_self_tuned": ("train", "mnist_data_free_best:mlp", "--config.data.binary=true"),
    "uci_self_tuned": ("sweep", "uci_self_tuned"),
    "mnist_learnt": ("train", "mnist_best:mlp"),
    "binary_mnist_learnt": ("train", "mnist_best:binary_mlp"),
    "mnist_as_published": ("train", "mnist_as_published"),
    "binary_mnist_as_published": ("train", "mnist_as_published", "--config.data.binary=true"),
}
# For a config that has no sizes.
SMOKE = ("data.train_size=1000", "prior.steps=10", "train.steps=5", "certificate.mc_terms=1000")


def finished_pools(folder: Path) -> list[Pool]:
    return pools(*read_runs(folder)) if (folder / "result.json").exists() else []


def evidence_of(run: Entry) -> Any:
    return run.record and run.record.evidence


def finished_run(folder: Path) -> Entry | None:
    return next((run for pool in finished_pools(folder) for run in pool.entries if evidence_of(run)), None)


def mnist_row(label: str, run: Entry, bound: object, holds: str) -> Row:
    errors = evidence_of(run).test_error
    return {
        "source": label,
        "steps": f"{run.fields['train.steps']:,}",
        "bound": bound,
        "a certificate?": holds,
        "stochastic test error": spread([errors.stochastic]),
        "mean test error": spread([errors.mean]),
        "departures from the paper": "; ".join(papers.departures(run.fields)),
    }


def as_published_rows(folder: Path) -> list[Row]:
    if not (run := finished_run(folder)):
        return []
    published = evidence_of(run).as_published
    true = published.true_certificate
    holds = f"yes, at {percentage(true.delta, true.delta_mc)}"
    return [
        mnist_row("Ours, by the released procedure", run, f"{published.mean_objective:.4f}", "no"),
        mnist_row("The same posterior, against the initial prior", run, rounded_up(true.bound), holds),
    ]


def data_free_rows(folder: Path) -> list[Row]:
    """The winner is picked across cells, so it pays for the whole sweep."""
    rows = []
    for pool in finished_pools(folder):
        runs = [run for run in pool.entries if run.fields["prior.fraction"] == 0]
        winner = dataclasses.replace(pool, entries=runs).winner()
        if winner and (pool.scope, pool.kind.label) == ("overall", "certificate"):
            [run] = winner
            holds = "chosen adaptively" if pool.is_adaptive else "yes"
            rows.append(mnist_row("Ours, data-free prior", run, rounded_up(pool.score(winner)), holds))
    return rows


def self_tuned_rows(folder: Path) -> list[Row]:
    if not (run := finished_run(folder)):
        return []
    label, bound = "Ours, data-free prior and Kronecker posterior", evidence_of(run).certificate.bound
    return [mnist_row(label, run, rounded_up(bound), "yes")]


def learnt_rows(folder: Path) -> list[Row]:
    if not (run := finished_run(folder)):
        return []
    evidence = evidence_of(run)
    row = mnist_row("Ours, learnt prior", run, rounded_up(evidence.certificate.bound), "yes")
    of_prior = {"source": "That prior's mean network", "steps": f"{run.fields['prior.steps']:,}"}
    of_prior |= {"bound": str(rounded_up(evidence.holdout.bound)), "a certificate?": "a hold-out bound"}
    return [row, of_prior]


def mnist_table(workdir: Path, name: str, number: int) -> tables.Listing:
    error, bound = papers.MNIST[number]
    paper = {"source": "The paper", "steps": "1,000,000", "bound": bound, "a certificate?": "no"}
    rows = [
        paper | {"mean test error": error},
        *as_published_rows(workdir / f"{name}_as_published"),
        *data_free_rows(workdir / f"{name}_table"),
        *self_tuned_rows(workdir / f"{name}_self_tuned"),
        *learnt_rows(workdir / f"{name}_learnt"),
    ]
    return tables.listing(rows, [])


def beside_data_free(cells: list[Pool], name: str, objective: str) -> Row:
    """Only the size `overnight` runs a learnt prior and the released procedure, both with pb_quad."""
    own = [pool for pool in cells if (pool.labels["data.name"], objective) == (name, "pb_quad")]
    learnt = [pool.bound(run) for pool in own if pool.labels.get("prior.fraction") for run in pool.winner()]
    found = filter(None, (evidence_of(run) for pool in own for run in pool.entries))
    released = [each.as_published.mean_objective for each in found if each.as_published]
    return {"learnt prior": spread(learnt, is_bound=True), columns.RELEASED_FIGURE: spread(released)}


def uci_table(workdir: Path) -> tables.Listing:
    cells = [pool for pool in finished_pools(workdir / "uci_table") if pool.scope == "cell"]
    ours = [row for row in tables.winners(cells).rows if not row.get("prior.fraction")]
    self_tuned = tables.winners(finished_pools(workdir / "uci_self_tuned")).rows
    rows: list[Row] = []
    for name, figures in papers.UCI.items():
        for objective, (error, bound) in zip(papers.UCI_OBJECTIVES, figures, strict=True):
            matches = [row for row in ours if (row["data.name"], row["objective"]) == (name, objective)]
            for row in matches or [{}]:
                predictor = "mean" if objective == "sgd" else "stochastic"
                rows.append(
                    {"data": name.removeprefix("uci/"), "objective": objective}
                    | {"paper's test error": error, "paper's bound": bound, "setting": row.get("setting")}
                    | {"test error": row.get(f"{predictor} test error"), "certificate": row.get("bound")}
                    | {"fixed network": row.get("fixed network's bound")}
                    | beside_data_free(cells, name, objective)
                    | {"failed": row.get("failed"), "paper's protocol": row.get("paper's protocol")}
                )
        for row in (row for row in self_tuned if row["data.name"] == name):
            rows.append(
                dict.fromkeys(rows[-1])
                | {"data": name.removeprefix("uci/"), "objective": "ours, self-tuned"}
                | {"test error": row.get("stochastic test error"), "certificate": row.get("bound")}
                | {"fixed network": row.get("fixed network's bound"), "paper's protocol": "NO"}
            )
    return tables.Listing(rows, notes.of_papers(cells))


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
        "Table 1: MNIST": mnist_table(workdir, "mnist", 1),
        "Table 2: binary MNIST": mnist_table(workdir, "binary_mnist", 2),
        "Table 3: UCI": uci_table(workdir),
    }
    text = "\n".join(f"## {title}\n\n{formats.markdown(table)}" for title, table in titled.items())
    workdir.mkdir(parents=True, exist_ok=True)
    (workdir / "tables.md").write_text(text, encoding="utf-8")
    print(text)
    return 0


if __name__ == "__main__":
    app.run(main)
