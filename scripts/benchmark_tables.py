"""The table sections of benchmark.py: the `table` config, untuned, beside scikit-learn's classifiers."""

import dataclasses
import functools
import json
import os
import subprocess
import sys
import tempfile
import timeit
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from benchmark_sweeps import cost_of
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from pacbayes_jax._methods.pac_bayes import protocol
from pacbayes_jax._runs.config.fields import completed, flattened
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax.bounds import holdout_bound
from pacbayes_jax.bounds._statement import rounded_up
from pacbayes_jax.certificates._network import outputs_of
from pacbayes_jax.configs import table
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._dataset import Labelled
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables.user_table import read_table
from pacbayes_jax.training._driver import Observer, Pace, Trained, train
from pacbayes_jax.training._grid import Layout

# Each file's label column, and its identifier if it has one.
UCI_FILES = {
    "agaricus-lepiota.data": ("0", ""),
    "wdbc.data": ("1", "0"),
    "breast-cancer-wisconsin.data": ("-1", "0"),
    "letter-recognition.data": ("0", ""),
    "ionosphere.data": ("-1", ""),
    "Skin_NonSkin.txt.gz": ("-1", ""),
}
DECLARED_INDEPENDENT = ("breast-cancer-wisconsin.data", "letter-recognition.data", "Skin_NonSkin.txt.gz")
BASELINES = {
    "logistic regression": LogisticRegression,
    "gradient boosting": functools.partial(HistGradientBoostingClassifier, random_state=0),
}
FOLDS, FEW_ROWS = 4, 1000  # A prior with more rows than this is validated on the first fold alone.


def table_command(path: Path, label: str, ignore: str = "") -> list[str]:
    fields = {
        "path": path,
        "label": label,
        "ignore": ignore,
        "independent": path.name in DECLARED_INDEPENDENT,
    }
    return ["train", "--config=table", *(f"--config.data.{name}={value}" for name, value in fields.items())]


def uci_problem(name: str) -> protocol.NetworkProblem:
    label, ignore = UCI_FILES[name]
    data = {"data.path": str(files.data_root("") / "uci" / name), "data.label": label, "data.ignore": ignore}
    return Spec(
        completed(
            flattened(table.get_config().to_dict())
            | data
            | {"data.independent": name in DECLARED_INDEPENDENT}
        )
    ).problem()


def rivals_errors(
    seen: Labelled[np.ndarray], unseen: Labelled[np.ndarray], problem: protocol.NetworkProblem | None = None
) -> dict[str, int]:
    """Trains the baselines and any problem's prior network on `seen`, and counts errors on `unseen`."""
    labels = {title: make().fit(*seen).predict(unseen.x) for title, make in BASELINES.items()}
    if problem:
        own = dataclasses.replace(problem, splits=dataclasses.replace(problem.splits, prior=seen))
        stage = protocol.centre_stage(own, protocol.centre_data(own))
        [trained] = train([stage], Observer(), Pace(), Layout())
        assert isinstance(trained, Trained), f"table diverged on {problem.sample.name}"
        labels["table"] = outputs_of(problem.network, trained.weights.loc, unseen.x).argmax(axis=1)
    return {title: int(np.sum(predicted != unseen.y)) for title, predicted in labels.items()}


def tables_validation() -> None:
    print("Errors in cross-validation inside the prior's rows, which is where a recipe may be developed")
    for name in UCI_FILES:
        problem = uci_problem(name)
        (x, y), errors = problem.splits.prior, Counter[str]()
        size, folds = len(y) // FOLDS, FOLDS if len(y) < FEW_ROWS else 1
        for fold in range(folds):
            is_held = np.arange(len(y)) // size == fold
            seen, unseen = (Labelled(x[rows], y[rows]) for rows in (~is_held, is_held))
            errors.update(rivals_errors(seen, unseen, problem))
        print(f"  {name}, of {size * folds:,}: {dict(errors)}", flush=True)


def tables_uci() -> None:
    print("The UCI files as they are published (targets: under 120 s, and below the majority-class error)")
    for name, columns in UCI_FILES.items():
        with tempfile.TemporaryDirectory() as workdir:
            arguments = [*table_command(files.data_root("") / "uci" / name, *columns), f"--workdir={workdir}"]
            before = os.times()
            subprocess.run(
                [sys.executable, "-m", "pacbayes_jax", *arguments], check=True, capture_output=True
            )
            *_, user, system, seconds = np.subtract(os.times(), before)
            result = json.loads(Path(workdir, "result.json").read_text())
        network = result["network"]
        print(
            f"  {name}: {network['n']:,} bound examples, majority {result['majority_class_error']:.4f}, "
            f"{seconds:.0f} s, {user + system:.0f} s of processor time\n"
            f"    stochastic network: {rounded_up(result['certificate']['bound'])}, "
            f"test error {result['test_error']['stochastic']:.4f}\n"
            f"    fixed network: {rounded_up(network['bound'])}, {network['errors']:,} errors, "
            f"test error {network['test_error']:.4f}"
        )
        problem = uci_problem(name)
        rivals = rivals_errors(problem.splits.prior, problem.splits.bound_set)
        for title, errors in rivals.items():
            bound = holdout_bound(errors, network["n"], delta=network["delta"]).bound
            print(f"    {title}: {rounded_up(bound)}, {errors:,} errors", flush=True)


def tables_large() -> None:
    print("A CSV file of 10 numeric and 5 categorical columns (target: linear time and memory)")
    rng = np.random.default_rng(0)
    for rows in (100_000, 1_000_000):
        numbers, categories = rng.normal(size=(rows, 10)), rng.integers(0, 8, (rows, 5))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.csv")
            cells = np.column_stack([numbers, categories, numbers[:, 0] > 0])
            np.savetxt(path, cells, ["%.5f"] * 10 + ["kind%d"] * 5 + ["%d"], delimiter=",")
            cost, megabytes = cost_of(table_command(path, "-1")), path.stat().st_size / 1e6
            readers = (
                functools.partial(read_table, path, Reading(label="-1")),
                functools.partial(pd.read_csv, path, header=None),
            )
            ours, theirs = np.median(
                [[timeit.timeit(each, number=1) for each in readers] for _ in range(7)], axis=0
            )
        print(
            f"  {rows:,} rows, {megabytes:.0f} MB: {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB; reading "
            f"alone {ours:.2f} s, {ours / theirs:.1f} x pandas.read_csv",
            flush=True,
        )
