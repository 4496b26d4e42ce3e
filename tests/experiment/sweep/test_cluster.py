"""A real Dask cluster of worker processes, on loopback."""

import csv
import platform
import resource
import socket
import sys
import threading
import time
from unittest import mock

import distributed
import psutil
import pytest
import threadpoolctl
from gp_support import gp_arguments
from support import assert_close_runs, pacbayes, read_json, run_folders, running, steps_saved, sweep_arguments

import pacbayes_jax
from pacbayes_jax._base import allocator
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._cli.main import main
from pacbayes_jax._runs.sweep import cluster
from pacbayes_jax._runs.sweep.chunks import Job

pytestmark = pytest.mark.slow

GRID = {"prior.scale": "0.02,0.03,0.04", "objective": "pb_quad,bbb"}
CELLS = {"sweep.cells": "objective"}
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_port": 0,
    "scheduler_kwargs": {"dashboard": False},
    "memory_limit": 0,
    "threads_per_worker": 1,
}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("local")
    assert pacbayes(*sweep_arguments(workdir, GRID, CELLS)) == 0
    return workdir


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=2, **LOOPBACK) as workers,
        distributed.Client(workers, set_as_default=False) as connection,
    ):
        yield connection


def assert_same_tables(local, workdir):
    for folder in run_folders(local):
        assert_close_runs(folder, workdir / "runs" / folder.name)
    ours, theirs = (
        list(csv.DictReader((path / "report/table.csv").read_text().splitlines()))
        for path in (local, workdir)
    )
    assert len(ours) == 3
    for left, right in zip(ours, theirs, strict=True):
        for column in ("bound", "stochastic test error", "mean test error"):
            assert float(left.pop(column)) == pytest.approx(float(right.pop(column)), abs=0.005)
        assert left == right


def test_two_workers_give_the_local_table(local, client, tmp_path):
    with distributed.get_task_stream(client) as stream:
        assert (
            pacbayes(*sweep_arguments(tmp_path, GRID, CELLS), f"--scheduler={client.scheduler.address}") == 0
        )
    assert len({task["worker"] for task in stream.data}) == 2
    assert_same_tables(local, tmp_path)


def test_workers_share_one_kernel_for_function_space_runs(client, tmp_path):
    grid, cache = {"data.corruption": "0,0.5"}, {"runtime.kernel_cache": tmp_path / "cache"}
    assert (
        pacbayes(*gp_arguments(tmp_path / "there", cache, grid), f"--scheduler={client.scheduler.address}")
        == 0
    )
    assert len(list((tmp_path / "cache").glob("*/*.npz"))) == 3  # The triangle, test columns and variances.
    assert pacbayes(*gp_arguments(tmp_path / "here", None, grid)) == 0
    here, there = (read_json(tmp_path / name / "result.json")["best"] for name in ("here", "there"))
    assert len(here) == 2
    for ours, theirs in zip(here, there, strict=True):
        assert ours["certificate"]["bound"] == pytest.approx(theirs["certificate"]["bound"], abs=0.01)


def test_a_killed_workers_chunk_is_finished_by_another(local, client, tmp_path):
    slow = CELLS | {"runtime.chunk_steps": 10, "runtime.checkpoint_seconds": 0}
    command = [sys.executable, "-m", "pacbayes_jax", *sweep_arguments(tmp_path, GRID, slow)]

    def half_way():
        return [folder for folder in run_folders(tmp_path) if 30 in steps_saved(folder, "train")]

    workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
    with running([*command, f"--scheduler={client.scheduler.address}"], until=half_way) as process:
        folder = half_way()[0]
        [holder] = [
            each for each in workers if str(folder / ".lock") in (file.path for file in each.open_files())
        ]
        holder.kill()
        assert not (folder / "result.json").exists()
        _, messages = process.communicate(timeout=300)
    assert process.returncode == 0, messages
    assert_same_tables(local, tmp_path)


