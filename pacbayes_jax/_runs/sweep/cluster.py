"""Hands a sweep's jobs to the workers of a Dask cluster."""

import contextlib
import functools
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from pacbayes_jax._base.allocator import keep_freed_memory
from pacbayes_jax._base.devices import check_devices
from pacbayes_jax._base.errors import InputError, RunError
from pacbayes_jax._base.extras import from_extra
from pacbayes_jax._base.machine import Machine, this_machine
from pacbayes_jax._base.version import __version__
from pacbayes_jax._runs.config.fields import pinned
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.sweep.jobs import Job, runs_per_worker, work
from pacbayes_jax.data._files import data_root, kernel_cache

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 3
_POLL_SECONDS = 0.5
_ONE_JOB = threading.Lock()  # A job sizes itself to all of a worker's devices, whatever its thread count.

Dispatch = Callable[[Sequence[Job], Callable[[int], object]], None]


@contextlib.contextmanager
def connected(address: str) -> Iterator[Dispatch]:
    distributed = from_extra("cluster", "--scheduler", "distributed")
    try:
        distributed.comm.get_address_host_port(address)  # A client that meets a malformed one hangs on exit.
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Start one, or correct --scheduler."
        ) from error
    try:
        yield functools.partial(_dispatch, client)
    except (distributed.KilledWorker, CancelledError, OSError) as error:
        raise RunError(
            f"The cluster lost its scheduler, or one job kept killing its workers: {type(error).__name__}: "
            f"{error}. See their logs. The same command then resumes."
        ) from error
    finally:
        client.close()


def _dispatch(client: Any, jobs: Sequence[Job], after_chunk: Callable[[int], object]) -> None:
    if not jobs:
        return
    if not client.nthreads():
        _log.info("Waiting for a worker to join the cluster")
        client.wait_for_workers(1)
    machine = _started(client, jobs[0].members[0].config["runtime.require_accelerator"])
    waiting = [part for job in jobs for part in _split(job, machine, len(client.nthreads()))]
    running: dict[Any, Job] = {}
    workers = client.nthreads()
    while waiting or running:
        had_workers, workers = bool(workers), client.nthreads()
        if had_workers and not workers:
            _log.warning(
                "The cluster has no workers left, and %d chunks are unfinished. Waiting for a worker to "
                "join. You may also stop now: the same command resumes",
                len(waiting) + len(running),
            )
        # One job for each worker, so that a worker that joins late still finds work.
        while waiting and len(running) < len(workers):
            job = waiting.pop(0)
            running[client.submit(_work, job, __version__, list(workers), pure=False)] = job
        time.sleep(_POLL_SECONDS)
        for future in [future for future in running if future.done()]:
            future.result()
            after_chunk(len(running.pop(future).members))


def _started(client: Any, require_accelerator: bool) -> Machine:
    """Asks each worker as it joins, since a pod's devices start only once all of its hosts start them."""
    asked: dict[str, Any] = {}
    while not (answers := [future for future in asked.values() if future.done()]):
        for worker in client.nthreads().keys() - asked.keys():
            asked[worker] = client.submit(_machine, require_accelerator, pure=False, workers=[worker])
        time.sleep(_POLL_SECONDS / 5)
    return answers[0].result()


def _split(job: Job, machine: Machine, workers: int) -> list[Job]:
    config = job.members[0].config
    size = runs_per_worker(job, machine, max(workers, 1))
    shared = {
        "data.dir": str(data_root(config["data.dir"]).resolve()),
        "runtime.kernel_cache": str(kernel_cache(config["runtime.kernel_cache"]).resolve()),
        "runtime.progress": False,
    }
    members = [Spec(spec.config | shared) for spec in job.members]
    return [
        job._replace(root=job.root.resolve(), members=members[start : start + size], size=size)
        for start in range(0, len(members), size)
    ]


def _machine(require_accelerator: bool) -> Machine:
    check_devices(require_accelerator, uses_all=True)
    return this_machine()


def _using_cores(workers: Sequence[str]) -> contextlib.AbstractContextManager[Any]:
    """Dask starts a worker with one BLAS thread. It gets its share of its host's cores instead."""
    import scipy.linalg  # noqa: F401  A limit reaches only the libraries that are loaded.
    from dask.system import CPU_COUNT  # It heeds the limits of containers and Slurm jobs.
    from distributed import comm, get_worker
    from threadpoolctl import threadpool_limits

    hosts = Counter(map(comm.get_address_host, workers))
    neighbours = max(1, hosts[comm.get_address_host(get_worker().address)])
    return threadpool_limits(max(1, min(CPU_COUNT, (os.cpu_count() or 1) // neighbours)), "blas")


def _work(job: Job, version: str, workers: Sequence[str] = ()) -> None:
    if version != __version__:
        raise InputError(f"A worker has pacbayes_jax {__version__}. Install {version} on all of them.")
    if not Path(job.root, "sweep.json").exists():
        raise InputError(f"A worker cannot see {job.root}. Choose a --workdir on a shared file system.")
    if any(pinned(spec.config)["code"] != spec.config["code"] for spec in job.members):
        what = "your code or the encoder" if job.members[0].config["encoder.name"] else "your code"
        raise InputError(f"A worker has another version of {what}. Give every machine the same files.")
    keep_freed_memory()
    with _ONE_JOB, _using_cores(workers):
        check_devices(job.members[0].config["runtime.require_accelerator"], uses_all=True)
        work(job, lambda runs: None)
