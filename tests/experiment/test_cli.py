import json
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from support import contents, pacbayes, small_arguments, write_idx_set

from pacbayes_jax.bounds._statement import percentage, rounded_up


def test_the_installed_command_certifies_quickstart_from_any_folder(tmp_path):
    command = [Path(sys.executable).with_name("pacbayes"), "train", "--config=quickstart", "--workdir=run"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    assert max(result["test_error"].values()) < result["certificate"]["bound"] < 0.2
    text = " ".join(done.stdout.split())
    assert re.match(r"Hold-out bound: \S+ for the fixed network. This is the bound to quote.", text)
    for phrase in ("at least 96.5%", "the stochastic network", "majority class"):
        assert phrase in text
    assert len(done.stdout.splitlines()) <= 20
    parts = re.findall(r"(0\.\d{4}) (?:empirical|Monte|complexity)", text)
    assert sum(map(float, parts)) == pytest.approx(float(re.search(r"Risk certificate: (\S+)", text)[1]))
    assert "Device: " in done.stderr
    assert " left" in done.stderr


def test_help_needs_no_jax():
    code = "import sys; from pacbayes_jax._cli.main import main; main(); sys.exit('jax' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, "train", "--help"], capture_output=True, text=True, check=True
    )
    assert "--config=quickstart" in done.stdout


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.objective=pb_cubic", "one of: pb_quad, pb_lambda, pb_kl"),
        ("--config.noise=cauchy", "one of: gaussian, laplace"),
        ("--config.model.name=vit", "one of: mlp, cnn"),
        ("--config.prior.scal=1", "Did you mean prior.scale? Valid fields: seed, objective"),
        ("--config.prior.scale=0", "prior.scale is 0.0"),
        ("--config.prior.scale=nan", "prior.scale is nan"),
        ("--config.prior.scale=wide", "prior.scale"),
        ("--config.prior.fraction=1", "prior.fraction is 1.0"),
        ("--config.prior.fraction=-0.1", "prior.fraction is -0.1"),
        ("--config.prior.fraction=0.9999", "leaves none for the bound"),
        ("--config.prior.fraction=0.0001", "is none"),
        ("--config.certificate.delta=0", "certificate.delta is 0.0"),
        ("--config.certificate.delta_mc=0.99", "must be below 1"),
        ("--config.certificate.num_priors=0", "certificate.num_priors is 0"),
        ("--config.train.steps=1e3", "train.steps"),
        ("--config.train.p_min=0.1", "well under 0.1"),
        ("--config.model.hidden=(0,)", "positive widths"),
        ("--config.seed=4294967296", "seed is 4294967296"),
        ("--config.data.name=imagenet", "uci/skin"),
        ("--config.data.name=mnist", "Put these in"),
        ("--config.data.train_size=5000", "only 1,438"),
        ("--config=mnsit", "one of: binary_mnist, binary_mnist_table, cifar10_best,"),
        ("--config=quickstart:large", "quickstart"),
        ("--workdir=", "--workdir is missing"),
        ("--steps=3", "Unknown command line flag 'steps'"),
        ("stray", "Unexpected argument 'stray'"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_folder(tmp_path, capsys, flag, message):
    assert pacbayes(*small_arguments(tmp_path / "run"), flag) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert "Traceback" not in printed.err
    assert printed.out == ""
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("arguments", [[], ["fly"], ["train"]])
def test_a_missing_command_or_config_is_bad_input(arguments, capsys):
    assert pacbayes(*arguments) == 2
    assert re.search(
        "commands are train, gp, sweep, certify, report, verify, predict|--config is missing",
        capsys.readouterr().err,
    )


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a machine without an accelerator")
def test_a_job_can_insist_on_an_accelerator(tmp_path, capsys):
    assert pacbayes(*small_arguments(tmp_path, {"runtime.require_accelerator": True})) == 2
    assert "only the CPU" in capsys.readouterr().err
    assert contents(tmp_path) == {}


def test_a_truncated_data_file_leaves_no_folder(tmp_path, capsys):
    write_idx_set(tmp_path / "mnist", packed=True)
    (tmp_path / "mnist" / "train-labels-idx1-ubyte.gz").write_bytes(b"\x1f\x8b\x08")
    assert pacbayes(*small_arguments(tmp_path / "run", {"data.name": "mnist", "data.dir": tmp_path})) == 2
    assert "train-labels-idx1-ubyte.gz is truncated" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("existing", "workdir", "message"),
    [
        ("notes", "notes", "Cannot write to the folder"),
        ("notes", "notes/run", "Cannot write to the folder"),
        ("config.json", ".", "not a whole run's folder"),
        ("weights.npz", ".", "not a whole run's folder"),
    ],
)
def test_a_folder_that_cannot_be_used_is_left_alone(tmp_path, capsys, existing, workdir, message):
    (tmp_path / existing).write_text("{}")
    before = contents(tmp_path)
    assert pacbayes(*small_arguments(tmp_path / workdir)) == 2
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("overrides", "where"),
    [
        ({"train.learning_rate": 1e25}, "step 2 of train"),
        ({"train.learning_rate": 1e25, "train.steps": 1}, "step 1 of train"),
        ({"train.learning_rate": 1e6, "objective": "sgd"}, "step 2 of train"),
        ({"prior.learning_rate": 1e25}, "step 2 of prior"),
    ],
)
def test_a_diverged_run_says_where_and_has_no_certificate(tmp_path, capsys, overrides, where):
    for _ in range(2):
        assert pacbayes(*small_arguments(tmp_path, overrides)) == 1
        printed = capsys.readouterr()
        assert f"diverged at {where}" in printed.err
        assert printed.out == ""
    assert json.loads((tmp_path / "result.json").read_text())["certificate"] is None
    assert not (tmp_path / "weights.npz").exists()


USER_CONFIG = """
from pacbayes_jax.configs import quickstart

def get_config(objective):
    config = quickstart.get_config()
    config.objective = objective
    {line}
    return config
"""


def test_a_users_file_takes_an_argument_and_overrides_in_any_order(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(USER_CONFIG.format(line="config.prior.fraction = 0"))
    flags = ["--config.train.steps=5", "--config", f"{tmp_path}/mine.py:sgd", f"--workdir={tmp_path}/run"]
    assert pacbayes("train", *flags) == 0
    assert "No PAC-Bayes certificate" in capsys.readouterr().out
    assert json.loads((tmp_path / "run" / "config.json").read_text())["train"]["steps"] == 5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("config.prior.scal = 1", "scal"),
        ("config.unlock().extra = 1", "Valid fields"),
        ("config.seed = 'one'", "seed"),
        ("return None", "return a ConfigDict"),
        ("open('absent.txt')", "absent.txt"),
        ("config = (", "SyntaxError"),
    ],
)
def test_a_broken_config_file_is_bad_input(tmp_path, capsys, line, message):
    (tmp_path / "mine.py").write_text(USER_CONFIG.format(line=line))
    assert pacbayes("train", f"--config={tmp_path}/mine.py:sgd", f"--workdir={tmp_path}/run") == 2
    messages = capsys.readouterr().err
    assert message in messages
    assert "Traceback" not in messages


def test_what_is_printed_is_rounded_against_us():
    assert str(rounded_up(0.31550001)) == "0.3156"
    assert percentage(0.025, 0.01) == "96.5%"
    assert percentage(1e-40, 1e-40) == "99.99999999%"
    assert percentage(1 / 3) == "66.66666666%"
