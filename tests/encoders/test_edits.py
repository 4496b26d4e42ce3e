"""A function that was edited, or is random, never meets another's features or certificate."""

import contextlib
import dataclasses
import functools
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import types

import encoder_support
import numpy as np
import pandas as pd
import pytest
from encoder_support import sentences, trained, write_table
from flax import nnx
from sklearn.feature_extraction.text import CountVectorizer
from support import pacbayes, read_json

import pacbayes_jax
from pacbayes_jax.models._encoders.features import features_of
from pacbayes_jax.models._encoders.function import UsersFunction
from pacbayes_jax.models._encoders.interface import raw_texts

QUICKLY = {"hidden": (8,), "prior_steps": 100, "steps": 25, "mc_terms": 500, "progress": False}
LABELS = np.random.default_rng(0).integers(2, size=400)
ORDERS = [f"order {row}: {'refund' if label else 'superb'}" for row, label in enumerate(LABELS)]
WORDS = ["refund"]
OLD, NEW = "refund", "order 7:"


def count(texts, words):
    """Made-up texts have none of the words, but do differ, so they show no edit."""
    return np.array([[len(text) / 50, *(text.count(word) for word in words)] for text in texts])


def global_list(_):
    return (lambda texts: count(texts, WORDS)), lambda: WORDS.__setitem__(0, NEW)


def closure(_):
    word = OLD

    def edit():
        nonlocal word
        word = NEW

    return (lambda texts: count(texts, [word])), edit


def default_argument(_):
    words = {OLD}
    return (lambda texts, words=words: count(texts, words)), lambda: (words.clear(), words.add(NEW))


def partial(_):
    words = np.array([OLD], "U9")
    return functools.partial(count, words=words), lambda: words.fill(NEW)


def method(_):
    @dataclasses.dataclass(slots=True)
    class Counter:
        settings: types.SimpleNamespace

        @property
        def words(self):
            return [self.settings.pattern.pattern]

        def encode(self, texts):
            return count(texts, self.words)

    settings = types.SimpleNamespace(pattern=re.compile(OLD))
    return Counter(settings).encode, lambda: setattr(settings, "pattern", re.compile(NEW))


def redefined_helper(_):
    notebook = {"count": count}
    exec(f"def words(): return [{OLD!r}]\ndef encode(texts): return count(texts, words())", notebook)
    return notebook["encode"], lambda: exec(f"def words(): return [{NEW!r}]", notebook)


def file(folder):
    (path := folder / "words.txt").write_text(OLD)
    return (lambda texts: count(texts, [path.read_text()])), lambda: path.write_text(NEW)


def table(_):
    frame = pd.DataFrame({"word": [OLD]})
    return (lambda texts: count(texts, frame.word)), lambda: frame.replace(OLD, NEW, inplace=True)


def vectoriser(_):
    fitted = CountVectorizer().fit([OLD])
    return (lambda texts: np.c_[count(texts, []), fitted.transform(texts).toarray()]), lambda: fitted.fit(
        ["superb"]
    )


def one_weight(_):
    embedding = nnx.Embed(2, 1, rngs=nnx.Rngs(0))

    def encode(texts):
        return np.c_[count(texts, []), embedding(np.int32([NEW in text for text in texts]))]

    return encode, lambda: embedding.embedding.__setitem__(1, 5.0)


def one_torch_weight(_):
    torch = pytest.importorskip("torch")
    embedding = torch.nn.Embedding(2, 1).requires_grad_(False)

    def encode(texts):
        return np.c_[count(texts, []), embedding(torch.tensor([int(NEW in text) for text in texts]))]

    return encode, lambda: embedding.weight[1].fill_(5.0)


@pytest.fixture(autouse=True)
def first_words():
    WORDS[:] = [OLD]


@pytest.mark.parametrize(
    "made",
    [
        *(global_list, closure, default_argument, partial, method, redefined_helper),
        *(file, table, vectoriser, one_weight, pytest.param(one_torch_weight, marks=pytest.mark.slow)),
    ],
)
def test_an_edit_gets_its_own_features_however_few_rows_it_changes(made, tmp_path, feature_cache):
    function, edit = made(tmp_path)

    def found():
        return features_of(UsersFunction("f", function, "", 0), raw_texts(ORDERS), feature_cache, False)

    before = found().values
    assert found().was_cached.all()
    edit()
    assert np.array_equal(found().values, np.float32(function(ORDERS)))
    assert not np.array_equal(found().values, before)


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["fit", "sweep"])
def test_a_change_that_no_variable_shows_is_found_in_a_sample(monkeypatch, entry):
    def counts(texts):
        return count(texts, os.environ["WORDS"].split())

    grid = [{"prior_scale": [0.01]}] * (entry == "sweep")
    for words in ("refund broken", "broken refund"):
        monkeypatch.setenv("WORDS", words)
        run = getattr(pacbayes_jax, entry)("mlp", ORDERS, LABELS, *grid, encoder=counts, **QUICKLY)
        assert np.mean(run.network.predict(ORDERS) != LABELS) <= run.network.bound < 0.05


