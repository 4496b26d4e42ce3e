"""Tables as people publish them: other formats, packers and encodings, odd columns, and new examples."""

import bz2
import datetime
import gzip
import io
import lzma
import time
import timeit
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from pyarrow import parquet
from support import pacbayes, read_json
from table_support import HEADER, as_csv, people, table_arguments

from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data import _files as files
from pacbayes_jax.data import _new_examples as new_examples
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._splits import split
from pacbayes_jax.data._tables.columns import Column

ROWS = [[*row[:3], row[3].lstrip("=")] for row in people()]  # A workbook would store "=yes" as a formula.
CLEAN = as_csv([HEADER, *ROWS])
FRAME = pd.read_csv(io.StringIO(CLEAN))
FORMATS = ["parquet", "xlsx", "xls", "ods", "arff"]


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def saved_as(path, frame):
    """Writes the frame in the format that the suffix names."""
    rows = [[None if pd.isna(value) else value for value in row] for row in frame.to_numpy(object)]
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".xls":
        book = xlwt.Workbook()
        page = book.add_sheet("people")
        for line, row in enumerate([list(frame), *rows]):
            for column, value in enumerate(row):
                page.write(line, column, value)
        book.save(path)
    elif path.suffix == ".arff":
        kinds = "".join(
            f"@attribute '{name}' {'numeric' if frame[name].dtype.kind == 'f' else 'string'}\n"
            for name in frame
        )
        values = as_csv([["?" if value is None else repr(value) for value in row] for row in rows])
        written(path, f"% People\n@relation people\n{kinds}@data\n{values}")
    else:
        frame.to_excel(path, index=False)
    return path


def read(path, label="outcome", **reading):
    dataset = catalogue.load_file(path, Reading(label, **reading))
    return dataset, split(dataset, seed=0, train_size=0, shuffle=True, test_fraction=0.1, prior_fraction=0.5)


def kinds_of(splits):
    return tuple((column.name, column.decimal) for column in splits.transform.columns)


def with_column(tmp_path, name, values):
    rows = [[value, *row] for value, row in zip([name, *map(str, values)], [HEADER, *ROWS], strict=True)]
    return written(tmp_path / "data.csv", as_csv(rows))


def assert_reads_as_the_clean_file(tmp_path, path):
    (dataset, splits), (_, clean) = read(path), read(written(tmp_path / "clean.csv", CLEAN))
    assert list(dataset.roles) == HEADER
    np.testing.assert_equal(splits.preprocessing, clean.preprocessing)
    np.testing.assert_equal(tuple(splits.bound_set), tuple(clean.bound_set))


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_the_same_inputs_packed_or_misnamed(tmp_path, suffix):
    path = saved_as(tmp_path / f"data.{suffix}", FRAME)
    assert_reads_as_the_clean_file(tmp_path, path)
    assert_reads_as_the_clean_file(tmp_path, written(tmp_path / "data", gzip.compress(path.read_bytes())))


@pytest.mark.parametrize("level", [1, 5])
def test_bzip2_is_read_at_any_level(tmp_path, level):
    assert_reads_as_the_clean_file(tmp_path, written(tmp_path / "a.bz2", bz2.compress(CLEAN.encode(), level)))


@pytest.mark.parametrize("suffix", [*FORMATS, "csv.xz"])
def test_a_truncated_file_is_named(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    content = lzma.compress(CLEAN.encode()) if suffix == "csv.xz" else saved_as(path, FRAME).read_bytes()
    end = content.index(b",", 3000) if suffix == "arff" else len(content) // 2
    with pytest.raises(ValueError, match=rf"data\.{suffix} (is truncated|as a workbook|is not valid ARFF)"):
        read(written(path, content[:end]))


def test_a_small_file_that_unfolds_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    zeros = pa.table({name: np.zeros(10**6, np.int8) for name in "ab"})
    parquet.write_table(zeros, tmp_path / "zeros.parquet")
    parquet.write_table(pa.table({"a": ["long " * 1000] * 300}), tmp_path / "text.parquet")
    attributes = "".join(f"@attribute a{index} real\n" for index in range(1000))
    written(tmp_path / "sparse.arff", f"@relation r\n{attributes}@data\n" + "{0 1}\n" * 1000)
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 10**6)
    monkeypatch.setattr(files, "MOST_BYTES", 10**5)
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 10**5
        with pytest.raises(ValueError, match="the limit"):
            read(path)


