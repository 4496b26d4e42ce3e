"""metrics.jsonl, and its optional copy for TensorBoard."""

import importlib.util
import json
import math
from pathlib import Path
from typing import Any

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._base.errors import InputError


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError(
            "runtime.tensorboard needs an extra. In the clone, run: pip install '.[tensorboard]'"
        )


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


class MetricsLog:
    """The rows of one stage, in a file that all stages share."""

    def __init__(self, folder: Path, stage: str, tensorboard: bool) -> None:
        self._path = folder / "metrics.jsonl"
        self._stage = stage
        self._events = folder / "tensorboard" / stage if tensorboard else None
        self._writer: Any = None

    def rewind(self, step: int) -> None:
        """Drops a torn last line, and the rows past the checkpoint, which training will write again."""
        lines = _lines(self._path)
        kept = [line for line in lines if self._survives(line, step)]
        if kept != lines or not lines:
            with atomic_write(self._path) as file:
                file.writelines(kept)

    def write(self, step: int, values: dict[str, float | None]) -> None:
        finite = {name: value for name, value in values.items() if value is not None and math.isfinite(value)}
        row = {"stage": self._stage, "step": step} | dict.fromkeys(values) | finite
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        if self._events is not None:
            if self._writer is None:
                from tensorboardX import SummaryWriter

                self._writer = SummaryWriter(str(self._events), purge_step=step)
            for name, value in finite.items():
                self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _survives(self, line: bytes, step: int) -> bool:
        row = _row(line)
        return row is not None and (row["stage"] != self._stage or row["step"] <= step)
