import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Dataset, Labelled, Table
from pacbayes_jax.data._preprocessing import Transform
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._splits import split

DEFAULTS = {"seed": 0, "train_size": 0, "shuffle": True, "test_fraction": 0.2, "prior_fraction": 0.0}


def numbered(labels):
    """Each example's input is its index."""
    return Dataset(Labelled(np.arange(len(labels), dtype=np.float32)[:, None], np.int32(labels)), None, 2)


@given(
    total=st.integers(40, 300),
    seed=st.integers(0, 2**32 - 1),
    train_size=st.sampled_from([0, 20]),
    shuffle=st.booleans(),
    test_fraction=st.floats(0, 0.5),
    prior_fraction=st.one_of(st.just(0.0), st.floats(0.1, 0.9)),
)
def test_the_parts_are_disjoint_and_ignore_the_labels(total, **options):
    splits = split(numbered(np.arange(total) % 2), **options)
    used = np.concatenate([splits.prior.x, splits.bound_set.x, splits.test.x]).ravel()
    assert len(set(used)) == len(used) == (20 + len(splits.test.y) if options["train_size"] else total)
    np.testing.assert_array_equal(splits.bound_set.x.ravel(), splits.bound_indices)
    np.testing.assert_array_equal(splits.prior.x.ravel(), splits.prior_indices)
    np.testing.assert_array_equal(splits.bound_set.y, splits.bound_indices % 2)
    relabelled = split(numbered(np.arange(total) % 3 == 0), **options)
    np.testing.assert_array_equal(relabelled.bound_indices, splits.bound_indices)


def test_shuffles_before_truncating():
    sorted_by_label = numbered(np.arange(10_000) >= 5000)
    assert split(sorted_by_label, **DEFAULTS | {"train_size": 1000}).bound_set.y.mean() == pytest.approx(
        0.5, abs=0.05
    )
    with pytest.raises(InputError, match="sorted by label"):
        split(sorted_by_label, **DEFAULTS | {"train_size": 1000, "shuffle": False})


def test_without_shuffling_takes_the_first_examples_and_says_what_that_assumes():
    options = DEFAULTS | {"train_size": 30, "shuffle": False, "test_fraction": 0, "prior_fraction": 0.5}
    splits = split(numbered(np.arange(100) % 2), **options)
    assert sorted([*splits.prior_indices, *splits.bound_indices]) == list(range(30))
    assert sorted(splits.prior_indices) != list(range(15))
    assert "order is random" in splits.notes[0]


def test_a_table_sets_rows_aside_for_its_preprocessing_even_with_a_data_free_prior():
    table = Table(np.arange(1000.0)[:, None], np.empty((1000, 0), str))
    splits = split(Dataset(Labelled(table, np.zeros(1000, np.int32)), None, 2), **DEFAULTS)
    assert (len(splits.prior_indices), len(splits.bound_indices)) == (40, 760)
    assert splits.preprocessing["mean"] == pytest.approx([splits.prior_indices.mean()])


def test_encoding_matches_scikit_learn():
    numbers = np.array([[1, 0.1], [2, 0.1], [np.nan, 0.1], [6, 0.1], [np.nan, 0.3], [9, 0.1]])
    categories = np.array([["a"], ["c"], ["a"], ["?"], ["unseen"], ["c"]])
    table, rows = Table(numbers, categories), np.arange(4)
    scaled = np.nan_to_num(StandardScaler().fit(numbers[rows]).transform(numbers))
    one_hot = (
        OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        .fit(categories[rows])
        .transform(categories)
    )
    np.testing.assert_allclose(
        Transform.fit(table[rows], "", None, Reading()).encode(table).x,
        np.hstack([scaled, one_hot]),
        atol=1e-6,
    )