def test_a_worker_takes_its_share_of_its_hosts_cores(client):
    def blas_threads(workers):
        def counts():
            return {
                each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"
            }

        before = counts()
        with (
            mock.patch("os.cpu_count", lambda: 6),
            mock.patch("dask.system.CPU_COUNT", 4),
            cluster._using_cores(workers),
        ):
            return before, counts()

    client.wait_for_workers(2)
    workers = list(client.nthreads())
    assert client.submit(blas_threads, workers).result() == ({1}, {3})
    assert client.submit(blas_threads, [workers[0], "tcp://127.0.0.2:1"]).result() == ({1}, {4})


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Dask's setting reaches only glibc.")
def test_a_worker_that_has_had_a_job_reuses_the_memory_that_it_frees(tmp_path):
    size = 16 * 2**20

    def faults_per_page():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(50):
            bytearray(size)
        faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
        return faults / (size / resource.getpagesize())

    with (
        distributed.LocalCluster(n_workers=1, **LOOPBACK) as workers,
        distributed.Client(workers, set_as_default=False) as fresh,
    ):
        before = fresh.submit(faults_per_page, pure=False).result()
        arguments = gp_arguments(tmp_path, None, {"data.corruption": "0"})
        assert pacbayes(*arguments, f"--scheduler={workers.scheduler_address}") == 0
        assert fresh.submit(faults_per_page, pure=False).result() < before / 10


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Dask's setting reaches only glibc.")
@pytest.mark.parametrize(("threshold", "is_overridden"), [("65536", True), ("0", False)])
def test_only_dask_s_own_trim_threshold_is_overridden(monkeypatch, threshold, is_overridden):
    library = mock.Mock()
    monkeypatch.setattr(allocator.ctypes, "CDLL", lambda name: library)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", threshold)
    allocator.keep_freed_memory()
    assert library.mallopt.called == is_overridden


def test_a_sweep_with_no_workers_left_says_so_and_goes_on_when_one_joins(tmp_path, capsys):
    statuses, printed = [], ""
    with distributed.LocalCluster(n_workers=1, **LOOPBACK) as workers:
        arguments = [
            *gp_arguments(tmp_path, None, {"data.corruption": "0,0.5"}),
            f"--scheduler={workers.scheduler_address}",
        ]
        sweep = threading.Thread(target=lambda: statuses.append(main(arguments)), daemon=True)
        sweep.start()
        while not run_folders(tmp_path):
            assert sweep.is_alive()
            time.sleep(0.01)
        workers.scale(0)
        while "no workers left" not in printed:
            assert sweep.is_alive(), printed
            printed += capsys.readouterr().err
            time.sleep(0.1)
        workers.scale(1)
        sweep.join(300)
    assert statuses == [0]
    assert read_json(tmp_path / "result.json")["runs"]["finished"] == 2


def test_an_unreachable_scheduler_is_reported_at_once(tmp_path, capsys):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address, started = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}", time.monotonic()
        assert pacbayes(*sweep_arguments(tmp_path / "sweep", GRID), f"--scheduler={address}") == 2
    assert time.monotonic() - started < 30
    assert f"Cannot reach a Dask scheduler at {address}" in capsys.readouterr().err
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize("address", ["foo://127.0.0.1:1", "127.0.0.1:port", "127.0.0.1"])
def test_a_malformed_address_is_bad_input(tmp_path, capsys, address):
    assert pacbayes(*sweep_arguments(tmp_path / "sweep", GRID), f"--scheduler={address}") == 2
    assert "correct --scheduler" in capsys.readouterr().err


def test_a_worker_refuses_another_version_or_a_folder_that_it_cannot_see(tmp_path):
    job = Job(tmp_path, "train", [], 1, "")
    with pytest.raises(InputError, match="Install old on all"):
        cluster._work(job, "old")
    with pytest.raises(InputError, match="shared file system"):
        cluster._work(job, pacbayes_jax.__version__)


def test_a_pod_whose_devices_start_only_together_runs_a_sweep(local, tmp_path):
    """Two processes of one JAX job stand in for a pod's hosts."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def join_job(dask_worker):
        import jax

        jax.config.update("jax_cpu_collectives_implementation", None)
        jax.distributed.initialize(
            address,
            2,
            int(dask_worker.name),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )

    with (
        distributed.LocalCluster(n_workers=2, **LOOPBACK) as hosts,
        distributed.Client(hosts, set_as_default=False) as connection,
    ):
        connection.run(join_job)
        assert (
            pacbayes(*sweep_arguments(tmp_path, GRID, CELLS), f"--scheduler={hosts.scheduler_address}") == 0
        )
        assert set(connection.run(lambda: sys.modules["jax"].process_count()).values()) == {2}
    assert_same_tables(local, tmp_path)
