"""Features are computed once, survive a stop, and never outlive the encoder that gave them."""

import os
import sqlite3

import encoder_support
import numpy as np
import pytest
from encoder_support import sentences, word_counts
from PIL import Image

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._pictures.decoding import pictures_of, raw_pictures
from pacbayes_jax.models._encoders.features import features_of
from pacbayes_jax.models._encoders.function import UsersFunction
from pacbayes_jax.models._encoders.interface import raw_arrays, raw_texts

TEXTS, _ = sentences()


def through(function, folder, texts=TEXTS):
    """Returns the features, and the examples that the function was given, without the probes."""
    encoder_support.seen.clear()
    found = features_of(UsersFunction("f", function, "", 0), raw_texts(texts), folder, False)
    return found.values, set(encoder_support.seen) & set(texts)


def test_only_new_content_is_computed_in_whatever_order_it_comes(feature_cache):
    assert through(word_counts, feature_cache, TEXTS[:150])[1] == set(TEXTS[:150])
    values, computed = through(word_counts, feature_cache, TEXTS[::-1] * 2)
    assert computed == set(TEXTS[150:])
    assert np.array_equal(values, word_counts(TEXTS[::-1] * 2))
    assert not through(word_counts, feature_cache)[1]


def test_a_stopped_run_keeps_its_finished_windows(feature_cache, monkeypatch):
    monkeypatch.setenv("STOP_AT", TEXTS[130])  # A variable that changed would make it another encoder.

    def stopping(texts):
        if os.getenv("STOP_AT") in texts:
            raise KeyboardInterrupt
        return word_counts(texts)

    with pytest.raises(KeyboardInterrupt):
        through(stopping, feature_cache)
    monkeypatch.delenv("STOP_AT")
    values, computed = through(stopping, feature_cache)
    assert computed == set(TEXTS[128:])
    assert np.array_equal(values, word_counts(TEXTS))


def test_other_weights_behind_the_same_code_get_their_own_features(feature_cache):
    before, _ = through(word_counts, feature_cache)
    encoder_support.weights["gain"] = 2.0
    assert np.array_equal(through(word_counts, feature_cache)[0], 2 * before)


@pytest.mark.parametrize("has_default", [False, True])
def test_a_lookup_that_knows_no_probe_is_checked_on_real_examples(feature_cache, has_default):
    table = dict(zip(TEXTS, word_counts(TEXTS), strict=True))

    def lookup(texts):
        return [table.get(text, np.zeros(32)) if has_default else table[text] for text in texts]

    before, _ = through(lookup, feature_cache)
    table.update(zip(TEXTS, 3 * before, strict=True))
    assert np.array_equal(through(lookup, feature_cache)[0], 3 * before)


def test_a_damaged_row_is_computed_again_and_a_damaged_file_is_named(feature_cache):
    before, _ = through(word_counts, feature_cache)
    [path] = feature_cache.iterdir()
    with sqlite3.connect(path) as connection:
        connection.execute("UPDATE features SET vector = zeroblob(128) WHERE rowid IN (7, 70)")
    connection.close()
    values, computed = through(word_counts, feature_cache)
    assert (len(computed), values.tobytes()) == (2, before.tobytes())
    path.write_bytes(b"no database" * 100)
    with pytest.raises(InputError, match=f"{path}.*Delete it"):
        through(word_counts, feature_cache)


def centred(texts):
    counts = word_counts(texts)
    return counts - counts.mean(axis=0)


def padded(texts):
    return word_counts(texts) / max(map(len, texts))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (centred, "other features alone than in a batch"),
        (padded, "other features alone than in a batch"),
        (lambda texts: np.random.default_rng().random((len(texts), 3)), "other features alone"),
        (lambda texts: np.ones((len(texts), len(texts))), "other features alone"),
        (lambda texts: np.full((len(texts), 2), np.nan), "NaN or infinity for the text 'it was"),
        (lambda texts: np.ones((3, 2)), r"gave shape \(3, 2\)"),
        (lambda texts: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_function_that_is_no_fixed_map_is_refused(feature_cache, function, message):
    with pytest.raises(InputError, match=message):
        through(function, feature_cache)


def test_a_run_that_is_resumed_for_one_example_is_checked_like_any_other(feature_cache):
    through(centred, feature_cache, TEXTS[:1])  # One example is no batch.
    with pytest.raises(InputError, match="other features alone"):
        through(centred, feature_cache, TEXTS[:2])


def test_a_batch_of_pictures_is_limited_by_its_pixels(tmp_path):
    for index in range(5):
        Image.new("L", (4200, 4000), index).save(tmp_path / f"{index}.png")
    sizes = []

    def corner(pictures):
        sizes.append(len(pictures))
        return [each.getpixel((0, 0)) for each in pictures]

    raw = raw_pictures(pictures_of(sorted(tmp_path.glob("*.png"))))
    values = features_of(UsersFunction("f", corner, "", 0), raw, None, False).values
    assert (values[:, 0].tolist(), max(sizes)) == ([0, 1, 2, 3, 4], 2)


def test_arrays_with_equal_bytes_but_another_shape_or_type_are_other_examples():
    x = np.zeros((1, 4, 4), np.uint8)
    assert len({raw_arrays(each).digests[0] for each in (x, x.reshape(1, 2, 8), x.view(np.float32))}) == 3
