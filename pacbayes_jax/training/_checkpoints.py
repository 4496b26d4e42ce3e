"""One training stage's checkpoints, each a flat dictionary of named arrays in `<folder>/<step>`."""

import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._base.errors import InputError
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.training._step import State

_log = logging.getLogger(__name__)

_KEPT = 2  # One to fall back on, should a power cut damage the newest.
_METADATA_BYTES = 2**18
_ARCHIVE = "arrays.npz"  # In a multi-process job, Orbax would write NumPy arrays from the first host alone.


class Snapshot(NamedTuple):
    """Holds the centre too, so that a library upgrade that initialises differently cannot move the prior."""

    centre: Weights
    state: State
    seconds: np.float32


def save(folder: Path, snapshot: Snapshot) -> None:
    """Writes to a temporary folder and renames it, so a numbered folder is a finished one."""
    arrays = {name: np.asarray(array) for name, array in _named(snapshot).items()}
    step = int(snapshot.state.step)
    folder.mkdir(parents=True, exist_ok=True)
    _prune(folder, step)
    try:
        if jax.process_count() > 1:
            _save_archive(folder / str(step), arrays)
            return
        _check_room(folder, sum(array.nbytes for array in arrays.values()))
        with _checkpointer() as checkpointer:
            checkpointer.save(folder.resolve() / str(step), arrays, force=True)
    except ValueError as error:  # How TensorStore reports a failed write.
        raise OSError(str(error).partition(" [")[0]) from error
    finally:
        _prune(folder, step)


def restore(folder: Path, fresh: Snapshot) -> Snapshot:
    """The newest checkpoint that can be read, or `fresh` if none was ever taken."""
    saved = _newest_first(folder)
    template = {name: np.asarray(array) for name, array in _named(fresh).items()}
    for path in saved:
        try:
            arrays = _read(path, template)
            leaves = [np.asarray(arrays[name]).reshape(array.shape) for name, array in template.items()]
            return jax.tree.unflatten(jax.tree.structure(fresh), leaves)
        except Exception as error:  # Orbax has no one exception for a damaged checkpoint.
            _log.warning("Skipping the unreadable checkpoint %s: %s", path, str(error).partition(" [")[0])
    if saved:
        raise InputError(f"No checkpoint in {folder} can be read. Restore it, or delete it to train again.")
    return fresh


def newest_step(folder: Path) -> int:
    return max((int(path.name) for path in _newest_first(folder)), default=0)


def _save_archive(path: Path, arrays: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    partial.mkdir()
    with atomic_write(partial / _ARCHIVE) as file:
        np.savez(file, allow_pickle=False, **arrays)
    shutil.rmtree(path, ignore_errors=True)
    partial.rename(path)


def _read(path: Path, template: dict[str, np.ndarray]) -> dict[str, Any]:
    if (path / _ARCHIVE).exists():
        with np.load(path / _ARCHIVE, allow_pickle=False) as archive:  # NumPy forgets types such as bfloat16.
            return {name: archive[name].view(array.dtype) for name, array in template.items()}
    with _checkpointer() as checkpointer:
        return checkpointer.restore(path.resolve(), template)


def _prune(folder: Path, step: int) -> None:
    """Removes old checkpoints, unfinished ones, and any past `step`, which `restore` found unreadable."""
    kept = [path for path in _newest_first(folder) if int(path.name) <= step][:_KEPT]
    for path in folder.iterdir():
        if path not in kept:
            shutil.rmtree(path, ignore_errors=True)


def _check_room(folder: Path, size: int) -> None:
    """Meets a full disk or quota here, as one OSError. Inside Orbax, each failed array prints a traceback."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(size + _METADATA_BYTES))


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and most calls of `fit` keep no checkpoints.

    # Each host of a multi-process job trains runs of its own, so none may wait for another.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _newest_first(folder: Path) -> list[Path]:
    numbered = [path for path in folder.glob("*") if path.name.isdigit()]
    return sorted(numbered, key=lambda path: -int(path.name))


def _named(snapshot: Snapshot) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/").replace("/", "-"): array
        for path, array in jax.tree.leaves_with_path(snapshot)
    }
