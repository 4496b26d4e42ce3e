"""Every command with an encoder in front. The encoders are plain functions, so nothing is downloaded."""

import json
import shutil

import encoder_support
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from encoder_support import (
    CLASSES,
    WORDS,
    arguments,
    colours,
    flags,
    picture,
    pooled,
    predicted,
    sentences,
    trained,
    word_counts,
    write_pictures,
    write_table,
)
from PIL import Image
from scipy import stats
from scipy.spatial import distance
from sklearn.datasets import load_digits
from support import assert_identical, pacbayes, read_json, reference_logits, run_folders, saved

import pacbayes_jax
from pacbayes_jax.models._encoders import cache
from pacbayes_jax.models._encoders.interface import Encoded, raw_texts

pytestmark = pytest.mark.slow

COLOURS, COUNTS = (f"--config.encoder.name=encoder_support:{name}" for name in ("colours", "word_counts"))
TEXTS, LABELS = sentences()
QUICKLY = {"hidden": (8,), "prior_steps": 100, "steps": 25, "mc_terms": 500, "progress": False}


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "texts.csv", body=TEXTS, label=LABELS)


def test_a_folder_is_certified_verified_labelled_and_reported(tmp_path, capsys):
    folder, run = write_pictures(tmp_path / "pictures"), tmp_path / "run"
    result = trained("images", run, folder)
    assert "never saw these examples" in " ".join(capsys.readouterr().out.split())

    paths = [sorted(folder.glob("*/*"))[row] for row in saved(run)["bound_indices"]]
    logits = reference_logits(saved(run, "network/"), colours([Image.open(path) for path in paths]))
    errors = np.count_nonzero(logits.argmax(axis=1) != [CLASSES.index(path.parent.name) for path in paths])
    assert (result["network"]["errors"], result["network"]["n"]) == (errors, len(paths))
    assert result["network"]["bound"] == pytest.approx(stats.beta.ppf(0.965, errors + 1, len(paths) - errors))
    assert result["network"]["bound"] < 0.2

    assert pacbayes("verify", f"--workdir={run}") == 2  # A folder's code is never run.
    moved = shutil.move(folder, tmp_path / "moved")
    assert pacbayes("verify", f"--workdir={run}", COLOURS, f"--config.data.path={moved}") == 0
    assert "that the encoder never saw these examples" in capsys.readouterr().out

    new = write_pictures(tmp_path / "new", 9, seed=1)
    labels = predicted(capsys, run, new, COLOURS)
    assert list(labels.values()) == [name.partition("/")[0] for name in labels] == sorted(CLASSES * 3)
    assert set(predicted(capsys, run, new / "vert", COLOURS).values()) == {"vert"}
    assert predicted(capsys, run, new / "bleu" / "0000.png", COLOURS) == {"0000.png": "bleu"}
    assert pacbayes("report", f"--workdir={run}") == 0
    assert "never saw these examples" in (run / "report" / "certificate.html").read_text()


@pytest.mark.parametrize("fraction", [0.0, 0.5])
@pytest.mark.parametrize("config", ["images", "text"])
def test_changing_the_bound_examples_leaves_the_prior_bit_identical(tmp_path, config, fraction):
    settings, ages = {"prior.fraction": fraction, "encoder.normalise": "yes"}, np.arange(200.0)
    settings["prior.scale"] = 0.003  # A learnt scale may see the bound examples, since it pays for that.
    source = tmp_path / "pictures" if config == "images" else tmp_path / "a.csv"
    write_pictures(source) if config == "images" else write_table(source, age=ages, body=TEXTS, label=LABELS)
    trained(config, tmp_path / "first", source, settings)
    rows = saved(tmp_path / "first")["bound_indices"]
    if config == "images":
        for row, path in zip(rows, np.array(sorted(source.glob("*/*")))[rows], strict=True):
            Image.new("RGB", (30, 7), (row, 255, 0)).save(path)
    else:
        texts, labels, ages[rows] = np.array(TEXTS, object), np.array(LABELS), 1e4
        texts[rows], labels[rows] = [f"quite other words {row}" for row in rows], labels[rows][::-1]
        write_table(source, age=ages, body=texts, label=labels)
    trained(config, tmp_path / "second", source, settings)
    before, after = saved(tmp_path / "first"), saved(tmp_path / "second")
    changed = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    may_see = ("posterior/",) if fraction else ("posterior/", "network/")
    assert changed == {name for name in before if name.startswith(may_see)}


