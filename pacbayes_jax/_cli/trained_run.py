"""Finds the trained run that a --workdir stands for."""

import logging
from pathlib import Path

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.store.manifest import SweepFolder
from pacbayes_jax._experiment.store.stored import StoredRun, read_run
from pacbayes_jax._experiment.sweep import selection
from pacbayes_jax._experiment.sweep.standing import standing

_log = logging.getLogger(__name__)


def trained_run(workdir: Path, supplied: Fields, doing: str) -> StoredRun:
    """A sweep stands for its winner, and the result is corrected for any search."""
    if (workdir / "sweep.json").exists():
        if not (workdir / "result.json").exists():
            raise InputError(f"The sweep in {workdir} has not finished. Resume it, or give one run's folder.")
        _, winner = selection.sole_winner(selection.pools(SweepFolder(workdir).entries(), ()), workdir)
        _log.info("%s the winner, run %s", doing, winner.id)
        workdir = winner.folder
    run = read_run(workdir, supplied)
    if run.stored_config["space"] != "weights":
        raise InputError(
            f"{workdir} holds a bound that keeps no predictor. Give a trained run, as pacbayes train makes."
        )
    return run._replace(result=standing(workdir, run.result))
