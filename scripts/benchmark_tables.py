"""The table sections of benchmark.py: the `table` config, untuned, beside scikit-learn's classifiers."""

import functools
import tempfile
import timeit
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from benchmark_timing import command_cost
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from pacbayes_jax._methods.pac_bayes import protocol
from pacbayes_jax._methods.pac_bayes.runs import Centre, Runs
from pacbayes_jax._runs.config.fields import completed, flattened
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax.certificates._network import outputs_of
from pacbayes_jax.configs import table
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables.user_table import read_table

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
RIVALS = {
    "logistic regression": LogisticRegression,
    "gradient boosting": functools.partial(HistGradientBoostingClassifier, random_state=0),
}
SEEDS = range(5)


def table_problem(path: Path, seed: int, **data: object) -> protocol.NetworkProblem:
    fields = {"data.path": str(path), "data.seed": seed, "seed": seed, "runtime.progress": False} | data
    return Spec(completed(flattened(table.get_config().to_dict()) | fields)).problem()


def compare(title: str, problems: Iterable[protocol.NetworkProblem]) -> None:
    """All learn from the prior's rows, and are tried on the bound examples. Balanced ones get two figures."""
    found, seconds = defaultdict(list), []
    for problem in problems:
        (x, y), weights = problem.bound_set, problem.method.train.class_weight or None
        labels = {
            name: make(class_weight=weights).fit(*problem.prior_set).predict(x)
            for name, make in RIVALS.items()
        }
        [centre] = Runs([problem]).centres()
        assert isinstance(centre, Centre), f"table diverged on {title}"
        labels["table"] = outputs_of(problem.network, centre.weights, x).argmax(axis=1)
        seconds.append(centre.seconds)
        for name, own in labels.items():
            found[name].append(
                [np.mean(own[y == k] == k) for k in (1, 0)] if weights else [np.mean(own != y)]
            )
    print(f"  {title}, {np.mean(seconds):.0f} s for the prior")
    for name, figures in found.items():
        pairs = zip(np.mean(figures, axis=0), stats.sem(figures), strict=True)
        print(f"    {name}: {', '.join(f'{mean:.5f} ± {error:.5f}' for mean, error in pairs)}", flush=True)


def tables_uci() -> None:
    """Errors over five splits, with standard errors."""
    for name, (label, ignore) in UCI_FILES.items():
        data = {"data.label": label, "data.ignore": ignore, "data.independent": name in DECLARED_INDEPENDENT}
        compare(name, (table_problem(files.data_root("") / "uci" / name, seed, **data) for seed in SEEDS))


def tables_rare() -> None:
    """Sensitivity and specificity with balanced classes, where 5% of noisy rows are positive."""
    rng, fields = np.random.default_rng(0), {"data.label": "y", "train.class_weight": "balanced"}
    for rows, columns, is_linear in ((2000, 10, True), (10_000, 30, True), (4000, 15, False)):
        x = rng.normal(size=(rows, columns))
        risk = (
            x[:, :4].sum(axis=1) / 2 if is_linear else x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] / 2
        )
        risk += rng.normal(size=rows)
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "rare.npz"), x=x, y=risk > np.quantile(risk, 0.95))
            title = f"{rows:,} x {columns}, {'linear' if is_linear else 'curved'}"
            compare(title, (table_problem(path, seed, **fields) for seed in SEEDS))


def tables_large() -> None:
    """A CSV file of 10 numeric and 5 categorical columns."""
    rng = np.random.default_rng(0)
    for rows in (100_000, 1_000_000):
        numbers, categories = rng.normal(size=(rows, 10)), rng.integers(0, 8, (rows, 5))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.csv")
            cells = np.column_stack([numbers, categories, numbers[:, 0] > 0])
            np.savetxt(path, cells, ["%.5f"] * 10 + ["kind%d"] * 5 + ["%d"], delimiter=",")
            cost = command_cost(["train", "--config=table"], {"data.path": path, "data.label": "-1"})
            megabytes = path.stat().st_size / 1e6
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
