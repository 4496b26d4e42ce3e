"""A sweep's training, in chunks of runs that go side by side."""

import contextlib
import gc
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from pacbayes_jax._base.errors import InputError, RunError
from pacbayes_jax._experiment.config.field import Role
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.config.identity import group_id, grouped, prior_fields, run_id, without
from pacbayes_jax._experiment.devices import this_machine
from pacbayes_jax._experiment.methods.interface import Job
from pacbayes_jax._experiment.methods.weights.capacity import layout_for
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, load_inputs
from pacbayes_jax._experiment.methods.weights.protocol import learns_centre
from pacbayes_jax._experiment.methods.weights.runs import Centre, Runs
from pacbayes_jax._experiment.store import checkpoints
from pacbayes_jax._experiment.store.folder import Folder
from pacbayes_jax._experiment.store.manifest import SweepFolder, check_same_data, data_key
from pacbayes_jax.data._arrays import widened
from pacbayes_jax.training._driver import Diverged
from pacbayes_jax.training._grid import Layout

_log = logging.getLogger(__name__)


def centre_fields(config: Fields) -> Fields:
    """Returns the config of the job that learns this run's centre. What that ignores is at its default."""
    return without(prior_fields(config), Role.SPREAD)


def jobs_for(root: Path, pending: Sequence[Fields], fingerprints: dict[str, str]) -> dict[str, list[Job]]:
    """Each centre is learnt once, or rounding would make one prior of the menu into several."""

    def phase(stage: str, everything: Sequence[Fields]) -> list[Job]:
        left = [config for config in everything if not _is_done(_folder(root, stage, config))]
        # Runs that stopped at the same step go on together.
        left.sort(
            key=lambda config: (
                -checkpoints.newest_step(_folder(root, stage, config).path / "checkpoints" / stage)
            )
        )
        return [
            Job(root, stage, group, len(group), fingerprints[data_key(group[0])])
            for group in grouped(left, group_id)
        ]

    centres = {run_id(centre): centre for centre in map(centre_fields, filter(learns_centre, pending))}
    return {"priors": phase("prior", list(centres.values())), "runs": phase("train", pending)}


def work(job: Job, after_chunk: Callable[[int], object]) -> None:
    config, left = job.members[0], job.members
    inputs = load_inputs(config)
    check_same_data(config["data.name"], inputs.fingerprint, job.fingerprint)
    layout = layout_for(config, inputs, job.size, this_machine())
    while left:
        chunk = left[: layout.width]
        if _ran_in_memory(job, chunk, inputs, layout):
            left = left[len(chunk) :]
            after_chunk(len(chunk))
        else:
            gc.collect()  # The failed chunk's traceback holds its arrays in a cycle.
            layout = _halved(layout)
            _log.warning("Out of memory. Going on with %d runs at a time", layout.width)


def _folder(root: Path, stage: str, config: Fields) -> Folder:
    sweep = SweepFolder(root)
    return (sweep.centre if stage == "prior" else sweep.run)(run_id(config))


def _is_done(folder: Folder) -> bool:
    return (folder.path / "result.json").exists()


def _halved(layout: Layout) -> Layout:
    if layout.per_device > 1:
        return layout._replace(per_device=layout.per_device // 2)
    if layout.devices > 1:  # The devices may share their memory, or it may be the host's that ran out.
        return layout._replace(devices=layout.devices // 2)
    raise RunError("A single run does not fit in memory. Lower train.batch_size, or use a smaller network.")


def _ran_in_memory(job: Job, chunk: list[Fields], inputs: Inputs, layout: Layout) -> bool:
    try:
        _run_chunk(job, chunk, inputs, layout)
    except MemoryError:
        return False
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        return False
    return True


def _run_chunk(job: Job, chunk: list[Fields], inputs: Inputs, layout: Layout) -> None:
    sweep, members = (
        SweepFolder(job.root),
        [(config, _folder(job.root, job.stage, config)) for config in chunk],
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(sweep.explaining_write_errors())
        # A worker that the scheduler gave up on may still be at work. One order for all prevents deadlock.
        for _, folder in sorted(members, key=lambda member: member[1].path):
            stack.enter_context(folder.locked(wait=True))
        left = [(config, folder) for config, folder in members if not _is_done(folder)]
        runs = Runs(left, inputs, layout, saves_end=False)
        if left and job.stage == "prior":
            for (_, folder), centre in zip(left, runs.centres(), strict=True):
                _write_centre(folder, centre)
        elif left:
            for config, _ in left:
                run = sweep.run(run_id(config))
                run.finished_result(config)  # It refuses a folder that holds anything else.
                run.claim(config, job.fingerprint, in_sweep=True)
            if learns_centre(chunk[0]):
                centres = [_read_centre(_folder(job.root, "prior", centre_fields(each))) for each, _ in left]
            else:
                centres = runs.centres()
            for _ in runs.finish(centres):
                pass
        for _, folder in members:
            folder.drop_checkpoints()


def _write_centre(folder: Folder, centre: Centre | Diverged) -> None:
    if isinstance(centre, Diverged):
        folder.write_json("result.json", {"diverged": centre._asdict(), "seconds": None})
    else:
        folder.write_weights(centre.weights)
        folder.write_json("result.json", {"diverged": None, "seconds": centre.seconds})


def _read_centre(folder: Folder) -> Centre | Diverged:
    cure = f"Restore it, or delete the folder {folder.path} to learn that prior again."
    try:
        result = folder.read_json("result.json") or {}
        diverged, seconds = result["diverged"], result["seconds"]
    except (InputError, KeyError) as error:
        raise InputError(f"{folder.path / 'result.json'} is missing or damaged. {cure}") from error
    if diverged:
        return Diverged(**diverged)
    weights: dict[str, Any] = {name: widened(array) for name, array in folder.read_weights(cure).items()}
    return Centre(weights, seconds)
