import gzip
import unicodedata

import numpy as np
import pytest
from table_support import HEADER, as_csv, people

from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._splits import split

ROWS = people()
TABLE = [HEADER, *ROWS]
CLEAN = as_csv(TABLE)


def read(tmp_path, content, name="data.csv", prior_fraction=0.5, **reading):
    path = tmp_path / name
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    dataset = catalogue.load_file(path, Reading(**({"label": "outcome"} | reading)))
    return dataset, split(
        dataset, seed=0, train_size=0, shuffle=True, test_fraction=0.1, prior_fraction=prior_fraction
    )


def mapped(change, rows=TABLE):
    return [list(map(change, row)) for row in rows]


def edited(row, column, text):
    rows = [list(each) for each in TABLE]
    rows[row][column] = text
    return as_csv(rows)


def with_column(name, values):
    return as_csv([[value, *row] for value, row in zip([name, *map(str, values)], TABLE, strict=True)])


def grouped(cell):
    return f"{float(cell):,}" if cell[:1].isdigit() else cell


@pytest.mark.parametrize(
    ("content", "reading"),
    [
        (CLEAN, {}),
        (CLEAN.encode("utf-8-sig"), {}),
        (as_csv(TABLE, "\t", "\r\n").encode("utf-16"), {}),
        (CLEAN.encode("cp1252"), {}),
        (unicodedata.normalize("NFD", CLEAN), {}),
        (gzip.compress(CLEAN.encode()), {}),
        (as_csv(TABLE, newline="\r"), {}),
        (as_csv(mapped(lambda cell: cell.replace(".", ",")), ";"), {}),
        (as_csv(mapped(lambda cell: cell.replace(".", ","), ROWS), ";"), {"label": "3"}),
        (as_csv(mapped(lambda cell: grouped(cell).translate(str.maketrans(".,", ",."))), ";"), {}),
        (as_csv(mapped(lambda cell: f'"{grouped(cell)}"')), {}),
        (as_csv(mapped(lambda cell: f"  {cell}\u00a0")), {}),
        (as_csv(TABLE, newline="\n\n,,,\n"), {}),
        (as_csv(TABLE, newline=",\n"), {"label": "-1"}),
        ("Survey of 2025\n\n" + CLEAN, {}),
        ("Survey of 2025,,,\n" + CLEAN, {"label": "3"}),
        ("Year,2025\nSurvey,of,four,words\n" + CLEAN, {}),
        (as_csv(ROWS), {"label": "-1"}),
        (as_csv([["0", "1", "2", "3"], *ROWS]), {"label": "3"}),
        (as_csv(mapped(lambda cell: cell or "?")), {}),
        (as_csv(mapped(lambda cell: cell or "NA")), {}),
        (CLEAN, {"label": " OUTCOME"}),
        (with_column("", range(300)), {"ignore": "0"}),
    ],
    ids=lambda value: "",
)
def test_a_file_as_people_save_it_gives_the_clean_files_numbers(tmp_path, content, reading):
    dataset, splits = read(tmp_path, content, **reading)
    numbers = np.array([[float(row[0]), float(row[2] or "nan")] for row in ROWS])
    fitted = numbers[splits.prior_indices]
    standardised = np.nan_to_num((numbers - np.nanmean(fitted, axis=0)) / np.nanstd(fitted, axis=0))
    one_hot = np.array([row[1] for row in ROWS])[:, None] == ["Oslo", "São Paulo", "Zürich"]
    np.testing.assert_allclose(
        splits.bound_set.x, np.hstack([standardised, one_hot])[splits.bound_indices], atol=1e-6
    )
    assert [dataset.class_names[each] for each in dataset.train.y] == [row[3] for row in ROWS]
    assert splits.preprocessing["vocabulary/0"].tolist() == ["Oslo", "São Paulo", "Zürich"]


@pytest.mark.parametrize(
    ("content", "reading", "cause"),
    [
        ("", {}, "is empty"),
        (None, {}, "Cannot read"),
        (b"PK\x03\x04\0\0", {}, "not a text file"),
        (as_csv(TABLE[:20]), {}, "too few rows: 19"),
        ("outcome\nyes\nno\n", {}, "one column"),
        (CLEAN, {"label": ""}, "data.label is missing"),
        (CLEAN, {"label": "result"}, "'result', which is no column.*'outcome'"),
        (CLEAN, {"ignore": "town"}, "data.ignore names 'town'"),
        (CLEAN, {"ignore": "age,city,income"}, "No column"),
        (CLEAN, {"label": "age"}, "looks continuous"),
        (CLEAN.replace("=yes", "no"), {}, "only one class"),
        (edited(7, 3, "?"), {}, "Line 8 .*'outcome': the label is missing"),
        (edited(7, 3, "No"), {}, "letter case"),
        (edited(7, 0, "-inf"), {}, "Line 8 .*'age'.* infinite"),
        (edited(7, 0, "about 50"), {}, "Line 8 .*'age': 'about 50' is no number"),
        (edited(7, 0, '"50,5"'), {}, "Line 8 .*'age'.* decimal point"),
        (edited(7, 1, "Washington, DC"), {}, "Line 8 .* 5 fields"),
        (edited(7, 3, '"no'), {}, "quote that opens after line 7"),
        (edited(0, 1, "age"), {}, "two columns named 'age'"),
        (CLEAN + CLEAN, {}, "Line 302 .* repeats the header"),
        (
            with_column("fee", [f"{'$€'[row % 9 == 8]}{row}" for row in range(300)]),
            {},
            "'fee': '€8' is no number",
        ),
        (
            as_csv([["a", "outcome"], *[[f"1,{100 + row}", "xy"[row % 2]] for row in range(60)]], ";"),
            {},
            "may be .*data.decimal",
        ),
        (as_csv([["51.5", "Oslo", "700", "maybe"], *ROWS]), {"label": "3"}, "Line 1 .*data.header"),
    ],
    ids=lambda value: "",
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content, reading, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, content, **reading)