def test_a_sweep_shares_its_features_and_pays_for_each_encoder(tmp_path, table, capsys):
    sweep = arguments("text", tmp_path / "sweep", table, command="sweep")
    assert pacbayes(*sweep, "--sweep=encoder.normalise=yes,no", "--sweep=prior.scale=0.01,0.02") == 0
    assert len(TEXTS) <= sum(map(set(TEXTS).__contains__, encoder_support.seen)) <= len(TEXTS) + 2
    assert len(run_folders(tmp_path / "sweep")) == 4
    assert pacbayes_jax.load(tmp_path / "sweep").certificate.num_priors == 4
    assert "never saw these examples" in (tmp_path / "sweep" / "report" / "runs.csv").read_text()
    assert pacbayes("verify", f"--workdir={tmp_path}/sweep", COUNTS) == 0


def test_a_dry_run_writes_nothing_and_encodes_only_a_few(tmp_path, table, capsys, feature_cache):
    for command in ("train", "gp"):
        assert pacbayes(*arguments("text", tmp_path / "run", table, command=command), "--dry_run") == 0
        assert "200 examples are not cached" in capsys.readouterr().out
    assert len(set(encoder_support.seen)) < 25
    assert not feature_cache.exists()
    assert not (tmp_path / "run").exists()


def test_verify_does_not_trust_the_cache_and_predict_refuses_another_encoder(
    tmp_path, table, capsys, feature_cache
):
    trained("text", tmp_path / "first", table)
    [path] = feature_cache.iterdir()
    with cache.opened(path) as stored:  # Features that give the labels away.
        forged = np.float32([[label == "good", label == "bad"] * 16 for label in LABELS])
        stored.write(raw_texts(TEXTS).digests, Encoded(forged, np.zeros(200, bool)))
    trained("text", tmp_path / "forged", table)
    assert pacbayes("verify", f"--workdir={tmp_path}/forged", COUNTS) == 1
    assert "are not the encoder's" in capsys.readouterr().err
    shutil.rmtree(feature_cache)
    assert pacbayes("verify", f"--workdir={tmp_path}/forged", COUNTS) == 1
    assert pacbayes("verify", f"--workdir={tmp_path}/first", COUNTS) == 0

    encoder_support.weights["gain"] = 1.01
    for command in (["verify"], ["predict", f"--input={table}"]):
        assert pacbayes(*command, f"--workdir={tmp_path}/first", COUNTS) == 2
        assert "is not the one that was certified" in capsys.readouterr().err


def test_text_beside_columns_is_predicted_and_its_head_is_exported(tmp_path, capsys):
    towns, run = ["Rome", "Oslo"] * 100, tmp_path / "run"
    source = write_table(tmp_path / "a.csv", town=towns, body=TEXTS, age=range(200), label=LABELS)
    trained("text", run, source, {"encoder.normalise": "yes"})
    texts, labels = sentences(20, seed=1)
    new = write_table(tmp_path / "new.csv", age=range(20), body=texts, town=towns[:20])
    assert list(predicted(capsys, run, new, COUNTS).values()) == labels

    assert pacbayes("export", f"--workdir={run}", f"--output={tmp_path}/head.onnx", COUNTS) == 0
    assert "holds the head alone" in capsys.readouterr().out
    metadata = {each.key: each.value for each in onnx.load(tmp_path / "head.onnx").metadata_props}
    encoding = json.loads(metadata["encoding"])
    [age], [town] = encoding["numbers"], encoding["categories"]
    beside = [
        (np.arange(20) - age["mean"]) / age["spread"],
        *(np.equal(towns[:20], t) for t in town["values"]),
    ]
    x = np.float32(np.column_stack([word_counts(texts), *beside]))
    feed = {"features": x[:, :32], age["name"]: np.arange(20.0), town["name"]: np.array(towns[:20], object)}
    [logits] = onnxruntime.InferenceSession(tmp_path / "head.onnx").run(["logits"], feed)
    x[:, :32] /= np.sqrt(np.mean(x[:, :32] ** 2, axis=1, keepdims=True))
    np.testing.assert_allclose(logits, reference_logits(saved(run, "network/"), x), atol=1e-4)
    assert "never saw these examples" in " ".join(metadata["statement"].split())