def test_parquet_keeps_categories_and_short_floats_and_drops_an_unnamed_index(tmp_path):
    frame = pd.DataFrame(
        {
            "size": np.float32([0.1, 1.234] * 30),
            "grade": pd.Categorical(["1", "2"] * 30),
            "day": [datetime.date(2020, 1, 2), None] * 30,
            "outcome": [True, False] * 30,
        },
        index=np.arange(60) ** 2,
    )
    dataset, splits = read(saved_as(tmp_path / "data.parquet", frame), "-1")
    assert list(map(dataset.train.x.row, range(2))) == [["0.1", "1", "2020-01-02"], ["1.234", "2", ""]]
    assert kinds_of(splits) == (("size", "."), ("grade", None), ("day", "."))
    assert dataset.class_names == ("False", "True")


@pytest.mark.filterwarnings("error")
def test_a_title_in_merged_cells_is_passed_over_with_no_warning(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as writer:
        FRAME.to_excel(writer, sheet_name="people", index=False, startrow=1)
        writer.sheets["people"]["A1"] = "Survey"
        writer.sheets["people"].merge_cells("A1:D1")
    assert_reads_as_the_clean_file(tmp_path, tmp_path / "data.xlsx")


def test_a_workbooks_table_is_found_and_its_faults_have_their_row(tmp_path):
    def book(frame):
        with pd.ExcelWriter(tmp_path / "data.xlsx") as writer:
            pd.DataFrame({"column": HEADER}).to_excel(writer, sheet_name="notes")
            frame.to_excel(writer, sheet_name="people", index=False, startrow=2, startcol=1)
            writer.sheets["people"]["B1"] = "Survey"
        return tmp_path / "data.xlsx"

    assert_reads_as_the_clean_file(tmp_path, book(FRAME))
    assert "Only 'people' was read" in " ".join(read(tmp_path / "data.xlsx")[1].notes)
    with pytest.raises(ValueError, match=r"Row 11 .*'age': 'old' is no number"):
        read(book(FRAME.assign(age=FRAME.age.astype(object).mask(FRAME.index == 7, "old"))))


def test_a_workbooks_text_with_decimal_commas_leaves_its_stored_numbers_alone(tmp_path):
    frame = pd.DataFrame({"typed": "2,5", "stored": 1.234, "outcome": ["p", "q"] * 30})
    means = read(saved_as(tmp_path / "data.xlsx", frame))[1].preprocessing["mean"]
    assert means == pytest.approx([2.5, 1.234])


def test_arff_as_weka_and_openml_write_it(tmp_path):
    top = (
        "@RELATION 'a toy'\n\n@ATTRIBUTE\t'petal size'\tINTEGER\n@attribute grade { 3, 1, 2 }\n"
        '@attribute "the day" date "yyyy-MM-dd HH:mm"\n@attribute note string\n@attribute y {no,yes}\n@DATA\n'
    )
    rows = "1.5, 1, '2020-01-02 10:30', 'it\\'s, so', yes\n% A comment\n?,2,?,?,no\n{2 x, 3 z}\n"
    dataset, splits = read(written(tmp_path / "data.arff", top + rows * 20), "-1")
    assert list(map(dataset.train.x.row, range(3))) == [
        ["1.5", "1", "2020-01-02 10:30", "it's, so"],
        ["?", "2", "?", "?"],
        ["0", "3", "x", "z"],
    ]
    assert dataset.train.y[:3].tolist() == [1, 0, 0]
    assert kinds_of(splits) == (("petal size", "."), ("grade", None), ("the day", None), ("note", None))
    with pytest.raises(ValueError, match=r"Line 13 .* not valid ARFF"):
        read(written(tmp_path / "data.arff", top + rows + "1,4,?,?,no\n"), "-1")


@pytest.mark.parametrize("name", ["data.csv", "data.csv.gz", "data.xlsx"])
@pytest.mark.parametrize(
    ("content", "fingerprint"),
    [
        (as_csv([HEADER, *people()]).encode(), "1361da8f2de522f5"),
        (lzma.compress(as_csv([HEADER, *people()]).encode("utf-16")), "1361da8f2de522f5"),
        (("a,outcome\n" + "x,p\ny,q\n" * 30 + "é,p\n\x1a").encode("cp1252"), "70789e58d92d2218"),
        (("a,outcome\n" + "§¤Ã©½,p\n\x07€,q\n" * 30).encode(), "c894f55224c2bcb9"),
        (("a,outcome\n" + "§¤Ã½½,p\n\x07€,q\n" * 30).encode("cp1252"), "7475ea072b2b461b"),
        (("a\toutcome\n" + '"Hi" he said\tp\n"two\nlines"\tq\n' * 30).encode(), "a7dd6cdb370c3a2b"),
    ],
    ids=lambda value: "",
)
def test_fingerprints_stay_those_that_stored_runs_hold(tmp_path, name, content, fingerprint):
    assert read(written(tmp_path / name, content))[0].fingerprint()[7:23] == fingerprint


@pytest.mark.parametrize(
    "values",
    [
        ["0", "1", "2", "0", "1", "3+"],
        [*map(str, range(20, 49)), "90+"],
        [*map(str, range(20, 39)), ">= 40"],
        ["2", "3", "4", "5more"],
        ["2", "4", "many"],
        [*map(str, range(1001, 1018)), "PC 17599", "A/5 21171", "PC 3"],
        ["250.01", "401.9", "428", "276.1", "V45", "E880.9"],
    ],
)
def test_codes_and_capped_counts_are_a_category_with_a_note(tmp_path, values):
    splits = read(with_column(tmp_path, "code", np.resize(values, 300)))[1]
    assert splits.preprocessing["vocabulary/0"].tolist() == sorted(set(values))
    assert "'code' mixes numbers with text" in " ".join(splits.notes)


@pytest.mark.parametrize(
    ("odd", "part"),
    [("unknown", "prior"), ("12 kg", "prior"), ("1O5", "prior"), ("90+", "bound"), ("PC 17", "bound")],
)
def test_a_stray_word_or_a_code_that_the_prior_lacks_is_named(tmp_path, odd, part):
    values = [str(row % 89) for row in range(300)]
    row = getattr(read(with_column(tmp_path, "size", values))[1], f"{part}_indices")[0]
    values[row] = odd
    with pytest.raises(ValueError, match=rf"Line {row + 2} .*'size'.* is no number.*data\.categorical"):
        read(with_column(tmp_path, "size", values))


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize(
    "odd",
    [
        {20: '"never closed'},
        {20: '"opens', 23: 'a 7" screen', 30: '"Hi" he said'},
        {0: '"opens', 9: '7" wide'},
    ],
)
def test_quotes_that_are_just_text_are_kept_and_swallow_no_row(tmp_path, delimiter, label, odd):
    texts = [odd.get(row, f"note{row % 5}") for row in range(80)]
    rows = [["pq"[row % 2], text][:: 1 - 2 * label] for row, text in enumerate(texts)]
    dataset, _ = read(written(tmp_path / "data.txt", as_csv(rows, delimiter)), str(label))
    assert dataset.train.x.columns[0].to_pylist() == texts


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
def test_rs_header_without_a_field_for_the_row_names(tmp_path, delimiter):
    rows = [[f'"{cell or "NA"}"' for cell in (str(index + 1), *row)] for index, row in enumerate(ROWS)]
    path = written(tmp_path / "data.txt", as_csv([[f'"{name}"' for name in HEADER], *rows], delimiter))
    assert_reads_as_the_clean_file(tmp_path, path)
    assert "skipped as row names" in " ".join(read(path, "-1")[1].notes)


def test_a_short_header_is_not_always_rs(tmp_path):
    ended = as_csv([HEADER]) + as_csv(ROWS, newline=",\n")
    assert_reads_as_the_clean_file(tmp_path, written(tmp_path / "data.csv", ended))
    rows = [[str(index + 0.5), *row[1:]] for index, row in enumerate(ROWS)]
    with pytest.raises(ValueError, match=r"Line 1 .* has 3 fields"):
        read(written(tmp_path / "data.csv", as_csv([["age", "income", "outcome"], *rows])))


def test_whole_numbers_are_an_identifier_only_by_their_name_or_by_counting_the_rows(tmp_path):
    varied = np.random.default_rng(0).choice(9000, 300, replace=False)
    cases = [("price", varied), ("price", np.sort(varied)), ("order number", varied), ("n", range(7, 307))]
    notes = [" ".join(read(with_column(tmp_path, *case))[1].notes) for case in cases]
    assert ["identifier" in each for each in notes] == [False, False, True, True]


def test_categories_that_differ_in_a_kind_of_space_get_a_warning(tmp_path):
    path = written(tmp_path / "data.csv", CLEAN.replace("São Paulo", "São\u00a0Paulo", 40))
    assert "letter case or spaces" in " ".join(read(path)[1].notes)


def new_rows(path, kinds, roles=None):
    """The inputs for a run whose encoder changes no number, and knows the one category Oslo."""
    count = sum(map(bool, kinds.values()))
    fitted = {"mean": np.zeros(count), "spread": np.ones(count)}
    fitted |= {f"vocabulary/{index}": np.array(["Oslo"]) for index in range(len(kinds) - count)}
    columns = tuple(Column(name, mark) for name, mark in kinds.items())
    return new_examples.prepared(path, InputFormat(columns=columns, roles=roles), fitted).x.tolist()


@pytest.mark.parametrize(
    ("content", "kinds", "expected"),
    [
        ("a,b\n1,2\n,\n\n3,4\n,\n\n", {"a": ".", "b": "."}, [[1, 2], [0, 0], [3, 4], [0, 0]]),
        ("Title\n,\na,b\n,\n3,4\n", {"a": ".", "b": "."}, [[0, 0], [3, 4]]),
        ('a\n\n1\n \n3\n""\n\n', {"a": "."}, [[0], [1], [0], [3], [0]]),
        ("\n5\n\n3\n", {"0": "."}, [[0], [5], [0], [3]]),
        ("\t\n3\t4\n", {"0": ".", "1": "."}, [[0, 0], [3, 4]]),
        (",,Oslo\n3,4,Oslo\n", {"0": ".", "1": ".", "2": None}, [[0, 0, 1], [3, 4, 1]]),
        ("5,\n3,\n", {"0": ".", "1": "."}, [[5, 0], [3, 0]]),
        ("2020,2019\n5,6\n", {"2019": ".", "2020": "."}, [[6, 5]]),
        ("0,1,2\n0.5,6,7\n", dict.fromkeys("012", "."), [[0.5, 6, 7]]),
        ('"a"\n"r1" 5\n"r2" 6\n', {"a": "."}, [[5], [6]]),
    ],
)
def test_each_new_row_gets_its_own_inputs(tmp_path, content, kinds, expected):
    assert new_rows(written(tmp_path / "new.csv", content), kinds) == expected


@pytest.mark.parametrize(
    ("content", "roles", "cause"),
    [
        ("0,1\n1,1\n", {"0": "input", "1": "input", "2": "label"}, "Line 1 .* may be a header"),
        ("1,5,\n0,6,\n", {"0": "label", "1": "input", "2": "input"}, "the last is empty"),
    ],
)
def test_new_rows_that_can_be_read_in_two_ways_are_refused(tmp_path, content, roles, cause):
    kinds = {name: "." for name, role in roles.items() if role == "input"}
    with pytest.raises(ValueError, match=cause):
        new_rows(written(tmp_path / "new.csv", content), kinds, roles)


def test_a_run_fitted_on_a_dataframe_finds_its_columns_by_name(tmp_path):
    def inputs(path):
        run = InputFormat(shape=(2,), names=["a", "b"])
        return new_examples.prepared(path, run, {}).x.tolist()

    frame = pd.DataFrame({"b": [2.0, 4.0], "note": ["x", "y"], "a": [1.0, 3.0]})
    frame.to_csv(tmp_path / "new.csv")
    np.savez(tmp_path / "new.npz", b=frame.b, a=frame.a)
    for path in (tmp_path / "new.csv", tmp_path / "new.npz", saved_as(tmp_path / "new.parquet", frame)):
        assert inputs(path) == [[1, 2], [3, 4]]
    for content, cause in (
        ("b,c\n1,2\n", "lacks the column 'a'"),
        ("a,b\n1,2\n,\n3,4\n", "Example 1 .* missing"),
    ):
        with pytest.raises(ValueError, match=cause):
            inputs(written(tmp_path / "new.csv", content))


@pytest.mark.parametrize("job", ["train", "predict", "predict by position"])
def test_time_is_linear_in_the_columns(tmp_path, job):
    def seconds(width):
        names = [str(index) if "position" in job else f"c{index}" for index in range(width)]
        rows = [["1"] * width + ["pq"[row % 2]] for row in range(50 if job == "train" else 1)]
        text = as_csv([row[:-1] for row in rows] if "position" in job else [[*names, "y"], *rows])
        path = written(tmp_path / "wide.csv", text)
        # timeit stops the garbage collector, whose work depends on what earlier tests have left behind.
        # This thread's clock leaves out their threads.
        return timeit.timeit(lambda: work(path, names), timer=time.thread_time, number=1)

    def work(path, names):
        if job == "train":
            assert len(read(path, "y", ignore=",".join(names[10:]))[1].transform.columns) == 10
        else:
            assert new_rows(path, dict.fromkeys(names, ".")) == [[1] * len(names)]

    # Sixteen times the columns would take up to 256 times as long, were it quadratic.
    # A busy machine spoils some trials, while quadratic code fails them all.
    assert any(seconds(24_000) < 40 * min(seconds(1500) for _ in range(3)) for _ in range(5))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    assert pacbayes(*table_arguments(folder / "run", written(folder / "people.csv", CLEAN))) == 0
    return folder / "run"


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "arff"])
def test_the_same_table_gives_the_same_certificate_in_any_format(run, tmp_path, suffix):
    assert pacbayes(*table_arguments(tmp_path / "run", saved_as(tmp_path / f"people.{suffix}", FRAME))) == 0
    ours, theirs = (read_json(folder / "result.json")["certificate"] for folder in (tmp_path / "run", run))
    assert (ours["bound"], ours["kl"]) == (theirs["bound"], theirs["kl"])


@pytest.mark.parametrize("suffix", ["csv", *FORMATS])
def test_predict_labels_an_empty_row_so_that_later_labels_keep_their_rows(run, tmp_path, capsys, suffix):
    def labels(path):
        capsys.readouterr()
        assert pacbayes("predict", f"--workdir={run}", f"--input={path}", "--predictor=mean") == 0
        return capsys.readouterr().out.splitlines()[1:]

    frame, path = FRAME.copy(), tmp_path / f"new.{suffix}"
    frame.loc[[0, 5]] = np.nan
    frame.to_csv(tmp_path / "spelt.csv", index=False, na_rep="NA")
    found = labels(written(path, frame.to_csv(index=False)) if suffix == "csv" else saved_as(path, frame))
    assert len(found) == 300
    assert found == labels(tmp_path / "spelt.csv")
