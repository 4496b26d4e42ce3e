"""Keeps EP's state in a file between sweeps, so that a killed run goes on as if it had never stopped."""

import hashlib
import logging
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax.gp._marginal.gaussian import Sites
from pacbayes_jax.gp._marginal.orthant import Orthant
from pacbayes_jax.gp._tiles import places

_log = logging.getLogger(__name__)


class EpState(NamedTuple):
    """What a sweep starts from. It holds no verdict, so only a sweep can find that the sites converged."""

    sweep: int
    sites: Sites
    is_warm: bool  # Whether the first sites came from a smaller problem.
    damping: float
    last_step: np.ndarray
    last_value: float


class Checkpoint:
    """The state of one problem. With no `path`, nothing is kept. The caller holds the folder's lock."""

    def __init__(self, path: Path | None, problem: Orthant) -> None:
        self._path, self._key = path, _digest(problem) if path else ""

    def load(self) -> EpState | None:
        if self._path is None or not self._path.exists():
            return None
        try:
            with self._path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                if str(arrays["key"]) != self._key:
                    _log.warning("Starting EP again, since %s is for another kernel or labels", self._path)
                    return None
                state = EpState(
                    sweep=int(arrays["sweep"]),
                    sites=Sites(*arrays["sites"]),
                    is_warm=bool(arrays["is_warm"]),
                    damping=float(arrays["damping"]),
                    last_step=arrays["last_step"],
                    last_value=float(arrays["last_value"]),
                )
        except (OSError, ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile) as error:
            _log.warning("Starting EP again, since %s is damaged: %s", self._path, error)
            return None
        _log.info("Resuming EP at sweep %d", state.sweep)
        return state

    def save(self, state: EpState) -> None:
        if self._path:
            with atomic_write(self._path) as file:
                np.savez(file, allow_pickle=False, key=self._key, **state._asdict())


def _digest(problem: Orthant) -> str:
    """Hashes every number that EP reads. `scale` holds the labels, the likelihood and the jitter."""
    digest = hashlib.sha256(problem.scale.tobytes() + problem.is_repeat.tobytes())
    digest.update(problem.centre.tobytes() * bool(problem.centre.any()))
    for _, _, rows, columns in places(len(problem.scale)):
        digest.update(problem.kernel[rows, columns].tobytes(order="F"))
    return digest.hexdigest()
