"""What the product makes of the machine: its memory, its devices, its compiled code, and its selftest."""

import errno
import fcntl
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from support import pacbayes, small_arguments, small_command, sweep_arguments

import pacbayes_jax
from pacbayes_jax._base import compiling, memory
from pacbayes_jax._base.host import host_device
from pacbayes_jax._methods.pac_bayes import settings
from pacbayes_jax._selftest import checks
from pacbayes_jax.certificates import Distribution, NoiseFamily, _monte_carlo, _network
from pacbayes_jax.certificates._distributions import FAMILIES
from pacbayes_jax.models._architectures import MODELS
from pacbayes_jax.training import _recipe
from pacbayes_jax.training._optimizers import SCHEDULES

JOB = "slurm/job_7/step_0"


@pytest.mark.parametrize(
    ("groups", "files", "variables", "limit"),
    [
        ("0::/", {"memory.max": "3000"}, {}, 3000),
        (
            f"0::/{JOB}",
            {f"{JOB}/memory.max": "max", "slurm/job_7/memory.max": "2000", "slurm/memory.max": "9000"},
            {},
            2000,
        ),
        (f"3:cpu:/other\n4:memory:/{JOB}", {f"memory/{JOB}/memory.limit_in_bytes": "1000"}, {}, 1000),
        ("4:memory:/docker/outside", {"memory/memory.limit_in_bytes": "4000"}, {}, 4000),
        ("0::/", {}, {"SLURM_MEM_PER_NODE": "5"}, 5 * 2**20),
        ("0::/", {}, {"SLURM_MEM_PER_CPU": "2", "SLURM_CPUS_ON_NODE": "3"}, 6 * 2**20),
        ("0::/", {"memory.max": "max"}, {"SLURM_MEM_PER_NODE": "0"}, None),
    ],
)
def test_the_lowest_limit_on_memory_counts(tmp_path, monkeypatch, groups, files, variables, limit):
    for name, text in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_ALL_GROUPS", tmp_path)
    monkeypatch.setattr(os, "environ", variables)
    assert memory.machine_bytes() == (limit or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def test_a_users_kl_is_in_float64_when_jax_has_no_cpu(monkeypatch):
    known = jax.local_devices()

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return known

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    assert host_device() not in known
    family = NoiseFamily(jax.random.normal, lambda d, t: (d**2 + jax.numpy.exp(2 * t) - 1 - 2 * t) / 2)
    prior, posterior = (Distribution.around({"w": np.float32([loc])}, 1.0, family) for loc in (0, 2**-14))
    assert posterior.kl(prior) == pytest.approx(2**-29, rel=1e-3)  # float32 would lose it beside the 1.


@pytest.mark.parametrize(
    ("variables", "found"),
    [
        ({}, "{cache}/pacbayes_jax/compiled -1"),
        ({"JAX_ENABLE_COMPILATION_CACHE": "false"}, "None -1"),
        ({"JAX_COMPILATION_CACHE_DIR": "mine"}, "mine -1"),
        ({"XDG_CACHE_HOME": os.devnull}, "None -1"),
    ],
)
def test_the_command_keeps_a_cache_unless_told_otherwise(tmp_path, variables, found):
    code = """
from pacbayes_jax._cli.main import main
main(["unknown"])
from jax import config
print(config.jax_compilation_cache_dir, config.jax_compilation_cache_max_size)
"""
    environment = without_a_cache() | {"XDG_CACHE_HOME": str(tmp_path)} | variables
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == found.format(cache=tmp_path)


def test_the_cache_is_pruned_by_age_and_loses_an_entry_that_cannot_be_read(tmp_path):
    folder = tmp_path / "pacbayes_jax" / "compiled"
    folder.mkdir(parents=True)
    for age in range(5):
        (folder / f"old-{age}-cache").write_bytes(bytes(100_000))
        os.utime(folder / f"old-{age}-cache", (9 - age, 9 - age))
    code = """
import sys, warnings
from pacbayes_jax._cli import main
def compiles(arguments):
    import jax
    return str(jax.jit(lambda x: x + 1)(1))
main._selftest = compiles
sys.exit(main.main(["selftest"]))
"""
    limits = {"XDG_CACHE_HOME": str(tmp_path), "JAX_COMPILATION_CACHE_MAX_SIZE": "250000"}

    def sizes_after_a_run():
        done = subprocess.run(
            [sys.executable, "-c", code], env=without_a_cache() | limits, capture_output=True
        )
        assert (done.stdout, done.stderr) == (b"2\n", b"")
        return {entry.name: entry.stat().st_size for entry in folder.glob("*-cache")}

    whole = sizes_after_a_run()
    [own] = whole.keys() - {"old-0-cache", "old-1-cache"}
    (folder / own).write_bytes(b"cut short")
    sizes_after_a_run()
    assert sizes_after_a_run()[own] > 100


@pytest.mark.parametrize(
    "swallowing",
    [
        "import swallower",
        "type('Dying', (), {'__del__': lambda self: signal.raise_signal(signal.SIGINT)})()",
    ],
    ids=["an import", "a finaliser"],
)
def test_ctrl_c_is_never_lost(tmp_path, swallowing):
    (tmp_path / "swallower.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\nexcept BaseException:\n    pass\n"
    )
    code = f"""
import signal, sys
from pacbayes_jax._cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
def selftest(arguments):
    {swallowing}
    return "went on"
main._selftest = selftest
sys.exit(main.main())
"""
    done = subprocess.run(
        [sys.executable, "-c", code, "selftest"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "") and done.stderr.startswith("pacbayes: Stopped.")


def test_a_device_that_runs_out_of_memory_gets_a_message(tmp_path, monkeypatch, capsys):
    def full(*arguments):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 GB.")

    monkeypatch.setattr(_recipe, "_compiled_block", full)
    assert pacbayes(*small_arguments(tmp_path)) == 1
    assert "The device ran out of memory. Lower the batch size" in capsys.readouterr().err


def test_a_file_system_without_flock_is_refused_and_gets_no_marker(tmp_path, monkeypatch, capsys):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    assert pacbayes(*small_arguments(tmp_path)) == 2
    assert "supports flock" in capsys.readouterr().err


def test_a_huge_grid_is_refused_before_it_is_listed(tmp_path, capsys):
    values = ",".join(map(str, range(1, 1001)))
    assert (
        pacbayes(*sweep_arguments(tmp_path, dict.fromkeys(("seed", "data.seed", "train.steps"), values))) == 2
    )
    assert "more than 10,000 runs" in capsys.readouterr().err
    with pytest.raises(ValueError, match="more than 10,000 runs"):
        pacbayes_jax.sweep("mlp", np.zeros((99, 2)), np.arange(99) % 2, {"seed": range(10**9)})


def test_printing_a_finished_run_needs_no_jax():
    folder = Path(__file__).parent / "format_1" / "finished"
    code = f"import sys; from pacbayes_jax._cli.main import main; main(['train', '--workdir={folder}'])"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; sys.exit('jax' in sys.modules)"], capture_output=True
    )
    assert done.returncode == 0 and b"bound to quote" in done.stdout, done.stderr


def test_the_names_that_a_config_offers_are_those_that_ship():
    assert (set(settings.NOISES), set(settings.SCHEDULES)) == (set(FAMILIES), set(SCHEDULES))
    assert set(settings.MODELS) == set(MODELS)


LIBC, LIBC_VERSION = platform.libc_ver()
AS_DOCUMENTED = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": "268435456",
    "MALLOC_TRIM_THRESHOLD_": "536870912",
}


