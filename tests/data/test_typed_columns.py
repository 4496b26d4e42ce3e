"""Separators, formats, dates, units, headers and labels as real files have them."""

import datetime
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from table_support import source_of

RNG, ROWS = np.random.default_rng(0), 200
SIZE, NOISE = RNG.integers(100, 999, ROWS), RNG.normal(size=ROWS).round(2)
FRAME = pd.DataFrame({"size": SIZE, "noise": NOISE, "sold": np.where(SIZE > 550, "yes", "no")})


def read(path, content=None, label="sold", **fields):
    """Returns the data set, its splits, and its columns of numbers before they are standardised."""
    if content is not None:
        path.write_text(content if isinstance(content, str) else content.to_csv(index=False), "utf-8")
    fields = {"path": str(path), "label": label} | fields
    source = source_of({f"data.{name}": value for name, value in fields.items()})
    dataset, splits = source.dataset, source.split(0.5)
    return dataset, splits, splits.transform.raw(dataset.train.x)[0]


def assert_is_the_frame(found):
    dataset, _, numbers = found
    np.testing.assert_array_equal(numbers[:, :2], FRAME[["size", "noise"]])
    assert [dataset.class_names[each] for each in dataset.train.y] == FRAME.sold.tolist()


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in ({"__MACOSX/._rows.csv": b"\0" * 40, "README.txt": "Hello"} | members).items():
            archive.writestr(name, content)


WRITERS = {
    "json lines": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a json list": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "stata": lambda path: FRAME.to_stata(path, write_index=False),
    "new stata, with value labels": lambda path: FRAME.astype({"sold": "category"}).to_stata(
        path, write_index=False, version=118
    ),
    "a zipped csv": lambda path: zipped(path, **{"data/": "", "data/rows.csv": FRAME.to_csv(index=False)}),
    "zipped parquet": lambda path: zipped(path, rows=FRAME.to_parquet()),
}


@pytest.mark.parametrize("label", ["sold", "-1"])
@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_is_known_by_its_content(tmp_path, kind, label):
    WRITERS[kind](tmp_path / "rows")
    assert_is_the_frame(read(tmp_path / "rows", label=label))


def test_a_zip_of_two_tables_names_them(tmp_path):
    zipped(tmp_path / "a.zip", train="a,b", test="a,b")
    with pytest.raises(ValueError, match="must hold one table, but has 'train', 'test'"):
        read(tmp_path / "a.zip")


def test_json_lines_may_nest_reorder_and_lack_keys_and_a_fault_has_its_line(tmp_path):
    lines = [
        json.dumps({"sold": sold, "of": {"size": size}} | ({"noise": noise} if size % 2 else {}))
        for size, noise, sold in FRAME.to_numpy().tolist()
    ]
    dataset, _, numbers = read(tmp_path / "a.jsonl", "\n\n".join(lines))
    assert dataset.train.x.names == ("of.size", "noise")
    np.testing.assert_array_equal(numbers, np.c_[SIZE, np.where(SIZE % 2, NOISE, np.nan)])
    for odd, cause in (
        ('{"sold": "no",', "Line 8 .* not a whole JSON"),
        ('{"noise": 1}', "Line 8 .* label is missing"),
    ):
        with pytest.raises(ValueError, match=cause):
            read(tmp_path / "a.jsonl", "\n".join([*lines[:7], odd, *lines[7:]]))


def test_json_lines_below_a_comment_are_never_read_as_csv(tmp_path):
    with pytest.raises(ValueError, match=r"Line 1 .* not a whole JSON"):
        read(tmp_path / "a.jsonl", "# Exported\n" + FRAME.to_json(orient="records", lines=True), "-1")


@pytest.mark.parametrize("label", ["sold", "2"])
@pytest.mark.parametrize(("separator", "inside"), [(",", "a; b"), (",", "a|b"), (";", "a, b"), ("\t", "a,b")])
def test_another_separator_inside_the_values_does_not_split_them(tmp_path, label, separator, inside):
    found = read(tmp_path / "a.csv", FRAME.assign(zone=inside).to_csv(sep=separator, index=False), label)
    assert_is_the_frame(found)
    assert found[1].preprocessing["vocabulary/0"].tolist() == [inside]


