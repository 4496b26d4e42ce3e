"""The work of a sweep, in jobs that this process or a cluster's worker can do and can safely do again."""

import contextlib
import gc
import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from pacbayes_jax._data.arrays import widened
from pacbayes_jax._errors import InputError, RunError
from pacbayes_jax._experiment import checkpoints, cohort
from pacbayes_jax._experiment.config import Fields, config_from, is_function_space
from pacbayes_jax._experiment.folder import Folder
from pacbayes_jax._experiment.function_space import jobs as function_space
from pacbayes_jax._experiment.inputs import Inputs, load_inputs
from pacbayes_jax._experiment.loop import Diverged
from pacbayes_jax._experiment.sweep.capacity import layout_for, this_machine
from pacbayes_jax._experiment.sweep.manifest import SweepFolder, check_same_data, data_key
from pacbayes_jax._experiment.sweep.plan import centre_fields, group_id, grouped, run_id
from pacbayes_jax._nets.grid import Layout

_log = logging.getLogger(__name__)


class Job(NamedTuple):
    """One stage of some runs of one group. The layout is chosen for `size` runs, which may be more."""

    root: Path
    stage: str
    members: list[Fields]
    size: int
    fingerprint: str

    def folder(self, fields: Fields) -> Folder:
        sweep = SweepFolder(self.root)
        return (sweep.centre if self.stage == "prior" else sweep.run)(run_id(fields))

    def is_done(self, fields: Fields) -> bool:
        return (self.folder(fields).path / "result.json").exists()


def jobs_for(root: Path, pending: Sequence[Fields], fingerprints: dict[str, str]) -> list[list[Job]]:
    """Two phases. Each centre is learnt once, or rounding would make one prior of the menu into several."""
    if any(map(is_function_space, pending)):
        return [[], [Job(root, "gp", [fields], 1, fingerprints[data_key(fields)]) for fields in pending]]
    centres = [centre_fields(fields) for fields in pending if cohort.learns_centre(config_from(fields))]

    def phase(stage: str, everything: Sequence[Fields]) -> list[Job]:
        probe = Job(root, stage, [], 0, "")
        left = [fields for fields in everything if not probe.is_done(fields)]
        # Runs that stopped at the same step go on together.
        left.sort(
            key=lambda fields: -checkpoints.newest_step(probe.folder(fields).path / "checkpoints" / stage)
        )
        return [
            Job(root, stage, group, len(group), fingerprints[data_key(group[0])])
            for group in grouped(left, group_id)
        ]

    return [
        phase("prior", list({run_id(fields): fields for fields in centres}.values())),
        phase("train", pending),
    ]


def work(job: Job, after_chunk: Callable[[int], object] = lambda runs: None) -> None:
    if job.stage == "gp":
        function_space.work(job.root, job.members[0], job.fingerprint)
        after_chunk(1)
        return
    config = config_from(job.members[0])
    inputs = load_inputs(config)
    check_same_data(config.data.name, inputs.fingerprint, job.fingerprint)
    layout, left = layout_for(config, inputs, job.size, this_machine()), job.members
    while left:
        chunk = left[: layout.width]
        if _ran_in_memory(job, chunk, inputs, layout):
            left = left[len(chunk) :]
            after_chunk(len(chunk))
        else:
            gc.collect()  # The failed chunk's traceback holds its arrays in a cycle.
            layout = _halved(layout)
            _log.warning("Out of memory. Going on with %d runs at a time", layout.width)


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
    sweep = SweepFolder(job.root)
    with contextlib.ExitStack() as stack:
        stack.enter_context(sweep.explaining_write_errors())
        # A worker that the scheduler gave up on may still be at work. One order for all prevents deadlock.
        for fields in sorted(chunk, key=run_id):
            stack.enter_context(job.folder(fields).locked(wait=True))
        left = [fields for fields in chunk if not job.is_done(fields)]
        runs = [(config_from(fields), job.folder(fields)) for fields in left]
        if runs and job.stage == "prior":
            for (_, folder), centre in zip(
                runs, cohort.learn_centres(runs, inputs, layout, saves_end=False), strict=True
            ):
                _write_centre(folder, centre)
        elif runs:
            for fields, (config, _) in zip(left, runs, strict=True):
                run = sweep.run(run_id(fields))
                run.finished_result(config)  # Refuses a folder that holds anything else.
                run.claim(config, job.fingerprint, in_sweep=True)
            centres = [
                _read_centre(sweep.centre(run_id(centre_fields(fields))))
                if cohort.learns_centre(config)
                else cohort.initial_centre(config, inputs)
                for fields, (config, _) in zip(left, runs, strict=True)
            ]
            cohort.finish(runs, centres, inputs, layout, saves_end=False)
        for fields in chunk:
            drop_checkpoints(job.folder(fields).path)


def drop_checkpoints(folder: Path) -> None:
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)


def _write_centre(folder: Folder, centre: cohort.Centre | Diverged) -> None:
    if isinstance(centre, Diverged):
        folder.write_json("result.json", {"diverged": centre._asdict(), "seconds": None})
    else:
        folder.write_weights(centre.weights)
        folder.write_json("result.json", {"diverged": None, "seconds": centre.seconds})


def _read_centre(folder: Folder) -> cohort.Centre | Diverged:
    cure = f"Restore it, or delete the folder {folder.path} to learn that prior again."
    try:
        result = folder.read_json("result.json") or {}
        diverged, seconds = result["diverged"], result["seconds"]
    except (InputError, KeyError) as error:
        raise InputError(f"{folder.path / 'result.json'} is missing or damaged. {cure}") from error
    if diverged:
        return Diverged(**diverged)
    weights: dict[str, Any] = {name: widened(array) for name, array in folder.read_weights(cure).items()}
    return cohort.Centre(weights, seconds)
