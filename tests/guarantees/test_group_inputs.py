"""Groups in files: how they are read, split, fingerprinted and refused, and the hint to declare them."""

import numpy as np
import pandas as pd
import pytest
from table_support import as_csv, source_of

from pacbayes_jax._runs.config.fields import completed
from pacbayes_jax._runs.store.manifest import data_key
from pacbayes_jax.data import _new_examples as new_examples

RNG = np.random.default_rng(0)
PATIENTS = RNG.permutation(np.repeat(np.arange(100), RNG.integers(1, 8, 100)))
ROWS = len(PATIENTS)
VISITS = pd.DataFrame(
    {
        "patient": [f"P{number}" for number in PATIENTS],
        "dose": RNG.normal(size=ROWS).round(5),
        "ward": RNG.choice(["east", "west"], ROWS),
        "outcome": RNG.choice(["ill", "well"], ROWS),
    }
)


def read_file(file, fraction=0.5, **fields):
    fields = {"path": str(file), "label": "outcome", "group": "patient"} | fields
    source = source_of({f"data.{name}": value for name, value in fields.items()})
    return source.dataset, source.split(fraction), source


@pytest.fixture
def read(tmp_path):
    def reader(frame=VISITS, **fields):
        frame.to_csv(tmp_path / "visits.csv", index=False)
        return read_file(tmp_path / "visits.csv", **fields)

    return reader


def test_whole_groups_are_cut_from_one_permutation(read):
    _, splits, source = read(seed=3)
    order = pd.unique(PATIENTS)[np.random.RandomState(3).permutation(100)]
    for rows, numbers, expected in (
        (splits.prior_indices, splits.groups.prior, order[:40]),
        (splits.bound_indices, splits.groups.bound_set, order[40:80]),
    ):
        assert sorted(rows) == np.flatnonzero(np.isin(PATIENTS, expected)).tolist()
        assert numbers.dtype == np.int32 and expected[numbers].tolist() == PATIENTS[rows].tolist()
    assert np.bincount(splits.groups.test).tolist() == np.bincount(PATIENTS)[order[80:]].tolist()
    counts = {"column": "patient", "prior": 40, "bound_set": 40, "test": 20}
    assert source.problem(splits).sample.groups._asdict() == counts
    assert [column.name for column in splits.transform.columns] == ["dose", "ward"]
    assert splits.notes == ()


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ({"train_size": 60}, [30, 30, 20]),
        ({"fraction": 0.0, "test_fraction": 0.0}, [20, 80, 0]),
        ({"group": "0", "ignore": "patient"}, [40, 40, 20]),
    ],
)
def test_every_size_counts_groups(read, fields, counts):
    assert [len(set(part)) for part in read(**fields)[1].groups] == counts


def test_groups_of_one_row_split_as_rows_do(read):
    frame = VISITS.assign(patient=np.arange(ROWS)[::-1])
    (_, grouped, _), (_, plain, _) = read(frame), read(frame, group="", ignore="patient")
    np.testing.assert_equal(
        (grouped.prior, grouped.bound_set, grouped.test), (plain.prior, plain.bound_set, plain.test)
    )
    assert plain.groups is None


def test_the_split_is_blind_to_the_labels(read):
    flipped = VISITS.assign(outcome=VISITS.outcome.to_numpy()[::-1])
    assert read(flipped)[1].bound_indices.tolist() == read()[1].bound_indices.tolist()


def alternating(*spellings):
    return [spellings[row % len(spellings)](int(number)) for row, number in enumerate(PATIENTS)]


@pytest.mark.parametrize(
    ("names", "is_noted"),
    [
        (alternating(lambda number: 1000 - number), False),
        (alternating(lambda number: number - 50), False),
        (alternating(str, "{}.0".format), False),
        (alternating(lambda number: 2**70 + number), False),
        (alternating("P{}".format, " P{} ".format), False),
        (alternating("P{}".format, "p{} ".format), True),
        (alternating(str, "{:04}".format), True),
        (alternating("J {}".format, "J\u00a0 {}".format), True),
    ],
)
def test_no_spelling_cuts_a_group_in_two(read, names, is_noted):
    dataset, splits, _ = read(VISITS.assign(patient=names))
    assert dataset.fingerprint() == read()[0].fingerprint()
    assert ["counts as one group" in note for note in splits.notes] == [True] * is_noted