def test_a_separator_that_nothing_settles_is_asked_for(tmp_path):
    content = FRAME.assign(zone="a; b").to_csv(index=False, header=False)
    with pytest.raises(ValueError, match=r"any of ';', ','\. Set data\.separator"):
        read(tmp_path / "a.csv", content, "2")
    assert_is_the_frame(read(tmp_path / "a.csv", content, "2", separator=","))
    assert_is_the_frame(read(tmp_path / "a.csv", FRAME.to_csv(index=False, sep="~"), separator="~"))


def test_doubled_tabs_name_the_setting_that_reads_them(tmp_path):
    lines = FRAME.to_csv(index=False, sep="\t").splitlines()
    content = "\n".join(line.replace("\t", "\t\t", row % 20 == 7) for row, line in enumerate(lines))
    with pytest.raises(ValueError, match=r"Line 8 .* doubled separator.*data\.separator=tabs"):
        read(tmp_path / "a.txt", content)
    assert_is_the_frame(read(tmp_path / "a.txt", content, separator="tabs"))


@pytest.mark.parametrize("answers", [[1, 2, 3, 4, 5], ["Agree", "Disagree"]])
def test_a_second_header_is_refused_by_its_line(tmp_path, answers):
    headers = 'Q1,Q3\nHow clean was it?,Would you return?\n"{""ImportId"":1}","{""ImportId"":3}"\n'
    rows = "".join(f"{RNG.choice(answers)},{sold}\n" for sold in FRAME.sold)
    with pytest.raises(ValueError, match=r"Line 2 .* second header"):
        read(tmp_path / "a.csv", headers + rows, "Q3")


MOMENTS = [
    datetime.datetime(2020, 1, 1) + datetime.timedelta(seconds=int(each))
    for each in RNG.integers(10**8, size=ROWS)
]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y-%m", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%m-%Y"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%b %Y", "%d%b%Y"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%m/%d/%Y %I:%M %p", "%d.%m.%Y, %H:%M"),
        *("%Y-%m-%dT%H:%M:%S+02:00", "%a, %d %b %Y %H:%M:%S -0530"),
    ],
)
def test_dates_become_days(tmp_path, spelling):
    texts = [each.strftime(spelling) for each in MOMENTS]
    known = spelling.replace("+02:00", "%z").replace("-0530", "%z")
    expected = pd.to_datetime(texts, format=known, utc=True) - pd.Timestamp(0, tz="UTC")
    numbers = read(tmp_path / "a.csv", FRAME.assign(seen=["", *texts[1:]]))[2]
    np.testing.assert_allclose(numbers[:, 2], [np.nan, *expected[1:] / pd.Timedelta(days=1)], rtol=1e-13)


@pytest.mark.parametrize("spelling", ["%H:%M", "%I:%M %p"])
def test_times_become_shares_of_a_day(tmp_path, spelling):
    numbers = read(tmp_path / "a.csv", FRAME.assign(at=[each.strftime(spelling) for each in MOMENTS]))[2]
    np.testing.assert_allclose(numbers[:, 2], [(60 * each.hour + each.minute) / 1440 for each in MOMENTS])


def test_day_and_month_that_the_priors_rows_leave_open_are_asked_for(tmp_path):
    frame = FRAME.assign(seen=[f"{1 + row % 12:02}/02/2024" for row in range(ROWS)])
    frame.loc[read(tmp_path / "a.csv", FRAME)[1].bound_indices[0], "seen"] = "13/02/2024"
    with pytest.raises(ValueError, match=r"'seen'.* day or with the month\. Set data\.date_order"):
        read(tmp_path / "a.csv", frame)
    assert read(tmp_path / "a.csv", frame, date_order="day_first")[2][0, 2] == 19754  # 1 February 2024.
    with pytest.raises(ValueError, match="'13/02/2024' is no date"):
        read(tmp_path / "a.csv", frame, date_order="month_first")


