"""DataFrames with text, categories and missing values, and groups that come from Python."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from flax import nnx
from guarantee_support import QUICK, fit
from support import pacbayes
from table_support import source_of

import pacbayes_jax
from pacbayes_jax._api.arguments import Call
from pacbayes_jax._api.fitting import DEFAULTS
from pacbayes_jax._methods.source import Source
from pacbayes_jax._runs import datasets
from pacbayes_jax.data import _new_examples as new_examples

RNG, ROWS = np.random.default_rng(0), 240
INDEX = np.arange(ROWS)[::-1] // 2  # Neither unique nor in order.
FRAME = pd.DataFrame(
    {
        "dose": np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(size=ROWS)),
        "ratio": (RNG.integers(1000, 9999, ROWS) / 1000).astype(np.float32),
        "count": pd.array(RNG.choice([1, 2, 3, None], ROWS), "Int64"),
        "town": RNG.choice(["Oslo", "São Paulo", None], ROWS),
        "grade": pd.Categorical(RNG.choice([1, 2, np.nan], ROWS), categories=[1, 2, 7]),
        "smokes": pd.array(RNG.choice([True, False, None], ROWS), "boolean"),
        "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.choice([0, 24, 30], ROWS), "h"),
    }
).set_axis(INDEX)
Y = pd.Series(np.where(FRAME.ratio > 5, "ill", "well"), dtype="category")
PATIENTS = RNG.integers(0, 80, ROWS)
NUMBERS = pd.DataFrame({"a": RNG.normal(size=ROWS), "b": RNG.integers(0, 9, ROWS)})


class Read:
    """What `fit` makes of its examples, with no training."""

    def __init__(self, x=FRAME, y=Y, groups=None, **options):
        call = Call(x, y, groups, has_encoder=False)
        self.settings = call.settings({"model": "mlp", "independent": True} | options, DEFAULTS)
        self.dataset = call.dataset(self.settings)
        source = Source(self.settings, self.dataset)
        self.splits = source.split(self.settings.method.prior.fraction)
        self.sample = source.problem(self.splits).sample
        self.inputs = self.sample.inputs

    def prepare(self, x):
        return new_examples.prepared(x, self.inputs, self.splits.preprocessing).x

    def saved_in(self, path):
        data = dataclasses.replace(self.settings.data, path=str(path))
        return datasets.dataset_of_run(dataclasses.replace(self.settings, data=data), self.sample)


@pytest.mark.parametrize("fraction", [0.5, 0.0])
def test_a_frame_is_encoded_by_the_rows_of_the_prior(fraction):
    splits = Read(prior_fraction=fraction).splits
    prior, bound = FRAME.iloc[splits.prior_indices], FRAME.iloc[splits.bound_indices]
    assert len(prior) == (120 if fraction else 20)
    known, new = (
        rows[["dose", "ratio", "count"]]
        .astype(float)
        .assign(seen=(rows.seen - FRAME.seen.min()).dt.total_seconds())
        for rows in (prior, bound)
    )
    np.testing.assert_allclose(
        splits.bound_set.x[:, :4], ((new - known.mean()) / known.std(ddof=0)).fillna(0), atol=1e-6
    )
    vocabularies = [splits.preprocessing[f"vocabulary/{index}"].tolist() for index in range(3)]
    assert vocabularies == [["", "Oslo", "São Paulo"], ["", "1", "2"], ["", "False", "True"]]
    assert splits.bound_set.x[:, 5].tolist() == (bound.town == "Oslo").tolist()
    assert splits.bound_set.y.tolist() == (bound.ratio <= 5).tolist()


def test_a_frame_is_encoded_as_its_file_is(tmp_path):
    frame = FRAME.drop(columns=["grade", "seen"])
    frame.assign(label=Y.to_numpy()).to_parquet(tmp_path / "a.parquet")
    fields = {"data.path": str(tmp_path / "a.parquet"), "data.label": "label", "data.test_fraction": 0.0}
    expected = source_of(fields).split(0.5).bound_set
    for x in (frame, pa.Table.from_pandas(frame, preserve_index=False)):
        np.testing.assert_equal(Read(x).splits.bound_set, expected)


def test_floats_keep_every_digit():
    values = RNG.normal(size=ROWS) * 10.0 ** RNG.integers(-20, 20, ROWS)
    read = Read(FRAME.assign(dose=values, ratio=1.234))
    numbers = read.splits.transform.raw(read.dataset.train.x)[0]
    assert numbers[:, 0].tolist() == values.tolist() and set(numbers[:, 1]) == {1.234}


def with_other_bound_rows(read):
    is_bound = np.isin(np.arange(ROWS), read.splits.bound_indices)
    return FRAME.assign(
        dose=FRAME.dose.mask(is_bound, 1e6),
        town=FRAME.town.mask(is_bound, "Aarhus"),
        grade=FRAME.grade.cat.set_categories([0.5, 2, 1]).mask(is_bound, 0.5),
        seen=FRAME.seen.mask(is_bound, pd.Timestamp("2020-01-01 00:00:00.25")),
    )


@pytest.mark.parametrize("fraction", [0.5, 0.0])
def test_bound_rows_leave_the_encoder_as_it_is(fraction):
    first = Read(prior_fraction=fraction)
    second = Read(with_other_bound_rows(first), prior_fraction=fraction)
    np.testing.assert_equal(first.splits.preprocessing, second.splits.preprocessing)
    np.testing.assert_equal(first.splits.prior, second.splits.prior)
    assert not np.array_equal(first.splits.bound_set.x, second.splits.bound_set.x)


def test_plain_numbers_are_not_encoded():
    read = Read(NUMBERS)
    assert read.dataset.fingerprint() == Read(NUMBERS.to_numpy()).dataset.fingerprint()
    assert read.splits.preprocessing == {} and not read.settings.data.encode


def test_a_gap_that_only_a_bound_row_shows_is_said_to_have_decided_the_encoding():
    splits = Read(NUMBERS).splits
    late, early = (
        NUMBERS.assign(a=NUMBERS.a.mask(NUMBERS.index == rows[0]))
        for rows in (splits.bound_indices, splits.prior_indices)
    )
    assert "pass encode=True" in Read(late).splits.notes[0]
    assert Read(late, encode=True).splits.notes == Read(early).splits.notes == ()


def test_new_rows_are_matched_by_name(tmp_path):
    read = Read()
    rows, expected = FRAME.iloc[read.splits.bound_indices], read.splits.bound_set.x
    mixed = rows.iloc[:, ::-1].assign(extra=[[1]] * len(rows), grade=rows.grade.astype(float))
    for x in (rows, mixed, rows.to_numpy(), pa.Table.from_pandas(rows)):
        np.testing.assert_allclose(read.prepare(x), expected, atol=1e-6)
    np.testing.assert_array_equal(read.prepare(rows[:1]), expected[:1])
    mixed.to_csv(tmp_path / "new.csv")
    mixed.to_parquet(tmp_path / "new.parquet")
    for path in tmp_path.iterdir():
        x = new_examples.prepared(path, read.inputs, read.splits.preprocessing).x
        np.testing.assert_array_equal(x, expected)
    assert not read.prepare(rows.assign(town="Bergen", dose=None))[:, [0, 4, 5, 6]].any()
    with pytest.raises(ValueError, match="lacks the column 'town'"):
        read.prepare(rows.drop(columns="town"))


@pytest.mark.parametrize(
    "groups",
    [
        PATIENTS[:, None],
        [2**63 + int(number) for number in PATIENTS],
        [(int(number) % 9, str(number // 9)) for number in PATIENTS],
        pd.Series(PATIENTS, INDEX, "category"),
        pd.MultiIndex.from_arrays([PATIENTS % 9, PATIENTS // 9]),
        np.datetime64("2020-01-01") + PATIENTS.astype("timedelta64[D]"),
        PATIENTS.astype("S"),
        pa.array(PATIENTS),
    ],
    ids=lambda groups: type(groups).__name__,
)
def test_groups_may_be_of_any_type(groups):
    assert Read(groups=groups).dataset.groups.tolist() == pd.factorize(PATIENTS)[0].tolist()


@pytest.mark.parametrize("x", [FRAME, NUMBERS], ids=["mixed", "numbers"])
def test_a_column_of_groups_is_no_input_and_is_warned_of_until_it_is_named(x):
    both, apart = x.assign(patient_id=PATIENTS), Read(x, groups=PATIENTS)
    for groups in ("patient_id", both.patient_id):
        read = Read(both, groups=groups)
        assert read.dataset.fingerprint() == apart.dataset.fingerprint() and read.splits.notes == ()
        np.testing.assert_array_equal(read.prepare(both), read.prepare(x))
    assert "groups=" in Read(both).splits.notes[0]
    assert "one group only" in Read(both, groups=PATIENTS).splits.notes[0]


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (FRAME, {"groups": PATIENTS[1:]}, r"shape \(239,\), but there are 240 examples"),
        (FRAME, {"groups": [None, *PATIENTS[1:]]}, "Row 0 of the data: the group is missing"),
        (FRAME, {"groups": "town"}, "the group is missing"),
        (FRAME, {"groups": PATIENTS % 3}, "too few groups: 3"),
        (FRAME, {"groups": "patient"}, "groups names 'patient', which is no column"),
        (NUMBERS.to_numpy(), {"groups": "a"}, "x is no DataFrame"),
        (FRAME, {"encode": False}, "Leave encode=False out"),
        (FRAME, {"y": Y[1:]}, "one label for each example"),
        (FRAME[["town", "town"]], {}, "two columns named 'town'"),
        (
            FRAME.assign(dose=["high", *RNG.normal(size=ROWS - 1)]),
            {},
            "Row 0 .* 'dose': 'high' .* or drop it",
        ),
    ],
)
def test_bad_input_names_its_cause(x, options, cause):
    with pytest.raises(ValueError, match=cause):
        Read(x, **options)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    "x",
    [
        FRAME,
        NUMBERS,
        NUMBERS.assign(a=NUMBERS.a > 0, b=NUMBERS.b.astype(np.float32) / 7),
        NUMBERS.assign(a=NUMBERS.a.mask(NUMBERS.b == 0)),
        NUMBERS[["b"]].astype(np.uint8),
    ],
    ids=["mixed", "numbers", "booleans", "gaps", "bytes"],
)
def test_a_saved_frame_gives_the_same_examples(tmp_path, x, suffix):
    read, path = Read(x, groups=PATIENTS), tmp_path / f"saved.{suffix}"
    frame = x.assign(decoy=PATIENTS % 2, outcome=Y.to_numpy(), who=PATIENTS).iloc[:, ::-1]
    getattr(frame, f"to_{suffix}")(path)
    saved = read.saved_in(path)
    assert saved.fingerprint() == read.dataset.fingerprint()
    np.testing.assert_equal(Source(read.settings, saved).split(0.5).bound_set, read.splits.bound_set)
    getattr(frame.assign(who=np.roll(PATIENTS, 1)), f"to_{suffix}")(path)
    assert read.saved_in(path).fingerprint() != read.dataset.fingerprint()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int64])
def test_a_saved_frame_gives_the_same_targets_of_a_regression(tmp_path, kind, suffix):
    y, path = (1000 * NUMBERS.a.to_numpy()).astype(kind), tmp_path / f"saved.{suffix}"
    read = Read(FRAME, y, task="regression", max_error=500.0)
    getattr(FRAME.assign(decoy=PATIENTS, price=y), f"to_{suffix}")(path)
    assert read.saved_in(path).fingerprint() == read.dataset.fingerprint()


def test_saved_arrays_need_their_groups(tmp_path):
    read, y = Read(NUMBERS.assign(who=PATIENTS), groups="who"), Y.tolist()
    np.savez(tmp_path / "all.npz", x=NUMBERS, y=y, groups=PATIENTS)
    assert read.saved_in(tmp_path / "all.npz").fingerprint() == read.dataset.fingerprint()
    np.savez(tmp_path / "part.npz", x=NUMBERS, y=y)
    with pytest.raises(ValueError, match="This run has groups"):
        read.saved_in(tmp_path / "part.npz")
    with pytest.raises(ValueError, match=r"x\.assign\(label=y\)\.to_parquet\(FILE\)"):
        Read().saved_in("")


def linear(rngs, shape):
    return nnx.Linear(shape[0], 2, rngs=rngs)


@pytest.mark.slow
def test_a_frame_is_fitted_resumed_loaded_and_verified(tmp_path, capsys):
    x, run = FRAME.assign(patient=PATIENTS), tmp_path / "run"
    options = {"groups": "patient", "hidden": (8,), "prior_steps": 300, "workdir": run}
    fitted = fit("mlp", x, Y, **options)
    labels = fitted.predict(FRAME.iloc[:, ::-1], predictor="mean")
    assert np.mean(labels == Y) > 0.8 and fitted.certificate.n == len(set(PATIENTS)) - round(
        len(set(PATIENTS)) / 2
    )
    assert fit("mlp", x, Y, **options).bound == fitted.bound
    for other in (x.assign(patient=np.roll(PATIENTS, 1)), x.astype({"count": "category"})):
        with pytest.raises(ValueError, match="different"):
            fit("mlp", other, Y, **options)
    assert pacbayes_jax.load(run).predict(x, predictor="mean").tolist() == labels.tolist()

    assert pacbayes("verify", f"--workdir={run}") == 2 and "to_parquet" in capsys.readouterr().err
    x.assign(label=Y.to_numpy()).to_csv(tmp_path / "saved.csv")
    assert pacbayes("verify", f"--workdir={run}", f"--config.data.path={tmp_path / 'saved.csv'}") == 0


@pytest.mark.slow
def test_a_builder_gets_the_encoded_width_and_its_prior_ignores_bound_rows():
    with pytest.raises(ValueError, match="7 columns are encoded as 13 inputs"):
        fit(nnx.Linear(7, 2, rngs=nnx.Rngs(0)), FRAME, Y)
    trainer = pacbayes_jax.Trainer(linear, FRAME, Y, **QUICK)
    state, objective = trainer.step(trainer.init(), (FRAME.iloc[:32, ::-1], Y[:32]))
    assert np.isfinite(objective)
    with pytest.warns(UserWarning, match="read as unknown"):
        other = fit(linear, with_other_bound_rows(Read()), Y)
    np.testing.assert_equal(dict(trainer.certify(state).prior.loc), dict(other.prior.loc))


@pytest.mark.slow
def test_a_sweep_takes_groups_and_frames_whose_width_varies(tmp_path):
    rare = FRAME.assign(town=[f"town {chr(65 + row % 26)}" for row in range(ROWS)], patient=PATIENTS)
    grid, options = {"prior_fraction": [0.25, 0.75]}, {"groups": "patient", "workdir": tmp_path} | QUICK
    assert (
        len(
            {
                Read(rare, groups="patient", prior_fraction=each).inputs.shape[0]
                for each in grid["prior_fraction"]
            }
        )
        == 2
    )
    found = pacbayes_jax.sweep(linear, rare, Y, grid, **options)
    assert len(found.table) == 2 and set(found.best.predict(rare)) <= {"ill", "well"}
    assert pacbayes_jax.sweep(linear, rare, Y, grid, **options).best.bound == found.best.bound


@pytest.mark.parametrize(
    "x",
    [
        NUMBERS.assign(a=NUMBERS.a.mask(NUMBERS.b == 0)),
        NUMBERS.assign(wait=pd.to_timedelta(RNG.integers(-99, 99, ROWS), "h")),
        NUMBERS.assign(a=np.nan).set_index([NUMBERS.a, NUMBERS.a]),
    ],
    ids=["gaps", "spans of time", "an index with one name twice"],
)
def test_the_bound_rows_are_encoded_again_as_they_were(x):
    read = Read(x)
    assert not read.splits.transform.categorical
    np.testing.assert_allclose(
        read.prepare(x.iloc[read.splits.bound_indices]), read.splits.bound_set.x, atol=1e-6
    )