@pytest.mark.slow
def test_a_run_refuses_its_encoder_once_it_is_edited(tmp_path):
    encoder, edit = global_list(tmp_path)
    fit = functools.partial(pacbayes_jax.fit, "mlp", ORDERS, LABELS, encoder=encoder, **QUICKLY)
    fitted = fit(workdir=tmp_path / "run")
    edit()
    for run in (fitted, pacbayes_jax.load(tmp_path / "run", encoder=encoder)):
        with pytest.raises(ValueError, match=r"not the one that was certified.*\(WORDS\)"):
            run.network.predict(ORDERS[:1])
    with pytest.raises(ValueError, match=r"other code for encoder\.name"):
        fit(workdir=tmp_path / "run")
    assert fit().network.bound > 0.3  # Its words no longer tell the classes apart.
    WORDS[:] = [OLD]
    assert np.array_equal(fitted.network.predict(ORDERS), LABELS)

    result = read_json(path := tmp_path / "run" / "result.json")
    del result["inputs"]["encoder"]["state"]  # As in the first folders.
    path.write_text(json.dumps(result))
    with pytest.warns(UserWarning, match="no record of the variables"):
        assert np.array_equal(pacbayes_jax.load(path.parent, encoder=encoder).network.predict(ORDERS), LABELS)


@pytest.mark.slow
def test_what_a_function_changes_itself_or_never_reads_is_no_edit():
    class Study:
        def __init__(self):
            self.calls, self.memo, self.words, self.device, self.fitted = 0, {}, None, "cuda", None

        def encode(self, texts):
            self.calls, self.words = self.calls + bool(self.device), self.words or [OLD]
            return [self.memo.setdefault(text, count([text], self.words)[0]) for text in texts]

    study = Study()
    for _ in range(2):
        study.fitted = pacbayes_jax.fit("mlp", ORDERS, LABELS, encoder=study.encode, **QUICKLY)
    study.device = "cpu"
    for text, label in (("order 1000: refund", 1), ("order 1001: superb", 0)):
        assert study.fitted.network.predict([text]).tolist() == [label]


@pytest.mark.slow
def test_the_commands_take_the_same_word_list_in_any_process_and_refuse_another(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "words.txt").write_text("refund broken")
    (tmp_path / "listed_words.py").write_text(
        "SKIPPED = {'a', 'an', 'the', 'of', 'to'}\n"
        "def counts(texts):\n"
        "    with open('words.txt') as file:\n"
        "        words = [word for word in file.read().split() if word not in SKIPPED]\n"
        "    return [[len(text) / 50, *map(text.count, words)] for text in texts]\n"
    )
    source, named = write_table(tmp_path / "a.csv", body=ORDERS, label=LABELS), "listed_words:counts"
    trained("text", tmp_path / "run", source, {"encoder.name": named})
    flags = [f"--workdir={tmp_path}/run", f"--config.encoder.name={named}"]
    predict = ["predict", f"--input={source}", "--predictor=network"]
    done = subprocess.run(
        [sys.executable, "-m", "pacbayes_jax", *predict, *flags], capture_output=True, text=True
    )
    assert (done.returncode, "NOT CERTIFIED" in done.stderr) == (0, False)
    (tmp_path / "words.txt").write_text("broken refund")
    for command in (predict, ["verify"], ["export", "--output=head.onnx"]):
        assert pacbayes(*command, *flags) == 2
        assert "(the file words.txt)" in " ".join(capsys.readouterr().err.split())


def test_a_function_that_drops_a_word_now_and_then_is_refused():
    rng = np.random.default_rng(0)

    def sometimes_masked(texts):
        return count(
            [" ".join(w for w in text.split() if w != OLD or rng.random() > 0.05) for text in texts], WORDS
        )

    with pytest.raises(ValueError, match="is random"):
        pacbayes_jax.fit("mlp", ORDERS, LABELS, encoder=sometimes_masked, **QUICKLY)


@pytest.mark.slow
def test_export_reads_the_run_s_own_cache_and_never_writes_there(tmp_path, feature_cache):
    (texts, labels), own = sentences(), tmp_path / "own"
    source = write_table(tmp_path / "a.csv", body=texts, label=labels)
    trained("text", tmp_path / "run", source, {"runtime.feature_cache": own})
    [path] = own.iterdir()

    def computed_by_export():
        encoder_support.seen.clear()
        flags = [f"--output={tmp_path}/head.onnx", "--config.encoder.name=encoder_support:word_counts"]
        assert pacbayes("export", f"--workdir={tmp_path}/run", *flags) == 0
        return len(set(encoder_support.seen) & set(texts))

    assert computed_by_export() == 0
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM features WHERE rowid <= 10")
    before = path.read_bytes()
    assert computed_by_export() == 10
    assert (list(own.iterdir()), path.read_bytes()) == ([path], before)
    shutil.rmtree(own)
    assert computed_by_export() == 200
    assert (own.exists(), feature_cache.exists()) == (False, True)