@pytest.mark.parametrize(
    "values", [["May", "June"], ["3-4", "5-6"], ["1 year", "2 years"], ["2020-01-02", "soon"], ["P12", "P13"]]
)
def test_what_only_resembles_a_date_or_a_unit_stays_a_category(tmp_path, values):
    splits = read(tmp_path / "a.csv", FRAME.assign(kind=np.resize(values, ROWS)))[1]
    assert splits.preprocessing["vocabulary/0"].tolist() == sorted(values)


@pytest.mark.parametrize(
    ("spell", "unit"),
    [
        (lambda value: f"{'-' * int(value < 0)}${abs(value):,.2f}", "$"),
        (lambda value: f"(£{-value:,.2f})" if value < 0 else f"£{value:,.2f}", "£"),
        (lambda value: f"{value:.2f}\u00a0€".replace(".", ","), "€"),
        ("USD {:.1f}".format, "USD"),
        ("{:.1f}%".format, "%"),
        ("{:.1f} kg".format, "kg"),
        ("{:.1f}km/h".format, "km/h"),
        ("{:.1f} °C".format, "°C"),
    ],
)
def test_a_unit_that_a_column_shares_is_left_out_with_a_note(tmp_path, spell, unit):
    values = (SIZE - 300) * 12.5
    _, splits, numbers = read(tmp_path / "a.csv", FRAME.assign(amount=list(map(spell, values))))
    np.testing.assert_array_equal(numbers[:, 2], values)
    assert f"'amount' was read as numbers, without the {unit!r}" in " ".join(splits.notes)


def test_a_bare_number_among_percentages_is_ambiguous(tmp_path):
    with pytest.raises(ValueError, match=r"Line 2 .*'0\.05' is no number .* the unit '%'"):
        read(tmp_path / "a.csv", FRAME.assign(rate=["0.05", *(f"{each}%" for each in SIZE[1:])]))


def test_twins_that_differ_in_two_ways_get_a_note(tmp_path):
    notes = read(tmp_path / "a.csv", FRAME.assign(town=["OSLO.", "Oslo"] * 100))[1].notes
    assert "look alike, such as 'OSLO.' and 'Oslo'" in notes[0]


MANY = np.arange(3000) % 58


@pytest.mark.parametrize(
    ("labels", "is_questioned"),
    [
        (MANY + 18, True),
        (np.clip(RNG.normal(30, 8, 3000), 0, None).astype(int), True),
        (np.sort(MANY), True),  # The input follows it.
        (MANY, False),
        (MANY + 1, False),
        (MANY * 37 + 1000, False),
    ],
)
def test_dozens_of_ordered_whole_values_are_questioned_until_declared(tmp_path, labels, is_questioned):
    frame = pd.DataFrame({"size": np.arange(3000) + 200 * RNG.normal(size=3000), "sold": labels})
    if is_questioned:
        with pytest.raises(ValueError, match=r"looks like a quantity.*data\.classes"):
            read(tmp_path / "a.csv", frame)
    classes = tuple(np.unique(labels).tolist()) if is_questioned else ()
    assert read(tmp_path / "a.csv", frame, classes=classes)[0].classes == len(set(labels))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_of_many_blocks_keeps_its_cells_and_its_lines(tmp_path, monkeypatch, newline):
    monkeypatch.setattr("pacbayes_jax.data._tables.delimited._BLOCK_BYTES", 257)
    frame = FRAME.assign(note=np.resize([f'one, "two"{newline}three', "four", "x" * 100], ROWS))
    (tmp_path / "a.csv").write_bytes(frame.to_csv(index=False, lineterminator=newline).encode())
    found = read(tmp_path / "a.csv")
    assert_is_the_frame(found)
    assert found[0].train.x.columns[2].to_pylist() == frame.note.tolist()
    assert found[0].train.x.lines[-1] == 1 + ROWS + 67