def test_the_function_space_bound_is_that_of_the_kernel_on_the_features(tmp_path, table, capsys):
    result = trained("text", tmp_path / "run", table, {"data.test_size": 5}, command="gp")
    assert len(set(encoder_support.seen) & set(TEXTS)) == 185
    rows = np.random.RandomState(0).permutation(200)[:180]
    x = word_counts(TEXTS)[rows]
    kernel = np.exp(-distance.cdist(x, x, "sqeuclidean") / 32)
    with pytest.warns(UserWarning, match="exact copies"):
        alone = pacbayes_jax.gp.certify(kernel, x, np.equal(LABELS, "good")[rows], progress=False)
    assert result["log_approximation"] == pytest.approx(alone.log_approximation, abs=0.01)
    assert "never saw these examples" in result["assumptions"][0]
    assert pacbayes("verify", f"--workdir={tmp_path}/run", COUNTS) == 0
    assert "were computed again, and agree" in " ".join(capsys.readouterr().out.split())


def test_fit_with_an_encoder_is_fit_on_its_features(tmp_path):
    digits = load_digits()
    x, y = np.uint8(digits.images[:300]), digits.target[:300]
    fitted = pacbayes_jax.fit("mlp", x, y, encoder=pooled, workdir=tmp_path / "encoded", **QUICKLY)
    plain = pacbayes_jax.fit("mlp", pooled(x), y, workdir=tmp_path / "plain", **QUICKLY)
    assert_identical(saved(tmp_path / "encoded"), saved(tmp_path / "plain"))
    loaded = pacbayes_jax.load(tmp_path / "encoded", encoder=pooled)
    for each in (fitted, loaded):
        assert np.array_equal(each.network.predict(x), plain.network.predict(pooled(x)))
    np.savez(tmp_path / "data.npz", x=x, y=y)
    supplied = {"encoder.name": "encoder_support:pooled", "data.path": tmp_path / "data.npz"}
    assert pacbayes("verify", f"--workdir={tmp_path}/encoded", *flags(supplied)) == 0


def test_fit_takes_texts_in_any_container_and_a_folder_keeps_to_its_encoder(tmp_path):
    fitted = pacbayes_jax.fit("mlp", TEXTS, LABELS, encoder=word_counts, workdir=tmp_path / "run", **QUICKLY)
    new = [" ".join(words) for words in WORDS.values()]
    for x in (new, np.array(new), pd.Series(new, name="other"), pd.DataFrame({"id": 1, "text": new})):
        assert fitted.network.predict(x).tolist() == list(WORDS)
    source = write_table(tmp_path / "a.csv", text=TEXTS, label=LABELS)
    assert pacbayes("verify", f"--workdir={tmp_path}/run", COUNTS, f"--config.data.path={source}") == 0

    frame = pd.DataFrame({"age": np.arange(200) % 7, "body": [None, *TEXTS[1:]]})
    swept = pacbayes_jax.sweep("mlp", frame, LABELS, {"prior_scale": [0.01]}, encoder=word_counts, **QUICKLY)
    assert swept.network.predict(pd.DataFrame({"body": new, "age": 1})).tolist() == list(WORDS)

    trainer = pacbayes_jax.Trainer("mlp", TEXTS, LABELS, encoder=word_counts, **QUICKLY)
    assert np.isfinite(trainer.step(trainer.init(), (new, list(WORDS)))[1])

    encoder_support.weights["gain"] = 2.0
    with pytest.raises(ValueError, match=r"other code for encoder\.name"):
        pacbayes_jax.fit("mlp", TEXTS, LABELS, encoder=word_counts, workdir=tmp_path / "run", **QUICKLY)
    with pytest.raises(ValueError, match="is not the one that was certified"):
        fitted.predict(new)


def test_fit_takes_paths_or_pictures(tmp_path):
    paths = sorted(write_pictures(tmp_path / "pictures").glob("*/*"))
    labels, options = [path.parent.name for path in paths], QUICKLY | {"encoder": colours}
    fitted = pacbayes_jax.fit("mlp", paths, labels, workdir=tmp_path / "run", **options)
    opened = pacbayes_jax.fit("mlp", list(map(Image.open, paths)), labels, **options)
    assert opened.network.bound == fitted.network.bound
    new = [picture(np.random.default_rng(0), label) for label in range(3)]
    assert (
        fitted.network.predict(new).tolist() == fitted.network.predict(np.stack(new)).tolist() == [*CLASSES]
    )
    assert (
        pacbayes("verify", f"--workdir={tmp_path}/run", COLOURS, f"--config.data.path={tmp_path}/pictures")
        == 0
    )
    assert read_json(tmp_path / "run" / "result.json")["inputs"]["encoder"]["features"] == 3
    with pytest.raises(ValueError, match="Pictures need an encoder"):
        pacbayes_jax.fit("mlp", paths, labels)