@pytest.mark.slow
@pytest.mark.skipif(
    LIBC != "glibc" or tuple(map(int, LIBC_VERSION.split("."))) < (2, 35),
    reason="Only glibc 2.35 and later keep a block of over 32 MB.",
)
@pytest.mark.parametrize(
    ("program", "variables", "is_kept"),
    [
        ("main(['train'])", {}, True),
        ("main(['train'])", {"GLIBC_TUNABLES": ""}, False),
        ("import jax; main(['train'])", {}, False),
        ("main(['gp'])", {}, False),
        ("", AS_DOCUMENTED, True),
    ],
)
def test_the_train_command_reuses_a_steps_scratch_memory(program, variables, is_kept):
    code = f"""
import resource
from concurrent.futures import ThreadPoolExecutor
from pacbayes_jax._cli.main import main
{program}

def faults(steps):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(steps):
        bytearray(200_000_000)  # A step of cifar10_pixels needs this much.
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

with ThreadPoolExecutor(1) as thread:
    first, next_five = thread.map(faults, [1, 5])
print(next_five < first)
"""
    untuned = {name: value for name, value in os.environ.items() if not re.match("MALLOC_|GLIBC_", name)}
    done = subprocess.run(
        [sys.executable, "-c", code], env=untuned | variables, capture_output=True, text=True
    )
    assert done.stdout.strip() == str(is_kept), done.stderr


