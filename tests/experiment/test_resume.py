"""Stopping, resuming and sharing a folder, with real processes and real signals."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import (
    assert_identical,
    contents,
    pacbayes,
    read_json,
    running,
    saved,
    small_arguments,
    small_command,
    small_run,
    steps_saved,
    use_dataset,
)

from pacbayes_jax._runs import single
from pacbayes_jax._runs.config.fields import completed, flattened
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.training import _checkpoints as checkpoints
from pacbayes_jax.training._grid import Grid

pytestmark = pytest.mark.slow

RUN = {"objective": "pb_lambda"}
EVERY_STEP = RUN | {"runtime.chunk_steps": 1, "runtime.checkpoint_seconds": 0}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    small_run(workdir, RUN)
    return workdir


def assert_resumes_like(unbroken, workdir, capsys, stage):
    assert pacbayes(*small_arguments(workdir, RUN)) == 0
    assert f"Resuming {stage} from step" in capsys.readouterr().err
    assert_identical(saved(workdir), saved(unbroken))
    assert (workdir / "metrics.jsonl").read_text() == (unbroken / "metrics.jsonl").read_text()
    ours, theirs = (json.loads((folder / "result.json").read_text()) for folder in (workdir, unbroken))
    assert ours | {"seconds": None} == theirs | {"seconds": None}


@pytest.mark.parametrize(
    ("stage", "number"),
    [
        ("prior", signal.SIGKILL),
        ("train", signal.SIGKILL),
        ("prior", signal.SIGINT),
        ("train", signal.SIGTERM),
    ],
)
def test_resumes_after_a_signal_to_the_same_weights(tmp_path, unbroken, capsys, stage, number):
    with running(small_command(tmp_path, EVERY_STEP), until=lambda: steps_saved(tmp_path, stage)) as process:
        process.send_signal(number)
        _, messages = process.communicate(timeout=120)
    assert not (tmp_path / "result.json").exists()
    assert "Traceback" not in messages
    assert process.returncode == (-number if number == signal.SIGKILL else 1)
    assert_resumes_like(unbroken, tmp_path, capsys, stage)


def test_a_second_process_is_refused_and_sigterm_takes_a_checkpoint(tmp_path, capsys):
    endless = {"prior.steps": 10**9, "runtime.checkpoint_seconds": 1e9}
    metrics = tmp_path / "metrics.jsonl"
    with running(
        small_command(tmp_path, endless), until=lambda: metrics.exists() and metrics.read_text()
    ) as process:
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        before = contents(tmp_path)
        assert pacbayes(*small_arguments(tmp_path, endless)) == 2
        assert "Another process" in capsys.readouterr().err
        assert contents(tmp_path) == before
        assert not steps_saved(tmp_path, "prior")
        process.send_signal(signal.SIGCONT)
        process.terminate()
        _, messages = process.communicate(timeout=120)
    [step] = steps_saved(tmp_path, "prior")
    assert f"Stopped at step {step} of prior, and saved" in messages


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """A run that stopped just after its metrics for step 40, with checkpoints of steps 38 and 39."""
    save = checkpoints.save

    def save_some(folder, snapshot):
        step = int(snapshot.state.step)
        if (folder.name, step) == ("train", 40):
            raise KeyboardInterrupt
        if step in (37, 38, 39, 60):
            save(folder, snapshot)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", save_some)
        assert pacbayes(*small_arguments(tmp_path, EVERY_STEP)) == 1
    assert steps_saved(tmp_path, "train") == [38, 39]
    return tmp_path


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_failed_write_keeps_the_checkpoints(stopped, unbroken, capsys, is_foreseen):
    """A limit on file size fails writes as a full disk does: before Orbax starts, or half way through."""
    code = f"""
import resource, sys
from pacbayes_jax._cli.main import main
from pacbayes_jax.training import _checkpoints as checkpoints
if not {is_foreseen}:
    checkpoints._check_room = lambda folder, size: None
resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))  # Under one array, however Orbax packs them.
sys.exit(main())
"""
    command = [sys.executable, "-B", "-c", code, *small_arguments(stopped, EVERY_STEP)]
    failed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert failed.returncode == 1
    assert "If the disk is full" in failed.stderr
    if is_foreseen:
        assert "Traceback" not in failed.stderr
    assert sorted(path.name for path in (stopped / "checkpoints" / "train").iterdir()) == ["38", "39"]
    assert_resumes_like(unbroken, stopped, capsys, "train")


def test_training_goes_on_while_a_checkpoint_is_written(tmp_path, unbroken, monkeypatch):
    save, advance, trained, waits = checkpoints.save, Grid.advance, threading.Event(), []

    def held_back(folder, snapshot):
        if folder.name == "train":
            waits.append((int(snapshot.state.step), trained.wait(60)))
        save(folder, snapshot)

    def watched(self, steps):
        advance(self, steps)
        if self.states.parameters.log_ratio and self.states.step == 60:
            trained.set()

    monkeypatch.setattr(checkpoints, "save", held_back)
    monkeypatch.setattr(Grid, "advance", watched)
    small_run(tmp_path, RUN | {"runtime.chunk_steps": 10, "runtime.checkpoint_seconds": 1e-9})
    assert waits == [(10, True), (60, True)]
    shutil.rmtree(tmp_path / "checkpoints" / "train" / "60")
    (tmp_path / "result.json").unlink()
    small_run(tmp_path, RUN)
    assert_identical(saved(tmp_path), saved(unbroken))


def test_each_host_of_a_multi_process_job_saves_and_resumes_alone(stopped, unbroken):
    """The second host resumes what Orbax wrote, and then its own checkpoint. The first never saves."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    code = f"""
import pathlib, shutil, sys, jax
jax.config.update("jax_cpu_collectives_implementation", None)  # It would listen beyond loopback.
options = dict(cluster_detection_method="deactivate", coordinator_bind_address={address!r})
jax.distributed.initialize({address!r}, 2, int(sys.argv[1]), **options)
assert jax.process_count() == 2
if jax.process_index() == 1:
    from pacbayes_jax._cli.main import main
    assert main(sys.argv[2:]) == 0
    shutil.rmtree({str(stopped / "checkpoints" / "train" / "60")!r})
    pathlib.Path({str(stopped / "result.json")!r}).unlink()
    assert main(sys.argv[2:]) == 0
"""
    arguments = small_arguments(stopped, EVERY_STEP)
    command = ["env", "JAX_PLATFORMS=cpu", sys.executable, "-c", code]
    with running([*command, "0"], until=lambda: True):
        second = subprocess.run([*command, "1", *arguments], capture_output=True, text=True, timeout=240)
    assert second.returncode == 0, second.stderr
    assert all(f"Resuming train from step {step} " in second.stderr for step in (39, 59))
    assert_identical(saved(stopped), saved(unbroken))


def test_falls_back_from_a_damaged_checkpoint_and_a_torn_line(stopped, unbroken, capsys):
    for path in (stopped / "checkpoints" / "train" / "39").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:20])
    with (stopped / "metrics.jsonl").open("a") as file:
        file.write('{"stage": "tra')
    assert_resumes_like(unbroken, stopped, capsys, "train")


def test_refuses_to_resume_on_other_data(stopped, monkeypatch, capsys):
    digits = catalogue.load("digits", stopped)
    digits.train.y[0] += 1
    use_dataset(monkeypatch, digits)
    before = contents(stopped)
    assert pacbayes(*small_arguments(stopped, RUN)) == 2
    assert "different data" in capsys.readouterr().err
    assert contents(stopped) == before


def test_a_finished_run_prints_again_whatever_its_operational_settings(unbroken, capsys):
    before = contents(unbroken)
    operational = {"data.dir": "elsewhere", "runtime.log_every": 3, "runtime.chunk_steps": 9}
    assert pacbayes(*small_arguments(unbroken, RUN | operational)) == 0
    bound = json.loads((unbroken / "result.json").read_text())["certificate"]["bound"]
    printed = capsys.readouterr().out.partition("Risk certificate:")[2].split()[0]
    assert bound <= float(printed) < bound + 1e-4
    assert contents(unbroken) == before


def test_a_different_config_is_refused_by_name(unbroken, capsys):
    before = contents(unbroken)
    assert pacbayes(*small_arguments(unbroken, RUN | {"prior.scale": 0.25})) == 2
    assert "and 0.25 here" in capsys.readouterr().err.partition("prior.scale is")[2]
    assert contents(unbroken) == before


def test_a_stopped_run_of_format_1_still_resumes(tmp_path, capsys):
    """The fixture is a released format: never regenerate it."""
    fixture = Path(__file__).parent / "format_1"
    shutil.copytree(fixture / "stopped", tmp_path, dirs_exist_ok=True)
    spec = Spec(completed(flattened(read_json(tmp_path / "config.json"))))
    resumed = single.run(spec, tmp_path).evidence.certificate
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [row["step"] for row in rows] == [20, 40, 60, 20, 40, 60]
    for name, array in saved(fixture / "finished").items():
        np.testing.assert_allclose(saved(tmp_path)[name], array, rtol=1e-3, atol=1e-5)

    shutil.copytree(fixture / "finished", tmp_path / "finished")
    assert single.run(spec, tmp_path / "finished").evidence.certificate.kl == pytest.approx(
        resumed.kl, rel=0.01
    )
