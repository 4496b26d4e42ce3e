"""A regression's targets as people save them, and dictionaries of arrays."""

import numpy as np
import pandas as pd
import pytest
from table_support import source_of

from pacbayes_jax.data._dataset import Targets
from pacbayes_jax.data._dependence import signs_in
from pacbayes_jax.data._packing import packed, packing_of, unpacked
from pacbayes_jax.data._user_arrays import from_arrays

RNG, ROWS = np.random.default_rng(0), 400
AREA = RNG.uniform(20, 200, ROWS).round(2)
PRICE = (1000 * AREA + RNG.normal(0, 30_000, ROWS)).round(2)  # A few are negative.
HOUSES = pd.DataFrame({"area": AREA, "price": PRICE})
REGRESSION = {"data.task": "regression", "data.max_error": 1e5, "data.label": "price"}
CONTINENTAL = str.maketrans(",.", ".,")


def read(path, **fields):
    own = {f"data.{name}": value for name, value in fields.items()}
    return source_of(REGRESSION | {"data.path": str(path)} | own)


def csv_with(tmp_path, prices, **options):
    HOUSES.assign(price=prices).to_csv(tmp_path / "houses.csv", index=False, **options)
    return tmp_path / "houses.csv"


def in_memory(x, y):
    return from_arrays(x, y, "the data", False, targets=Targets.QUANTITIES)


@pytest.mark.parametrize(
    ("written", "unit"),
    [
        ("{}".format, ""),
        ("{:,.2f}".format, ""),
        ("{:.9E}".format, ""),
        (lambda price: f"{price:.2f}".replace(".", ","), ""),
        (lambda price: f"{price:,.2f}".translate(CONTINENTAL), ""),
        (lambda price: f"{price:,.2f}".replace(",", "\u00a0").replace("-", "\u2212"), ""),
        (lambda price: f"{price:,.2f} €".translate(CONTINENTAL), "€"),
        (lambda price: f"${price:,.2f}" if price > 0 else f"(${-price:,.2f})", "$"),
        ("{}%".format, "%"),
        ("{} kg".format, "kg"),
    ],
)
def test_every_spelling_gives_the_same_targets(tmp_path, written, unit):
    dataset = read(csv_with(tmp_path, list(map(written, PRICE)), sep=";")).dataset
    assert dataset.train.y.tolist() == PRICE.tolist()
    assert [repr(unit) in note for note in dataset.notes] == [True] * bool(unit)


WRITERS = {
    "parquet": HOUSES.to_parquet,
    "xlsx": lambda path: HOUSES.to_excel(path, index=False),
    "jsonl": lambda path: HOUSES.to_json(path, orient="records", lines=True),
    "dta": lambda path: HOUSES.to_stata(path, write_index=False),
    "npz": lambda path: np.savez(path, **HOUSES),
    "rows.npz": lambda path: np.savez(path, x=AREA[:, None], price=PRICE[:, None]),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_splits(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"houses.{suffix}")
    ours, clean = read(path).split(0.5), read(csv_with(tmp_path, PRICE)).split(0.5)
    np.testing.assert_equal(tuple(ours.bound_set), tuple(clean.bound_set))
    assert ours.target_scaling == clean.target_scaling


@pytest.mark.parametrize("has_header", [True, False])
def test_a_position_finds_the_targets_with_or_without_a_header(tmp_path, has_header):
    dataset = read(csv_with(tmp_path, PRICE, header=has_header), label="-1").dataset
    assert dataset.train.y.tolist() == PRICE.tolist()


def test_a_mark_before_three_digits_is_read_as_the_other_columns_show_or_is_refused(tmp_path):
    whole = RNG.integers(1000, 999_999, ROWS)
    texts = [f"{price:,}".translate(CONTINENTAL) for price in whole]
    assert read(csv_with(tmp_path, texts, sep="\t", decimal=",")).dataset.train.y.tolist() == whole.tolist()
    pd.DataFrame({"rooms": whole % 5, "price": texts}).to_csv(path := tmp_path / "a.csv", sep=";")
    with pytest.raises(ValueError, match=r"Line 2 .* 'price'.* Set data\.decimal"):
        read(path)
    assert read(path, decimal="comma").dataset.train.y.tolist() == whole.tolist()


def test_a_first_row_without_a_plain_number_is_an_example_unless_it_has_no_target(tmp_path):
    frame = pd.DataFrame({"advert": [f"house {row}" for row in range(ROWS)], "price": PRICE})
    frame.assign(price=[f"{price} EUR" for price in PRICE]).to_csv(path := tmp_path / "a.csv", index=False)
    assert read(path).dataset.train.y.tolist() == PRICE.tolist()
    frame.assign(price=["in euros", *PRICE[1:]]).to_csv(path, index=False)
    with pytest.raises(ValueError, match=r"Line 2 .* 'in euros' is no number"):
        read(path)


def test_a_stored_number_has_no_mark_to_set(tmp_path):
    HOUSES.assign(price=[1.234, 5.678] * (ROWS // 2)).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", decimal="comma").dataset.train.y[:2].tolist() == [1.234, 5.678]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        *((gap, "the label is missing") for gap in ("", "NaN", "#N/A")),
        *((huge, "infinite, or beyond") for huge in ("inf", "-Infinity", "1e300")),
        *((text, f"'{text}' is no number") for text in ("on request", "12,5", "7%", "2024-05-31")),
    ],
)
def test_a_bad_target_is_named_with_its_line(tmp_path, cell, cause):
    with pytest.raises(ValueError, match=f"Line 9 .* 'price': .*{cause}"):
        read(csv_with(tmp_path, [*PRICE[:7], cell, *PRICE[8:]]))


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.full(ROWS, 2.5), "is 2.5 in every row"),
        ([*PRICE[1:], np.nan], "Row 399 .* is missing"),
        (pd.array([None, *range(1, ROWS)], "Int64"), "Row 0 .* is missing"),
        (["cheap", "dear"] * (ROWS // 2), "'cheap' is no number"),
        (np.c_[PRICE, PRICE], "one label for each example"),
    ],
)
def test_bad_targets_in_memory_name_their_cause(y, cause):
    with pytest.raises(ValueError, match=cause):
        in_memory(AREA, y)