def without_a_cache():
    return {name: value for name, value in os.environ.items() if not re.match("JAX_.*CACHE", name)}


@pytest.mark.slow
def test_a_repeated_command_compiles_nothing_and_gives_the_same_result(tmp_path):
    environment, found = without_a_cache() | {"XDG_CACHE_HOME": str(tmp_path)}, []
    for name in ("first", "again"):
        printed = subprocess.check_output(
            small_command(tmp_path / name, {"prior.fraction": 0.0}), env=environment
        )
        found.append((printed.partition(b"Time on")[0], sorted(tmp_path.glob("*/compiled/*-cache"))))
    assert found[0] == found[1]
    assert any("block" in path.name for path in found[0][1])


@pytest.mark.slow
def test_selftest_passes_on_two_devices_and_projects_the_papers_grid():
    variables = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    command = [sys.executable, "-m", "pacbayes_jax", "selftest"]
    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    assert "2 x cpu" in printed
    assert (printed.count("\n  ok "), printed.count("FAILED")) == (11, 0)
    rate, search, hours = (
        float(re.search(rf"([\d.,]+) {unit}", printed)[1].replace(",", ""))
        for unit in ("run-steps", r"s\.", "hours")
    )
    assert search > 0
    assert hours == pytest.approx(432 * (100_000 / rate + search / 2) / 3600, rel=0.1)


def a_step_too_few(monkeypatch):
    block = _recipe._compiled_block
    monkeypatch.setattr(
        _recipe, "_compiled_block", lambda *each: block(*each[:-1], each[-1] - (each[-1] == 5))
    )


def too_few_errors(monkeypatch):
    monkeypatch.setattr(_monte_carlo, "counted", lambda losses: 0.8 * np.float64(losses))


def inputs_in_tf32(monkeypatch):
    monkeypatch.setattr(_network, "scaled", lambda x: jax.lax.reduce_precision(x, 8, mantissa_bits=10))
    monkeypatch.setattr(compiling, "_program", compiling._program.__wrapped__)  # Reuses no code.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "check", "named"),
    [
        (a_step_too_few, checks.training, "30 steps of training"),
        (too_few_errors, checks.certificate, "the error under"),
        (inputs_in_tf32, checks.precision, "a CNN's outputs"),
    ],
)
def test_selftest_fails_on_a_device_that_computes_wrongly(monkeypatch, capsys, fault, check, named):
    monkeypatch.setattr(checks, "CHECKS", [check])
    fault(monkeypatch)
    assert pacbayes("selftest") == 1
    printed = capsys.readouterr()
    assert f"FAILED  {named}" in printed.out
    assert "Do not rely on certificates" in printed.err