@pytest.mark.parametrize("forms", [("P-{:03}", "P{}"), ("1,{:03}", "1{:03}")])
def test_groups_that_look_alike_and_stay_apart_are_warned_of(read, forms):
    [note] = read(VISITS.assign(patient=alternating(*(form.format for form in forms))))[1].notes
    assert "look alike, but count as two" in note


@pytest.mark.parametrize("form", ["1.{:05}E+17", "1.{:016}e+17"])
def test_rounded_identifiers_are_warned_of(read, form):
    assert "was rounded" in read(VISITS.assign(patient=alternating(form.format)))[1].notes[0]


def test_the_fingerprint_holds_the_grouping(read):
    moved = VISITS.assign(patient=["P0" if PATIENTS[0] else "P1", *VISITS.patient[1:]])
    ungrouped = read(group="", ignore="patient")
    assert len({each[0].fingerprint() for each in (read(), read(moved), ungrouped)}) == 3
    fields = {"data.path": "visits.csv", "data.ignore": "patient"}
    assert data_key(completed(fields | {"data.group": "patient"})) != data_key(completed(fields))


def test_every_format_gives_the_same_groups(tmp_path):
    frame = VISITS.assign(patient=PATIENTS * 10.0**9)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    np.savez(tmp_path / "columns.npz", **{name: column.tolist() for name, column in frame.items()})
    np.savez(tmp_path / "a.npz", x=np.eye(ROWS, 4), outcome=frame.outcome.tolist(), patient=PATIENTS)
    paths = list(tmp_path.iterdir())
    assert [read_file(path)[0].groups.tolist() for path in paths] == [pd.factorize(PATIENTS)[0].tolist()] * 5


@pytest.mark.parametrize(
    ("frame", "fields", "cause"),
    [
        (VISITS.assign(patient=VISITS.patient.mask(VISITS.index == 7)), {}, "Line 9 .* the group is missing"),
        (VISITS, {"group": "ward"}, "'ward' .* too few groups: 2"),
        (VISITS.assign(patient=PATIENTS % 22), {}, "too few groups: of 18 training groups"),
        (VISITS, {"group": "-1"}, "data.group and data.label both name 'outcome'"),
        (VISITS, {"group": "person"}, "data.group names 'person', which is no column"),
        (VISITS, {"train_size": 200}, "only 80 training groups"),
        (VISITS, {"train_size": 50, "shuffle": False}, "first groups tend to be the large ones"),
        (VISITS[["patient", "outcome"]], {}, "beside the label and the group"),
        (VISITS, {"path": "", "name": "digits"}, "digits has no column of groups"),
    ],
)
def test_bad_groups_name_their_cause(read, frame, fields, cause):
    with pytest.raises(ValueError, match=cause):
        read(frame, **fields)


def test_only_copies_in_other_groups_are_warned_of(read):
    assert read(pd.concat([VISITS, VISITS]))[1].notes == ()
    [note] = read(pd.concat([VISITS, VISITS[:3].assign(patient="new")]))[1].notes
    assert note.startswith("3 of the") and "in another group" in note


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("dropped", [[], ["outcome"], ["patient"], ["patient", "outcome"]])
def test_new_rows_may_have_or_lack_the_group(tmp_path, has_header, dropped):
    VISITS.to_csv(tmp_path / "old.csv", index=False, header=has_header)
    _, splits, source = read_file(tmp_path / "old.csv", label="3", group="0")
    VISITS.drop(columns=dropped).to_csv(tmp_path / "new.csv", index=False, header=has_header)
    inputs = source.input_format(splits, source.class_names)
    x = new_examples.prepared(tmp_path / "new.csv", inputs, splits.preprocessing).x
    np.testing.assert_array_equal(x[splits.bound_indices], splits.bound_set.x)