@pytest.mark.parametrize("size", [1e-25, 1e20])
def test_the_prior_s_rows_alone_scale_targets_of_any_size(tmp_path, size):
    splits = read(csv_with(tmp_path, PRICE * size)).split(0.0)
    centre, spread = splits.target_scaling
    assert centre == np.median((PRICE * size)[splits.prior_indices])
    np.testing.assert_allclose(
        splits.bound_set.y, (PRICE[splits.bound_indices] * size - centre) / spread, 1e-6
    )
    assert 0.3 < splits.bound_set.y.std() < 3
    others = np.where(np.isin(np.arange(ROWS), splits.prior_indices), PRICE * size, 0)
    assert read(csv_with(tmp_path, others)).split(0.0).target_scaling == (centre, spread)


def test_a_target_that_float32_cannot_hold_once_scaled_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"A target is 1e\+25 from the median"):
        read(csv_with(tmp_path, [1e25, *PRICE[1:] * 1e-25])).split(0.5)


def stops(x, y):
    return [sign.text for sign in signs_in(in_memory(x, y)) if sign.stops]


COARSE = pd.DataFrame(RNG.integers(0, 3, (ROWS, 3)), columns=["rooms", "floor", "zone"])
WORTH = COARSE.to_numpy() @ [100.0, 900, 2700]
NOISE = RNG.normal(0, 20, ROWS)
PATIENTS = RNG.integers(0, 80, ROWS)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (HOUSES[["area"]], PRICE),
        (COARSE, WORTH + NOISE),
        (COARSE, WORTH + NOISE.round()),
        (COARSE, np.sqrt(WORTH)),
        (COARSE, np.where(NOISE > 10, WORTH + NOISE, 0)),
        (COARSE, np.where(NOISE > 0, WORTH + NOISE, WORTH.round(-3))),
        (HOUSES[["area"]].assign(day=np.arange(ROWS)), PRICE + 500 * np.arange(ROWS)),
    ],
    ids=["fine", "coarse", "rounded", "determined", "mostly zero", "round prices", "a trend"],
)
def test_independent_rows_do_not_stop_a_regression(x, y):
    assert stops(x, y) == []


TWICE = np.arange(ROWS) % 300


@pytest.mark.parametrize(
    ("x", "y", "evidence"),
    [
        (
            HOUSES[["area"]].assign(age=NOISE).iloc[TWICE],
            PRICE[TWICE],
            "100 of the 400 examples are exact copies",
        ),
        (COARSE.iloc[TWICE], (WORTH + NOISE)[TWICE], "100 of the 400 examples are exact copies"),
        (HOUSES[["area"]].assign(site_id=PATIENTS), PRICE[PATIENTS] + NOISE, "a repeated identifier"),
        (HOUSES[["area"]].assign(day=np.arange(ROWS)), NOISE.cumsum(), "a time series"),
    ],
    ids=["copies", "copies with coarse inputs", "sites", "a random walk"],
)
def test_dependent_rows_stop_a_regression(x, y, evidence):
    [text] = stops(x, y)
    assert evidence in text


TOKENS = {"ids": RNG.integers(0, 2**24, (5, 3)), "mask": RNG.random((5, 3)) < 0.5}


@pytest.mark.parametrize(
    "more", [{}, {"weight": np.float32(RNG.random(5)), "grid": np.ones((5, 2, 2), np.uint8)}]
)
def test_a_dictionary_of_arrays_is_unpacked_as_it_was(more):
    packing = packing_of(arrays := TOKENS | more, "x")
    found = unpacked(packing, packed(arrays | {"spare": None}, packing, "x"))
    np.testing.assert_equal(found, arrays)
    assert (found["ids"].dtype, found["mask"].dtype) == (np.int32, bool)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mask": TOKENS["mask"][1:]}, r"x\['mask'\] has shape \(4, 3\)"),
        ({"ids": TOKENS["ids"] + 0.5}, "type int32"),
        ({"ids": TOKENS["ids"] + 2**24}, "up to 16,777,216"),
        ({"mask": TOKENS["ids"]}, "type bool"),
        ({"weight": np.full(5, np.nan)}, "infinite or NaN"),
        ({"weight": list("abcde")}, "Give numbers"),
        ({"weight": 1.0}, "Give numbers"),
    ],
)
def test_an_array_that_does_not_fit_its_place_is_refused(change, cause):
    arrays = TOKENS | {"weight": np.ones(5)}
    with pytest.raises(ValueError, match=cause):
        packed(arrays | change, packing_of(arrays, "x"), "x")
