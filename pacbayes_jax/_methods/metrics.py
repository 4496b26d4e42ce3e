"""Where rows of metrics go: to metrics.jsonl, to TensorBoard, and to the user's callback."""

import contextlib
import importlib.util
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pacbayes_jax._base import user_code
from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.settings import Runtime


def check_trackers(runtime: Runtime) -> None:
    if runtime.tensorboard and importlib.util.find_spec("tensorboardX") is None:
        raise InputError(
            "runtime.tensorboard needs an extra. In the clone, run: pip install '.[tensorboard]'"
        )
    if runtime.callback != "" and not callable(user_code.load(runtime.callback)):
        raise InputError("The callback must be a function that takes one row of metrics, as a dictionary.")


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The whole rows so far. Training may be writing the next one."""
    path = folder / "metrics.jsonl"
    return [row for row in map(_row, _lines(path)) if row]


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines(keepends=True) if path.exists() else []


def _row(line: bytes) -> dict[str, Any] | None:
    try:
        return json.loads(line) if line.endswith(b"\n") else None
    except ValueError:
        return None


class MetricsLog(contextlib.AbstractContextManager["MetricsLog"]):
    """One stage's rows, in a file that all stages share. In a sweep, the callback also gets the `run`."""

    def __init__(self, folder: Path | None, stage: str, runtime: Runtime, run: str = "") -> None:
        self._path, self._stage, self._run = folder and folder / "metrics.jsonl", stage, run
        self._events = folder / "tensorboard" / stage if folder and runtime.tensorboard else None
        self._callback = None if runtime.callback == "" else user_code.load(runtime.callback)
        self._writer: Any = None

    def rewind(self, step: int) -> None:
        """Drops a torn last line, and the rows past the checkpoint, which training will write again."""
        if self._path is None:
            return
        lines = _lines(self._path)
        kept = [line for line in lines if self._survives(line, step)]
        if kept != lines or not lines:
            with atomic_write(self._path) as file:
                file.writelines(kept)

    def write(self, step: int, values: Mapping[str, float | None]) -> None:
        finite = {name: value for name, value in values.items() if value is not None and math.isfinite(value)}
        row = {"stage": self._stage, "step": step} | dict.fromkeys(values) | finite
        if self._path:
            with self._path.open("a") as file:
                file.write(json.dumps(row) + "\n")
        if self._events is not None:
            if self._writer is None:
                from tensorboardX import SummaryWriter

                self._writer = SummaryWriter(str(self._events), purge_step=step)
            for name, value in finite.items():
                self._writer.add_scalar(name, value, step)
        if self._callback is not None:
            self._callback(row | {"run": self._run} if self._run else row)

    def __exit__(self, *error: object) -> None:
        if self._writer is not None:
            self._writer.close()

    def _survives(self, line: bytes, step: int) -> bool:
        row = _row(line)
        return row is not None and (row["stage"] != self._stage or row["step"] <= step)
