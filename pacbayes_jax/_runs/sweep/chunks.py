"""A sweep's training, in chunks of runs that go side by side."""

import contextlib
import gc
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from pacbayes_jax._base.errors import InputError, RunError
from pacbayes_jax._base.machine import this_machine
from pacbayes_jax._base.out_of_memory import is_out_of_memory
from pacbayes_jax._methods.interface import recorded
from pacbayes_jax._methods.pac_bayes.capacity import layout_for
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax._methods.pac_bayes.runs import Centre, Runs
from pacbayes_jax._runs.config.fields import Fields, Role
from pacbayes_jax._runs.config.identity import group_id, grouped, prior_fields, run_id, without
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.store.folder import Folder
from pacbayes_jax._runs.store.manifest import SweepFolder, data_key
from pacbayes_jax.data._arrays import widened
from pacbayes_jax.training._checkpoints import newest_step
from pacbayes_jax.training._driver import Diverged
from pacbayes_jax.training._grid import Layout

_log = logging.getLogger(__name__)


class Job(NamedTuple):
    """One stage of some runs of one compile group, laid out for `size` runs, which may be more."""

    root: Path
    stage: str
    members: list[Spec]
    size: int
    fingerprint: str


def centre_fields(config: Fields) -> Fields:
    """Returns what identifies this run's learnt centre. What that ignores is at its default."""
    return without(prior_fields(config), Role.SPREAD)


def phases(root: Path, pending: Sequence[Spec], fingerprints: dict[str, str]) -> dict[str, list[Job]]:
    """Each centre is learnt once, or rounding would make one prior of the menu into several."""

    def phase(stage: str, specs: Iterable[Spec]) -> list[Job]:
        left = [spec for spec in specs if not _is_done(_folder(root, stage, spec))]
        # Runs that stopped at the same step go on together.
        left.sort(key=lambda spec: -newest_step(_folder(root, stage, spec).path / "checkpoints" / stage))
        groups = grouped(
            left, lambda spec: group_id(centre_fields(spec.config) if stage == "prior" else spec.config)
        )
        return [
            Job(root, stage, group, len(group), fingerprints[data_key(group[0].config)]) for group in groups
        ]

    centres = {
        run_id(centre_fields(spec.config)): spec for spec in pending if spec.settings.method.learns_centre
    }
    return {"priors": phase("prior", centres.values()), "runs": phase("train", pending)}


def work(job: Job, problem: NetworkProblem, after_chunk: Callable[[int], object]) -> None:
    left, layout = job.members, layout_for(problem, job.size, this_machine())
    while left:
        chunk = left[: layout.width]
        if _ran_in_memory(job, chunk, problem, layout):
            left = left[len(chunk) :]
            after_chunk(len(chunk))
        else:
            gc.collect()  # The failed chunk's traceback holds its arrays in a cycle.
            layout = _halved(layout)
            _log.warning("Out of memory. Going on with %d runs at a time", layout.width)


def _folder(root: Path, stage: str, spec: Spec) -> Folder:
    sweep = SweepFolder(root)
    return sweep.centre(run_id(centre_fields(spec.config))) if stage == "prior" else sweep.run(spec.id)


def _is_done(folder: Folder) -> bool:
    return (folder.path / "result.json").exists()


def _halved(layout: Layout) -> Layout:
    if layout.per_device > 1:
        return layout._replace(per_device=layout.per_device // 2)
    if layout.devices > 1:  # The devices may share their memory, or it may be the host's that ran out.
        return layout._replace(devices=layout.devices // 2)
    raise RunError("A single run does not fit in memory. Lower train.batch_size, or use a smaller network.")


def _ran_in_memory(job: Job, chunk: list[Spec], problem: NetworkProblem, layout: Layout) -> bool:
    try:
        _run_chunk(job, chunk, problem, layout)
    except MemoryError:
        return False
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True


def _run_chunk(job: Job, chunk: list[Spec], problem: NetworkProblem, layout: Layout) -> None:
    sweep, members = SweepFolder(job.root), [(spec, _folder(job.root, job.stage, spec)) for spec in chunk]
    with contextlib.ExitStack() as stack:
        stack.enter_context(sweep.explaining_write_errors())
        # A worker that the scheduler gave up on may still be at work. One order for all prevents deadlock.
        for _, folder in sorted(members, key=lambda member: member[1].path):
            stack.enter_context(folder.locked(wait=True))
        left = [(spec, folder) for spec, folder in members if not _is_done(folder)]
        problems = [problem.for_run(spec.settings, folder.path, folder.path.name) for spec, folder in left]
        runs = Runs(problems, layout, saves_end=False)
        if left and job.stage == "prior":
            for (_, folder), centre in zip(left, runs.centres(), strict=True):
                _write_centre(folder, centre)
        elif left:
            for spec, _ in left:
                sweep.run(spec.id).finished_record(spec.config)  # It refuses another run's folder.
                sweep.run(spec.id).claim(spec.config, job.fingerprint, in_sweep=True)
            if problem.method.learns_centre:
                centres = [_read_centre(_folder(job.root, "prior", spec)) for spec, _ in left]
            else:
                centres = runs.centres()
            for outcome, (spec, _), own in zip(runs.outcomes(centres), left, problems, strict=True):
                sweep.run(spec.id).write_record(spec.config, *recorded(own, outcome))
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
