"""Finds the run that a folder stands for, and makes its predictor of the code that the user supplies."""

import dataclasses
import logging
from pathlib import Path

from pacbayes_jax._base.code_hashes import code_hash, source_hash
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.user_code import is_named_code
from pacbayes_jax._methods import encoding
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._methods.pac_bayes.networks import code_match
from pacbayes_jax._methods.predictors import NetworkPredictor, Predictor, predictor_of
from pacbayes_jax._runs.config.fields import Fields, Role, paths_playing, space_of
from pacbayes_jax._runs.store import migrate
from pacbayes_jax._runs.store.manifest import SweepFolder
from pacbayes_jax._runs.store.stored import StoredRun, read_run
from pacbayes_jax._runs.sweep import selection
from pacbayes_jax._runs.sweep.correction import corrected
from pacbayes_jax.models._comparison import Match

_log = logging.getLogger(__name__)

NO_RECORD = "This folder has no record of its model's code, so an edit to that would go unnoticed."


def corrected_run(path: Path, supplied: Fields) -> StoredRun:
    run = read_run(path, supplied)
    return run._replace(record=corrected(path, run.record))


def trained_run(workdir: Path, supplied: Fields, doing: str) -> StoredRun:
    """A sweep stands for its winner."""
    if (workdir / "sweep.json").exists():
        if not (workdir / "result.json").exists():
            raise InputError(f"The sweep in {workdir} has not finished. Resume it, or give one run's folder.")
        _, winner = selection.sole_winner(selection.pools(SweepFolder(workdir).entries(), ()), workdir)
        _log.info("%s the winner, run %s", doing, winner.id)
        workdir = winner.folder
    return corrected_run(workdir, supplied)


def stored_arrays(run: StoredRun) -> Arrays:
    has_arrays = run.record.weights_fingerprint or space_of(run.config) == "weights"
    return run.folder.intact_weights(run.record) if has_arrays else {}


def stored_predictor(run: StoredRun, arrays: Arrays) -> Predictor:
    """Refuses a model or a noise that gives other outputs than the one that was certified."""
    settings, record = run.settings(needs_task=False), run.record
    if space_of(run.config) == "functions":
        from pacbayes_jax._methods.function_space.predicting import function_predictor  # Slow to import.

        return _noting_edits(function_predictor(settings, record, arrays, run.config["code"]))
    if record.sample.inputs is None and space_of(run.config) == "weights":
        record = dataclasses.replace(
            record, sample=dataclasses.replace(record.sample, inputs=migrate.input_format(settings))
        )
    predictor = predictor_of(settings, record, arrays)
    if isinstance(predictor, NetworkPredictor):
        predictor.match = code_match(
            record, predictor.network, predictor.posterior
        ) or migrate.match_by_files(run.config, settings)
    else:
        predictor.match = _match_of_method(run, settings.method)
    if predictor.match is Match.DIFFERENT:
        raise InputError(
            "The model or noise that you named gives other outputs than the one certified in "
            f"{run.folder.path}, so its code has been edited or is another's. Restore the code, or train "
            "again."
        )
    return _noting_edits(predictor)


def _noting_edits(predictor: Predictor) -> Predictor:
    if (
        predictor.encoder
        and predictor.inputs.encoder
        and encoding.is_edited(predictor.encoder, predictor.inputs.encoder)
    ):
        predictor.match = Match.EDITED
    return predictor


def _match_of_method(run: StoredRun, method: object) -> Match | None:
    """Compares the method's files where it is named as in the run, and otherwise the text of its class."""
    paths = [path for path in paths_playing(Role.CODE, run.config) if is_named_code(run.config[path])]
    if "method" in paths and all(run.supplied.get(path) == run.config[path] for path in paths):
        is_same = run.config["code"].startswith(code_hash(run.config[path] for path in paths))
    elif source := getattr(run.record.evidence, "source", None):
        is_same = source == source_hash(method)
    else:
        return None
    return Match.SAME if is_same else Match.EDITED