def test_the_options_settle_what_is_ambiguous(tmp_path):
    content = as_csv([["a", "outcome"], *[[f"1,{100 + row}", "xy"[row % 2]] for row in range(60)]], ";")
    assert 1.1 < read(tmp_path, content, decimal="comma")[1].preprocessing["mean"][0] < 1.16
    assert 1100 < read(tmp_path, content, decimal="point")[1].preprocessing["mean"][0] < 1160
    assert len(read(tmp_path, edited(7, 0, "about 50"), categorical="age")[1].preprocessing["mean"]) == 1
    rare = as_csv([["51.5", "Oslo", "700", "maybe"], *ROWS])
    assert [len(read(tmp_path, rare, label="3", header=each)[0].train.y) for each in ("yes", "no")] == [
        300,
        301,
    ]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (with_column("id", range(1000, 1300)), "'id' looks like an identifier"),
        (with_column("name", [f"n{row}" for row in range(300)]), "'name' looks like an identifier"),
        (CLEAN.replace("Oslo", "OSLO", 40), "letter case"),
        (CLEAN.replace("Oslo", "Oslo.", 40), "look alike, such as 'Oslo' and 'Oslo.'"),
        (CLEAN.replace("Oslo", "\uff2fslo", 40), "'city' has categories that look alike"),
        (edited(7, 3, "no."), "'no' and 'no.' look alike"),
        (edited(7, 3, "\uff4e\uff4f"), "look alike"),
        (with_column("note", [""] * 300), "'note' has no value"),
        ("Survey\n" + CLEAN, "to line 1, was skipped"),
        (CLEAN.encode("cp1252"), "Windows-1252"),
    ],
    ids=lambda value: "",
)
def test_nothing_odd_passes_in_silence(tmp_path, content, warning):
    assert warning in " ".join(read(tmp_path, content)[1].notes)
    assert not read(tmp_path, CLEAN)[1].notes


@pytest.mark.parametrize("labels", [("A+", "A-"), ("C", "C++"), ("<=50K", ">50K"), ("1.5", "15")])
def test_labels_that_differ_in_a_meaningful_mark_get_no_warning(tmp_path, labels):
    rows = [[*row[:3], labels[row[3] == "no"]] for row in ROWS]
    dataset, splits = read(tmp_path, as_csv([HEADER, *rows]))
    assert sorted(dataset.class_names) == sorted(labels)
    assert not splits.notes


@pytest.mark.parametrize("prior_fraction", [0, 0.5])
def test_types_and_encoding_come_from_the_priors_rows_alone(tmp_path, prior_fraction):
    """The bound rows turn a column of categories into mostly numbers, and move every statistic."""
    before = read(tmp_path, CLEAN, prior_fraction=prior_fraction)[1]
    rows = [
        row if index in before.prior_indices else ["9e9", "12", "-1", row[3]]
        for index, row in enumerate(ROWS)
    ]
    after = read(tmp_path, as_csv([HEADER, *rows]), prior_fraction=prior_fraction)[1]
    assert after.transform.columns == before.transform.columns
    np.testing.assert_equal(after.preprocessing, before.preprocessing)
    assert after.prior.x.tobytes() == before.prior.x.tobytes()
    assert np.abs(after.bound_set.x).max() == 10
    assert "read as unknown, such as '12'" in " ".join(after.notes)


def test_numeric_labels_are_classes_by_value(tmp_path):
    dataset, _ = read(
        tmp_path, as_csv([["a", "outcome"], *[["1", label] for label in ["10", "2", "2.0", "-1"] * 20]])
    )
    assert (dataset.class_names, dataset.train.y[:4].tolist()) == (("-1", "2", "10"), [2, 1, 1, 0])


def test_a_file_beyond_the_limit_is_refused_packed_or_not(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 5000)
    for content in (CLEAN, gzip.compress(CLEAN.encode())):
        with pytest.raises(ValueError, match="the limit"):
            read(tmp_path, content)


def test_arrays_are_a_table_columns_or_images(tmp_path):
    ages, labels = np.array([float(row[0]) for row in ROWS]), np.array([row[3] for row in ROWS])

    def inputs(encode=True, **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return read(tmp_path, None, "data.npz", label="", encode=encode)[1]

    table = inputs(X=ages[:, None], y=labels)
    assert abs(table.prior.x.mean()) < 1e-6
    np.testing.assert_array_equal(inputs(age=ages, y=labels).bound_set.x, table.bound_set.x)
    np.testing.assert_allclose(
        inputs(False, x=ages[:, None], y=labels).bound_set.x[:, 0], ages[table.bound_indices], 1e-6
    )
    assert inputs(x=np.zeros((300, 4, 4, 1), np.uint8), y=labels).bound_set.x.dtype == np.uint8
    for arrays, cause in (
        ({"x": ages[:, None], "y": labels.astype(object)}, "Cannot read"),
        ({"x": ages[:9, None], "y": labels}, "one label for each example"),
        ({"x": np.full((300, 2), np.inf), "y": labels}, "Row 0 .* infinite"),
        ({"x": ages[:, None], "z": ages, "y": labels}, "x, z"),
    ):
        with pytest.raises(ValueError, match=cause):
            inputs(**arrays)
