"""A row's label depends on neither its batch nor its container, and strange rows are not called certified."""

import io
import warnings

import hypothesis
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from guarantee_support import edit_json
from hypothesis import strategies as st
from support import pacbayes
from table_support import table_arguments

import pacbayes_jax

pytestmark = pytest.mark.slow

RNG, ROWS = np.random.default_rng(0), 2400
TYPED = pd.DataFrame(
    {
        "dose": RNG.integers(2000, 8000, ROWS) / 1000,  # With three decimals, 7.125 looks like thousands.
        "count": pd.array(RNG.choice([1, 20, 300, 4000, None], ROWS), "Int64"),
        "smoker": RNG.random(ROWS) < 0.5,
        "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 800, ROWS) * 12, "h"),
        "shift": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 3, ROWS), "D"),
        "zip": RNG.choice([501, 7, 90210], ROWS),
        "town": RNG.choice(["Oslo", "São Paulo", None], ROWS),
    }
)
WRITTEN = TYPED.assign(
    smoker=TYPED.smoker.map({True: "true", False: "false"}),
    seen=TYPED.seen.dt.strftime("%d.%m.%Y %H:%M"),
    shift=TYPED["shift"].dt.strftime("%Y-%m-%dT%H:%M:%S"),
    zip=TYPED.zip.map("{:05}".format),
)
DIALECT = {"sep": ";", "decimal": ",", "index": False}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    WRITTEN.assign(outcome=(TYPED.dose > 5) ^ TYPED.smoker).to_csv(folder / "rows.csv", **DIALECT)
    fields = {"data.categorical": "zip,shift", "prior.steps": 300, "model.hidden": (32,)}
    assert pacbayes(*table_arguments(folder / "run", folder / "rows.csv", fields)) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def network(run):
    return pacbayes_jax.load(run).network


def predicted(capsys, run, path):
    capsys.readouterr()
    assert (
        pacbayes("predict", f"--workdir={run}", f"--input={path}", "--predictor=network", "--probabilities")
        == 0
    )
    printed = capsys.readouterr()
    return pd.read_csv(io.StringIO(printed.out)), printed.err


@pytest.fixture(scope="module")
def expected(network):
    """From the run's own file, as text."""
    return network.predict_proba(pd.read_csv(io.StringIO(WRITTEN.to_csv(**DIALECT)), sep=";", dtype=str))


IN_MEMORY = {
    "typed": lambda rows: TYPED.iloc[rows],
    "reversed, with float32": lambda rows: TYPED.iloc[rows, ::-1].astype({"dose": "float32", "zip": float}),
    "typed beside text": lambda rows: WRITTEN.iloc[rows].assign(
        dose=TYPED.dose.iloc[rows].map("{:.3f}".format).str.replace(".", ",")
    ),
    "objects": lambda rows: TYPED.iloc[rows].to_numpy(object),
    "lists": lambda rows: TYPED.iloc[rows].to_numpy(object).tolist(),
    "arrow": lambda rows: pa.Table.from_pandas(TYPED.iloc[rows]),
    "categories": lambda rows: TYPED.iloc[rows].astype({"zip": "category", "smoker": "category"}),
}
IN_FILES = {
    "own.csv": lambda rows, path: WRITTEN.iloc[rows].to_csv(path, **DIALECT),
    "pandas.csv": lambda rows, path: TYPED.iloc[rows].to_csv(path),
    "typed.parquet": lambda rows, path: TYPED.iloc[rows].to_parquet(path),
    "typed.xlsx": lambda rows, path: TYPED.iloc[rows].to_excel(path, index=False),
    "typed.jsonl": lambda rows, path: TYPED.iloc[rows].to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
}
BATCHES = st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=3, unique=True)


def test_the_network_depends_on_what_could_be_misread(network, expected):
    assert np.mean(network.classes[expected.argmax(axis=1)] == ((TYPED.dose > 5) ^ TYPED.smoker)) > 0.9


@pytest.mark.parametrize("container", IN_MEMORY)
@hypothesis.settings(max_examples=10)
@hypothesis.given(rows=BATCHES)
def test_a_row_in_memory_gets_the_same_probabilities_in_any_batch(network, expected, container, rows):
    with warnings.catch_warnings(action="error", category=UserWarning):
        np.testing.assert_allclose(
            network.predict_proba(IN_MEMORY[container](rows)), expected[rows], atol=1e-5
        )


@pytest.mark.parametrize("name", IN_FILES)
@pytest.mark.parametrize("rows", [[int(np.flatnonzero(TYPED.dose * 1000 % 10)[0])], list(range(40))], ids=len)
def test_a_row_in_a_file_does_too(run, expected, tmp_path, capsys, name, rows):
    IN_FILES[name](rows, tmp_path / name)
    found, _ = predicted(capsys, run, tmp_path / name)
    assert found.columns[1] == "label"
    np.testing.assert_allclose(found.iloc[:, 2:], expected[rows], atol=1e-5)


def test_a_lone_number_that_only_the_other_mark_explains_is_refused(run, tmp_path, capsys):
    WRITTEN[:1].assign(dose=7.125).to_csv(tmp_path / "new.tsv", sep="\t", index=False)
    assert pacbayes("predict", f"--workdir={run}", f"--input={tmp_path / 'new.tsv'}") == 2
    assert "'7.125' may be 7125 or 7.125" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change", [{"smoker": "yes"}, {"town": "Bergen"}, {"dose": np.nan}, {"dose": 5000.5}], ids=str
)
def test_rows_that_the_encoding_does_not_know_are_not_called_certified(
    run, network, tmp_path, capsys, change
):
    strange, [column] = TYPED[:50].assign(**change), change
    with pytest.warns(UserWarning, match=f"NOT CERTIFIED: in column '{column}', 100% of these rows"):
        network.predict(strange)
    strange.to_parquet(tmp_path / "new.parquet")
    found, complaint = predicted(capsys, run, tmp_path / "new.parquet")
    assert found.columns[1] == "label (not certified)" and "With probability" not in complaint


def test_a_few_unknown_values_leave_the_labels_certified(network):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert len(network.predict(TYPED[:100].assign(town=["Bergen", *TYPED.town[1:100]]))) == 100


def test_a_folder_with_no_count_of_unknown_values_gets_it_from_its_notes(tmp_path):
    names = [f"name {number}" for number in RNG.integers(10**6, size=ROWS)]
    frame = TYPED[["dose", "town"]].assign(name=names)
    frame.assign(outcome=TYPED.smoker).to_csv(tmp_path / "rows.csv", index=False)
    assert pacbayes(*table_arguments(tmp_path / "run", tmp_path / "rows.csv")) == 0
    edit_json(tmp_path / "run" / "result.json", lambda result: result["inputs"].pop("unknown"))
    with pytest.warns(UserWarning, match="NOT CERTIFIED") as caught:
        pacbayes_jax.load(tmp_path / "run").network.predict(frame[:50].assign(town="Bergen", name="new"))
    assert ["'town'" in str(each.message) for each in caught] == [True]