def repeated(read, name, values, **fields):
    """The notes on a column that ask for data.group."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"dose": rng.normal(size=len(values)), name: values})
    frame["outcome"] = rng.integers(0, 2, len(values))
    return [note for note in read(frame, group="", **fields)[1].notes if "data.group" in note]


SIZES = RNG.integers(2, 9, 200)
IN_ORDER = np.repeat(np.arange(200), SIZES)
MIXED = RNG.permutation(IN_ORDER)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_id", MIXED),
        ("PatientID", MIXED + 0.0),
        ("subject", MIXED % 15),
        ("patient_nbr", np.arange(500) % 480),
        ("eye id", MIXED),
        ("who", [f"K-{number:04}" for number in MIXED]),
        ("who", [f"Ann {chr(65 + number % 26)}. {chr(65 + number // 26)}son" for number in MIXED]),
        ("k", IN_ORDER),
        ("k", RNG.permutation(200)[IN_ORDER] + 500),
        ("k", RNG.permutation(np.repeat(np.arange(80), 6))),
        ("k", RNG.integers(10**5, 10**7, 200)[MIXED]),
    ],
)
def test_a_repeated_identifier_asks_for_a_group_even_if_ignored(read, name, values):
    for ignore in ("", name):
        [note] = repeated(read, name, values, ignore=ignore)
        assert repr(name) in note and "groups=" in note


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_age", RNG.integers(18, 90, 1000)),
        ("k", RNG.integers(18, 90, 1000)),
        ("k", np.sort(RNG.normal(50, 12, 1000).clip(18).astype(int))),
        ("k", RNG.integers(0, 256, 1000)),
        ("k", RNG.geometric(0.05, 1000)),
        ("k", RNG.integers(20, 200, 1000) * 1000),
        ("k", RNG.integers(10**4, 10**6, 1000)),
        ("k", RNG.normal(size=1000).round(1)),
        ("body_mass_index", RNG.integers(15, 50, 1000)),
        ("visit", np.tile(np.arange(12), 80)),
        ("admission_type_id", RNG.integers(0, 25, 1000)),
        ("home", RNG.choice([first + second for first in "ABCDEFG" for second in "ABCDEFG"], 1000)),
        ("seen", np.datetime64("2020-01-01") + RNG.integers(0, 200, 1000).astype("timedelta64[D]")),
        ("id", np.arange(1000)),
    ],
)
def test_ordinary_columns_ask_for_no_group(read, name, values):
    assert repeated(read, name, values) == []


def test_a_repeated_identifier_is_not_said_to_be_cured_by_ignoring_it(read):
    frame = VISITS.assign(patient=[f"P{row // 2}" for row in range(ROWS)])
    notes = " ".join(read(frame, group="", fraction=0.0)[1].notes)
    assert "data.group" in notes and "data.ignore" not in notes


def test_with_groups_only_an_identifier_that_spans_them_is_a_danger(read):
    frame = VISITS.assign(session=[f"{name}/{row % 2}" for row, name in enumerate(VISITS.patient)])
    assert read(frame, ignore="session")[1].notes == ()
    [note] = read(frame, group="session", ignore="patient")[1].notes
    assert "'patient'" in note and "several groups" in note


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("agaricus-lepiota.data", "0", set()),
        ("ionosphere.data", "-1", set()),
        ("letter-recognition.data", "0", set()),
        ("wdbc.data", "1", set()),
        pytest.param("Skin_NonSkin.txt.gz", "-1", set(), marks=pytest.mark.slow),
        ("breast-cancer-wisconsin.data", "-1", {"0"}),  # Its 699 rows have 645 sample codes.
    ],
)
def test_the_uci_files_ask_for_a_group_only_where_codes_repeat(real_data, name, label, expected):
    source = source_of({"data.path": str(real_data("uci") / "uci" / name), "data.label": label})
    signs = source.split(0.5).signs
    assert {sign.column for sign in signs} - {""} == expected


def test_the_function_space_bound_refuses_groups(tmp_path):
    (tmp_path / "a.csv").write_text(as_csv([list(VISITS), *VISITS.astype(str).to_numpy()]))
    fields = {"data.path": str(tmp_path / "a.csv"), "data.label": "outcome", "data.group": "patient"}
    source = source_of({"space": "functions"} | fields)
    with pytest.raises(ValueError, match=r"cannot respect data\.group"):
        source.settings.method.prepare(source)
