"""A table's text reaches the encoder as it was written, from a run's own file and from a new one."""

import numpy as np
import pandas as pd
import pytest
from encoder_support import sentences, write_table
from table_support import source_of

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _new_examples as new_examples
from pacbayes_jax.data._input_format import EncoderRecord, InputFormat
from pacbayes_jax.data._tables.columns import Column

TEXTS, LABELS = sentences(100)
AWKWARD = ['She said "no", twice', "Dear bank,\nthanks, Bo\n\nP.S., hi", "=1+1; #x | y", "", "好的" * 99_000]


def splits_of(path, **settings):
    source = source_of({"data.path": str(path), "data.label": "label", "encoder.name": "m:f"} | settings)
    return source.split(0.5)


def lone_text(column, roles=None):
    """What a run records of a table whose one input is a text."""
    encoder = EncoderRecord("m:f", None, None, "texts", column, None, None, 1, False, 0, None)
    return InputFormat(columns=(Column(column),), roles=roles, encoder=encoder)


def texts_of(splits):
    return sorted(np.concatenate(splits.unencoded).tolist())


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx"])
def test_every_format_gives_the_same_texts(tmp_path, suffix):
    texts, path = [*AWKWARD[: 4 if suffix == "xlsx" else 5], *TEXTS][:100], tmp_path / f"a.{suffix}"
    texts[2] = texts[2].lstrip("=") if suffix == "xlsx" else texts[2]
    frame = pd.DataFrame({"body": texts, "label": LABELS})
    if suffix in ("csv", "tsv"):
        path.write_text(frame.to_csv(index=False, sep=",\t"[suffix == "tsv"]), "utf-8-sig", newline="\r\n")
    else:
        getattr(frame, "to_parquet" if suffix == "parquet" else "to_excel")(path, index=False)
    splits = splits_of(path)
    assert texts_of(splits) == sorted(texts)
    assert (splits.text_column, splits.bound_set.x.shape[1], splits.preprocessing) == ("body", 0, {})


@pytest.mark.parametrize("row", ["{text},{label}", "{label},{text}", "{index};{text};{label}"])
@pytest.mark.parametrize("closed_at", [41, 45])
def test_two_stray_quotes_lose_no_row(tmp_path, row, closed_at):
    texts = list(TEXTS)
    texts[40], texts[closed_at] = '"Well I never', 'a screen of 12"'
    rows = [row.format(index=index, text=text, label=LABELS[index]) for index, text in enumerate(texts)]
    (tmp_path / "a.csv").write_text("\n".join([row.format(index="n", text="body", label="label"), *rows]))
    assert texts_of(splits_of(tmp_path / "a.csv")) == sorted(texts)


def test_prose_whose_lines_start_or_end_like_labels_is_one_text(tmp_path):
    texts = ["Well, no\nno, I said, yes\nyes, I did", "Dear bank,\nyes, please", *TEXTS[2:]]
    frame = pd.DataFrame({"body": texts, "label": ["yes", "no"] * 50})
    for order in (["body", "label"], ["label", "body"]):
        frame[order].to_csv(tmp_path / "a.csv", index=False)
        assert texts_of(splits_of(tmp_path / "a.csv")) == sorted(texts)


def test_the_text_is_found_among_other_columns_which_are_encoded_as_ever(tmp_path):
    others = {"age": range(100), "town": ["New York City", "Rome"] * 50}
    splits = splits_of(write_table(tmp_path / "a.csv", **others, body=TEXTS, label=LABELS))
    plain = splits_of(write_table(tmp_path / "b.csv", **others, label=LABELS), **{"encoder.name": ""})
    assert texts_of(splits) == sorted(TEXTS)
    assert splits.unencoded[1].tolist() == [TEXTS[row] for row in splits.bound_indices]
    assert np.array_equal(splits.bound_set.x, plain.bound_set.x)


def test_only_the_prior_s_rows_choose_the_column(tmp_path):
    prior = splits_of(write_table(tmp_path / "a.csv", one=TEXTS, label=LABELS)).prior_indices
    one = [text if row in prior else "x" for row, text in enumerate(TEXTS)]
    two = ["x" if row in prior else text for row, text in enumerate(TEXTS)]
    assert splits_of(write_table(tmp_path / "b.csv", one=one, two=two, label=LABELS)).text_column == "one"


def test_two_columns_of_text_need_a_name_or_a_position(tmp_path):
    path = write_table(tmp_path / "a.csv", label=LABELS, title=TEXTS, Body=TEXTS[::-1])
    with pytest.raises(InputError, match=r"'title', 'Body'.*data\.text"):
        splits_of(path)
    assert {splits_of(path, **{"data.text": word}).text_column for word in ("body", "2", "-1")} == {"Body"}
    for word, message in (("label", "is the label"), ("none", "no column")):
        with pytest.raises(InputError, match=message):
            splits_of(path, **{"data.text": word})
    with pytest.raises(InputError, match="needs an encoder"):
        splits_of(path, **{"data.text": "title", "encoder.name": ""})


@pytest.mark.parametrize("texts", [TEXTS, [f"我的卡还没有到货请问怎么办{row}" for row in range(100)]])
def test_table_points_to_text(tmp_path, texts):
    path = write_table(
        tmp_path / "a.csv", body=texts, code=[f"A {row} x" for row in range(100)], label=LABELS
    )
    [note] = [each for each in splits_of(path, **{"encoder.name": ""}).notes if "--config=text" in each]
    assert "'body'" in note


def test_a_new_file_of_one_column_keeps_its_commas_spaces_and_empty_rows(tmp_path):
    (tmp_path / "new.csv").write_text('Body\nwell, no; not so\n\n"two\nlines"\none two\n')
    new = new_examples.prepared(tmp_path / "new.csv", lone_text("body"), {})
    assert list(map(new.raw.load, range(len(new.raw.digests)))) == [
        "well, no; not so",
        "",
        "two\nlines",
        "one two",
    ]


def test_a_run_with_no_header_takes_a_file_of_bare_texts(tmp_path):
    (tmp_path / "new.txt").write_text("see you soon\ncall me now\nok then\n")
    new = new_examples.prepared(tmp_path / "new.txt", lone_text("1", {"0": "label", "1": "input"}), {})
    assert list(map(new.raw.load, range(3))) == ["see you soon", "call me now", "ok then"]
