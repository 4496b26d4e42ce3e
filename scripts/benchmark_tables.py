"""The table sections of benchmark.py: whole `pacbayes train --config=table` commands, with no tuning."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from benchmark_sweeps import cost_of

from pacbayes_jax.bounds._statement import rounded_up
from pacbayes_jax.data import _files as files

# Each file's label column, and its identifier if it has one.
UCI_FILES = {
    "agaricus-lepiota.data": ("0", ""),
    "wdbc.data": ("1", "0"),
    "breast-cancer-wisconsin.data": ("-1", "0"),
    "letter-recognition.data": ("0", ""),
    "ionosphere.data": ("-1", ""),
    "Skin_NonSkin.txt.gz": ("-1", ""),
}


def table_command(path: Path, label: str, ignore: str = "") -> list[str]:
    fields = {"path": path, "label": label, "ignore": ignore}
    return ["train", "--config=table", *(f"--config.data.{name}={value}" for name, value in fields.items())]


def tables_uci() -> None:
    print("The UCI files as they are published (targets: under 120 s, and below the majority-class error)")
    for name, columns in UCI_FILES.items():
        with tempfile.TemporaryDirectory() as workdir:
            arguments = [*table_command(files.data_root("") / "uci" / name, *columns), f"--workdir={workdir}"]
            started = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "pacbayes_jax", *arguments], check=True, capture_output=True
            )
            seconds, result = (
                time.perf_counter() - started,
                json.loads(Path(workdir, "result.json").read_text()),
            )
        certificate = result["certificate"]
        print(
            f"  {name}: {rounded_up(certificate['bound'])} on {certificate['n']:,} examples, "
            f"majority {result['majority_class_error']:.4f}, "
            f"test error {result['test_error']['stochastic']:.4f}, {seconds:.0f} s",
            flush=True,
        )


def tables_large() -> None:
    print("A CSV file of 10 numeric and 5 categorical columns (target: linear time and memory)")
    rng = np.random.default_rng(0)
    for rows in (100_000, 1_000_000):
        numbers, categories = rng.normal(size=(rows, 10)), rng.integers(0, 8, (rows, 5))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.csv")
            table = np.column_stack([numbers, categories, numbers[:, 0] > 0])
            np.savetxt(path, table, ["%.5f"] * 10 + ["kind%d"] * 5 + ["%d"], delimiter=",")
            cost, megabytes = cost_of(table_command(path, "-1")), path.stat().st_size / 1e6
        print(
            f"  {rows:,} rows, {megabytes:.0f} MB: {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB", flush=True
        )
