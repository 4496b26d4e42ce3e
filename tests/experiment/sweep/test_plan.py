import numpy as np
import pytest
from support import SMALL, pacbayes, sweep_arguments

from pacbayes_jax._cli.flags import parse_sweep_flags
from pacbayes_jax._runs.config.fields import DEFAULTS
from pacbayes_jax._runs.sweep import hyper, plan
from pacbayes_jax._runs.sweep.kinds import prior_id

A, B = hyper.sweep("a", [1, 2]), hyper.sweep("b", [3, 4])

USER_GRID = """
from pacbayes_jax.configs.quickstart import get_config

def get_sweep(hyper):
    return {grid}
"""


@pytest.mark.parametrize("call", [lambda combine: combine(A, B), lambda combine: combine([A, B])])
def test_hyper_combines_grids(call):
    assert call(hyper.product) == [{"a": 1, "b": 3}, {"a": 1, "b": 4}, {"a": 2, "b": 3}, {"a": 2, "b": 4}]
    assert call(hyper.zipit) == [{"a": 1, "b": 3}, {"a": 2, "b": 4}]
    assert call(hyper.chainit) == [{"a": 1}, {"a": 2}, {"b": 3}, {"b": 4}]


def test_duplicates_merge_however_they_are_spelt():
    scales = [1, 1.0, np.float64(1), np.int32(1)]
    grid = [{"prior.scale": scale} for scale in scales] + [{"prior.scale": 1, "model.hidden": [8]}, {}]
    made = plan.make_plan(SMALL, grid)
    assert [run.config["prior.scale"] for run in made.runs] == [1.0, 0.03]
    assert made.merged == 4


def test_flags_replace_a_files_axis_and_multiply_the_rest(tmp_path):
    grid = (
        "hyper.product([hyper.sweep('seed', [1, 2]), hyper.sweep('noise', ['laplace']), [{'train.eta': 3}]])"
    )
    (tmp_path / "mine.py").write_text(USER_GRID.format(grid=grid))
    flags = ["--sweep=noise=gaussian", "--sweep=model.hidden=(4,2),()", "--sweep", "model.hidden=5"]
    parsed = parse_sweep_flags(
        [f"--config={tmp_path}/mine.py", "--workdir=w", "--config.train.eta=7", *flags]
    )
    assert parsed.config["train.eta"] == 7
    assert parsed.grid == [
        {"seed": seed, "noise": "gaussian", "model.hidden": hidden}
        for seed in (1, 2)
        for hidden in ((4, 2), (), (5,))
    ]


def test_which_fields_make_a_new_prior():
    def changed(path):
        return "other" if isinstance(DEFAULTS[path], str) else 0.123

    def fields_that_matter(base):
        return {path for path in DEFAULTS if prior_id(base | {path: changed(path)}) != prior_id(base)}

    unread = ("data.dir", "data.corruption", "data.test_size", "encoder.revision")  # Its hash is in `code`.
    unread += ("data.independent",)  # It adds an assumption, and changes no number.
    unread += ("data.rules",)  # All the runs of a folder have the same.
    data_free = {
        "seed",
        "space",
        "method",
        "noise",
        "prior.scale",
        "prior.scale_factors",
        "prior.fraction",
    } | {path for path in DEFAULTS if path.startswith(("model.", "data.", "encoder.")) and path not in unread}
    data_free |= {"rates.positive", "rates.at_least", "rates.threshold"}  # Each makes another predictor.
    data_free.add("network.method")  # A hold-out bound and a draw are two statements to choose between.
    data_free |= {"prior.learn_scales", "posterior.form"}  # A user's posterior may define its own prior.
    assert prior_id(DEFAULTS | {"posterior.form": "kronecker"}) == prior_id(DEFAULTS)
    assert fields_that_matter(DEFAULTS) == data_free
    learning = {path for path in DEFAULTS if path.startswith("prior.")}
    learning.add("train.class_weight")  # The prior's network trains with the same weights.
    assert fields_that_matter(DEFAULTS | {"prior.fraction": 0.5}) == data_free | learning
    assert fields_that_matter(DEFAULTS | {"encoder.name": "some/model"}) == data_free | {"code"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "The grid is empty"),
        (["--sweep=prior.scale="], "lists no values"),
        (["--sweep=prior.scal=1,2"], "Did you mean prior.scale?"),
        (["--sweep=prior.scale=0.1,-1"], "prior.scale is -1.0"),
        (["--sweep=prior.scale=0.1,wide"], "prior.scale is 'wide'"),
        (["--sweep=seed=1.5"], "seed is '1.5'"),
        (["--sweep=data.binary=yes"], "true or false"),
        (["--sweep=train.steps=1,2"], "Keep one"),
        (["--sweep=runtime.chunk_steps=1,2"], "cannot be swept"),
        (["--sweep=certificate.num_priors=1,2"], "cannot be swept"),
        (["--sweep=train.p_min=0.01,0.5"], "well under 0.1"),
        (["--sweep=data.name=digits,imagenet"], "Unknown data.name"),
        (["--sweep=seed=1", "--config.sweep.cells=objektive"], "Did you mean objective?"),
        (["--sweep=seed=1", "--scheduler="], "--scheduler is empty"),
    ],
)
def test_a_bad_grid_gets_one_message_and_leaves_no_folder(tmp_path, capsys, flags, message):
    assert pacbayes(*sweep_arguments(tmp_path / "sweep", {}), *flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("[]", "The grid is empty"),
        ("hyper.product([hyper.sweep('seed', [1]), hyper.sweep('noise', [])])", "The grid is empty"),
        ("{'seed': [1, 2]}", "list of dicts"),
        ("[{'sead': 1}]", "Did you mean seed?"),
        ("hyper.sweep('noise', 'laplace')", "must be a list"),
        ("hyper.zipit([{'seed': 1}], [{'noise': 'laplace'}] * 2)", "one length"),
        ("hyper.product([{'seed': 1}], [{'seed': 2}])", "seed is set twice"),
    ],
)
def test_a_bad_get_sweep_is_bad_input(tmp_path, capsys, grid, message):
    (tmp_path / "mine.py").write_text(USER_GRID.format(grid=grid))
    assert pacbayes("sweep", f"--config={tmp_path}/mine.py", f"--workdir={tmp_path}/sweep") == 2
    assert message in capsys.readouterr().err
