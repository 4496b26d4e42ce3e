"""Hugging Face models: tiny ones that are made here, and the two real defaults."""

import functools
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from encoder_support import (
    WORDS,
    arguments,
    picture,
    predicted,
    sentences,
    trained,
    write_pictures,
    write_table,
)
from PIL import Image
from support import pacbayes, read_json, running

import pacbayes_jax
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods import encoding
from pacbayes_jax.configs._heads import TEXT, VISION
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data._pictures.decoding import pictures_of, raw_pictures
from pacbayes_jax.models._encoders import cache
from pacbayes_jax.models._encoders.features import features_of
from pacbayes_jax.models._encoders.files import located
from pacbayes_jax.models._encoders.interface import Encoded, probes_like, raw_arrays, raw_texts
from pacbayes_jax.models._encoders.pretrained import Pretrained

pytestmark = pytest.mark.slow

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TEXTS = ["", "fine", "it was great", "it was dull", "Poor and AWFUL, déjà vu 好", "it was fine " * 200]
SIZES = [(1, 1), (3, 40), (40, 3), (33, 33), (90, 50), (33, 33)]
PICTURES = [
    Image.fromarray(np.random.RandomState(i).randint(0, 256, (*s, 3), np.uint8)) for i, s in enumerate(SIZES)
]


@pytest.fixture
def library():
    """It is imported late, so that the fast tests are collected quickly."""
    pytest.importorskip("torch").manual_seed(0)
    return pytest.importorskip("transformers")


def encoded(name, raw, size=0, folder=None):
    return features_of(Pretrained(located(str(name)), size), raw, folder, False)


def saved_to(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def vision_model(library, kind):
    square = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    patches = TINY | {"image_size": 32, "patch_size": 8}
    if kind == "vit":  # A classifier's weights lack the pooler, which the library would fill at random.
        model = library.ViTForImageClassification(library.ViTConfig(**patches)).eval()
        processor = library.ViTImageProcessorPil(size={"height": 32, "width": 32})
        return model, processor, lambda x: model.vit(**x).last_hidden_state[:, 0]
    if kind == "resnet":  # It has BatchNorm, and here each picture keeps its own shape.
        model = library.ResNetModel(
            library.ResNetConfig(hidden_sizes=[8], depths=[1], embedding_size=8)
        ).eval()
        return (
            model,
            library.BitImageProcessorPil(do_center_crop=False, **square),
            lambda x: model(**x).pooler_output,
        )
    model = library.CLIPModel(
        library.CLIPConfig(text_config=TINY, vision_config=patches, projection_dim=4)
    ).eval()
    return (
        model,
        library.CLIPImageProcessorPil(**square),
        lambda x: model.get_image_features(**x).pooler_output,
    )


def text_model(library, folder, is_t5=False):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "it", "was", "and", *WORDS["bad"], *WORDS["good"]]
    tokenizer = library.BertTokenizer(
        vocab={word: index for index, word in enumerate(words)}, model_max_length=24
    )
    if is_t5:
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
        tokenizer.init_kwargs["model_input_names"] = tokenizer.model_input_names
        model = library.T5Model(
            library.T5Config(vocab_size=20, d_model=16, d_ff=16, num_layers=1, num_heads=2)
        )
    else:
        model = library.BertForMaskedLM(library.BertConfig(vocab_size=20, max_position_embeddings=24, **TINY))
    return saved_to(folder, model, tokenizer)


@pytest.mark.parametrize("kind", ["vit", "resnet", "clip"])
def test_a_picture_s_features_are_the_library_s_whatever_the_batch_holds(library, tmp_path, kind):
    model, processor, reference = vision_model(library, kind)
    alone = [reference(processor([each], return_tensors="pt")).detach().numpy().ravel() for each in PICTURES]
    found = encoded(saved_to(tmp_path, model, processor), raw_pictures(pictures_of(PICTURES)))
    np.testing.assert_allclose(found.values, alone, atol=1e-5)
    pooling = {"vit": "cls", "resnet": "pooler_output", "clip": "get_image_features"}[kind]
    assert Pretrained(located(str(tmp_path)), 0).recipe("pictures") == {"pooling": pooling}


@pytest.mark.parametrize("pooling", ["plain", "t5", "cls", "max", "lasttoken"])
def test_a_text_s_features_are_those_of_sentence_transformers(library, tmp_path, pooling):
    sentence = pytest.importorskip("sentence_transformers")
    folder = text_model(library, tmp_path / "model", is_t5=pooling == "t5")
    reference = sentence.SentenceTransformer(str(folder), device="cpu")
    if pooling not in ("plain", "t5"):
        reference[1], reference.max_seq_length = type(reference[1])(16, pooling_mode=pooling), 12
        reference.save(str(folder := tmp_path / "saved"), create_model_card=False)
    found = encoded(folder, raw_texts(TEXTS))
    np.testing.assert_allclose(found.values, reference.encode(TEXTS), atol=1e-5)
    assert found.is_cut.tolist() == [False] * 5 + [True]
    recipe = Pretrained(located(str(folder)), 0).recipe("texts")
    assert recipe["pooling"] == ("mean" if pooling in ("plain", "t5") else pooling)
    assert pooling == "t5" or recipe["max_tokens"] == reference.max_seq_length


def test_a_users_lower_precision_changes_no_feature_and_is_kept(library, tmp_path, request):
    backends, folder = pytest.importorskip("torch").backends, text_model(library, tmp_path)
    exact = encoded(folder, raw_texts(TEXTS)).values
    # With the first, PyTorch's older flag cannot be read.
    for part, precision in ((backends.cudnn.conv, "ieee"), (backends.mkldnn.matmul, "bf16")):
        request.addfinalizer(functools.partial(setattr, part, "fp32_precision", part.fp32_precision))
        part.fp32_precision = precision
    assert np.array_equal(encoded(folder, raw_texts(TEXTS)).values, exact)
    assert backends.mkldnn.matmul.fp32_precision == "bf16"


def test_a_text_that_just_fits_is_not_cut_short(library, tmp_path):
    assert encoded(text_model(library, tmp_path), raw_texts(["it " * 22, "it " * 23])).is_cut.tolist() == [
        0,
        1,
    ]


def test_the_real_models_give_their_libraries_features(library, real_model):
    reference = pytest.importorskip("sentence_transformers").SentenceTransformer(
        str(located(real_model(TEXT)).folder)
    )
    np.testing.assert_allclose(encoded(TEXT, raw_texts(TEXTS)).values, reference.encode(TEXTS), atol=1e-5)

    model = library.AutoModel.from_pretrained(real_model(VISION))
    processor = library.AutoImageProcessor.from_pretrained(VISION, backend="pil")
    own = model(**processor(PICTURES[3:], return_tensors="pt")).pooler_output.detach()
    np.testing.assert_allclose(
        encoded(VISION, raw_pictures(pictures_of(PICTURES[3:]))).values, own, atol=1e-4
    )
    whole = processor(
        PICTURES[3], size={"height": 56, "width": 56}, do_center_crop=False, return_tensors="pt"
    )
    found = encoded(VISION, raw_arrays(np.asarray(PICTURES[3])[None]), size=56)
    np.testing.assert_allclose(found.values, model(**whole).pooler_output.detach(), atol=1e-4)


def test_text_from_end_to_end_on_the_real_model(library, real_model, tmp_path, capsys, monkeypatch):
    texts, labels = sentences()
    table = write_table(tmp_path / "a.csv", body=[texts[0] * 50, *texts[1:]], label=labels)
    result = trained("text", tmp_path / "run", table, {"encoder.name": real_model(TEXT)})
    assert "1 of the 200 texts were cut short" in capsys.readouterr().out
    assert result["network"]["bound"] < 0.15
    assert result["inputs"]["encoder"]["revision"] == located(TEXT).folder.name
    assert pacbayes("verify", f"--workdir={tmp_path}/run") == 0
    new = write_table(tmp_path / "new.csv", body=["it was terrible and useless", "it was wonderful"])
    assert list(predicted(capsys, tmp_path / "run", new).values()) == ["bad", "good"]

    assert pacbayes("export", f"--workdir={tmp_path}/run", f"--output={tmp_path}/head.onnx") == 0
    assert "pooling: mean, max_tokens: 256" in " ".join(capsys.readouterr().out.split())

    copy = shutil.copytree(located(TEXT).folder, tmp_path / "copy")  # As on a machine that is offline.
    assert len(predicted(capsys, tmp_path / "run", new, f"--config.encoder.name={copy}")) == 2
    monkeypatch.setattr(Pretrained, "encode", lambda *_: pytest.fail("a second run computed features"))
    assert trained("text", tmp_path / "again", table, {"encoder.name": copy})["network"] == result["network"]


def test_pictures_from_end_to_end_on_the_real_model(library, real_model, tmp_path, capsys):
    settings = {"encoder.name": real_model(VISION), "encoder.size": 28}
    result = trained("images", tmp_path / "run", write_pictures(tmp_path / "pictures"), settings)
    assert result["network"]["bound"] < 0.3
    assert pacbayes("verify", f"--workdir={tmp_path}/run") == 0
    new = [picture(np.random.default_rng(5), label) for label in range(3)]
    assert pacbayes_jax.load(tmp_path / "run").network.predict(new).tolist() == ["bleu", "rouge é", "vert"]


def test_other_weights_or_preprocessing_are_another_encoder(library, tmp_path, capsys):
    model, processor, _ = vision_model(library, "vit")
    folder, pictures = saved_to(tmp_path / "model", model, processor), write_pictures(tmp_path / "pictures")
    settings = {"encoder.name": folder}
    first = trained("images", tmp_path / "run", pictures, settings)["inputs"]
    for index, part in enumerate(
        [vision_model(library, "vit")[0], library.ViTImageProcessorPil(size=32, resample=0)]
    ):
        saved_to(folder, model, processor, part)
        for command in (["verify"], ["predict", f"--input={pictures}"]):
            assert pacbayes(*command, f"--workdir={tmp_path}/run") == 2
            assert "have another hash" in capsys.readouterr().err
        assert pacbayes(*arguments("images", tmp_path / "run", pictures, settings)) == 2
        assert "or the encoder has been edited" in capsys.readouterr().err
        assert (
            trained("images", tmp_path / str(index), pictures, settings)["inputs"]["largest"]
            != first["largest"]
        )


def test_a_sweep_over_models_counts_each_and_so_does_a_model_that_changed(library, tmp_path):
    texts, labels = sentences()
    names = [text_model(library, tmp_path / name) for name in "ab"]
    table = write_table(tmp_path / "a.csv", body=texts, label=labels)
    sweep = [
        each
        for each in arguments("text", tmp_path / "sweep", table, command="sweep")
        if "encoder." not in each
    ]
    assert pacbayes(*sweep, f"--sweep=encoder.name={names[0]},{names[1]}") == 0
    assert pacbayes_jax.load(tmp_path / "sweep").certificate.num_priors == 2
    assert pacbayes("verify", f"--workdir={tmp_path}/sweep") == 0
    text_model(library, names[0])
    assert pacbayes(*sweep, f"--sweep=encoder.name={names[0]},{names[1]}") == 0
    assert pacbayes_jax.load(tmp_path / "sweep").certificate.num_priors == 3


def test_a_model_that_is_replaced_after_the_command_started_is_refused(
    library, tmp_path, monkeypatch, capsys
):
    texts, labels = sentences()
    name, table = (
        text_model(library, tmp_path / "a"),
        write_table(tmp_path / "a.csv", body=texts, label=labels),
    )
    load_file = catalogue.load_file

    def replacing_the_model(*arguments):
        text_model(library, name)
        return load_file(*arguments)

    monkeypatch.setattr(catalogue, "load_file", replacing_the_model)
    assert pacbayes(*arguments("text", tmp_path / "run", table, {"encoder.name": name})) == 2
    assert "changed after the command had started" in capsys.readouterr().err
    assert not (tmp_path / "run" / "result.json").exists()


def test_a_cache_that_other_libraries_wrote_is_not_mixed_with_today_s(library, tmp_path, feature_cache):
    folder, raw = text_model(library, tmp_path / "model"), raw_texts(TEXTS)
    today = encoded(folder, raw).values
    digests = [*probes_like(raw).digests, *raw.digests[:3]]
    with cache.opened(cache.cache_path(feature_cache, Pretrained(located(str(folder)), 0).key)) as stored:
        stored.write(digests, Encoded(np.ones((5, 16)), np.zeros(5, bool)))
    np.testing.assert_allclose(encoded(folder, raw, folder=feature_cache).values, today, atol=1e-6)


def test_a_killed_command_resumes_its_features(library, tmp_path, feature_cache, monkeypatch):
    folder = saved_to(tmp_path / "model", *vision_model(library, "vit")[:2])
    command = arguments(
        "images", tmp_path / "run", write_pictures(tmp_path / "p", 3000), {"encoder.name": folder}
    )

    def has_some():
        return any(path.stat().st_size > 40_000 for path in feature_cache.glob("*.sqlite"))

    with running([sys.executable, "-m", "pacbayes_jax", *command], until=has_some):
        pass
    counts, encode = [], Pretrained.encode
    monkeypatch.setattr(
        Pretrained, "encode", lambda self, kind, x: counts.append(len(x := list(x))) or encode(self, kind, x)
    )
    assert pacbayes(*command) == 0
    assert sum(counts) < 2900
    assert pacbayes("verify", f"--workdir={tmp_path}/run") == 0


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(read_json(folder / "config.json") | changes))


def test_no_code_and_no_pickle_of_a_model_is_run(library, tmp_path):
    folder, raw = text_model(library, tmp_path / "model"), raw_texts(TEXTS)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    with pytest.raises(InputError, match="custom code"):
        encoded(folder, raw)
    edit_config(folder, model_type="bert", attn_implementation="someone/kernel")
    with pytest.raises(InputError, match="may load code"):
        encoded(folder, raw)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="never loaded"):
        encoded(folder, raw)
    assert not (tmp_path / "ran").exists()


def test_a_model_that_does_not_fit_is_explained(library, tmp_path):
    texts, vision = (
        text_model(library, tmp_path / "a"),
        saved_to(tmp_path / "b", *vision_model(library, "vit")[:2]),
    )
    for name, raw, message in (
        (texts, raw_pictures(pictures_of(PICTURES)), "Name a vision model"),
        (vision, raw_texts(TEXTS), "Name a text model"),
        (vision, raw_arrays(np.zeros((2, 3, 8, 8), np.uint8)), "channels last"),
        (tmp_path / "nowhere", raw_texts(TEXTS), "is no folder"),
    ):
        with pytest.raises(InputError, match=message):
            encoded(name, raw)
    edit_config(texts, num_hidden_layers=2)
    with pytest.raises(InputError, match=r"lacks the weights encoder\.layer\.1"):
        encoded(texts, raw_texts(TEXTS))


def test_offline_the_message_says_what_to_fetch_and_where_to_put_it(library, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    command = arguments("images", tmp_path / "run", write_pictures(tmp_path / "p"), {"encoder.name": VISION})
    done = subprocess.run([sys.executable, "-m", "pacbayes_jax", *command], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"hf download {VISION} --local-dir FOLDER" in done.stderr
    assert "--config.encoder.name=FOLDER" in done.stderr


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert pacbayes(*arguments("images", tmp_path / "run", tmp_path, {"encoder.name": "some/model"})) == 2
    assert "pip install '.[encoders]'" in capsys.readouterr().err


def test_a_model_that_is_random_in_evaluation_mode_is_refused(library, tmp_path, feature_cache):
    model = library.ViTMAEModel(
        library.ViTMAEConfig(image_size=32, patch_size=8, initializer_range=0.5, **TINY)
    )
    folder = saved_to(tmp_path / "model", model, library.ViTImageProcessorPil(size=32))
    x, y = np.random.default_rng(0).integers(256, size=(60, 8, 8, 3), dtype=np.uint8), np.arange(60) % 2
    encoder, raw = Pretrained(located(str(folder)), 0), raw_arrays(x)
    for _ in ("with an empty cache", "with every feature cached, as an earlier version left them"):
        with pytest.raises(ValueError, match="is random"):
            pacbayes_jax.fit("mlp", x, y, encoder=folder)
        with cache.opened(cache.cache_path(feature_cache, encoder.key)) as stored:
            stored.write(raw.digests, encoder.encode(raw.kind, x))


def test_a_timm_model_is_refused_for_its_format(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ValueError, match="format of the timm library"):
        pacbayes_jax.fit("mlp", PICTURES * 10, [0, 1] * 30, encoder=tmp_path, independent=True)


def test_siglip_s_texts_are_padded_unless_a_stored_run_s_were_not(library, tmp_path, monkeypatch):
    tokenizer = library.AutoTokenizer.from_pretrained(
        text_model(library, tmp_path / "bert"), model_input_names=["input_ids"]
    )
    text = TINY | {"vocab_size": 20, "max_position_embeddings": 24}
    config = library.SiglipConfig(text_config=text, vision_config=TINY | {"image_size": 16, "patch_size": 8})
    folder = saved_to(tmp_path / "model", model := library.SiglipModel(config).eval(), tokenizer)
    padded = tokenizer(TEXTS, padding="max_length", truncation=True, return_tensors="pt")
    found = encoded(folder, raw_texts(TEXTS))
    np.testing.assert_allclose(
        found.values, model.get_text_features(**padded).pooler_output.detach(), atol=1e-5
    )
    assert found.is_cut.tolist() == [False] * 5 + [True]

    texts, labels = sentences()
    table = write_table(tmp_path / "a.csv", body=texts, label=labels)
    trained("text", tmp_path / "padded", table, {"encoder.name": folder})
    with monkeypatch.context() as earlier:
        earlier.setattr(encoding, "pretrained", lambda files, size, _: Pretrained(files, size, False))
        trained("text", tmp_path / "unpadded", table, {"encoder.name": folder})
    for run in ("padded", "unpadded"):
        assert pacbayes("verify", f"--workdir={tmp_path / run}") == 0


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_long_text_is_cut_before_tokenising_and_keeps_its_features(library, tmp_path, monkeypatch, side):
    tokenizer = library.AutoTokenizer.from_pretrained(text_model(library, tmp_path), truncation_side=side)
    model = library.AutoModel.from_pretrained(saved_to(tmp_path, tokenizer))
    monkeypatch.setattr("pacbayes_jax.models._encoders.sentences._MOST_CHARACTERS", 2**15, raising=False)
    texts = [
        "great " + "it was fine " * 20_000 + "dull",
        "great" + " " * 200_000 + "dull",
        "poor " + "a" * 200_000 + ",fine",
        ("lovely" + " " * 300) * 700 + "dull",
    ]
    alone = [
        model(**tokenizer(each, truncation=True, return_tensors="pt"))[0].mean(1)[0].detach()
        for each in texts
    ]
    lengths, call = [], type(tokenizer).__call__
    monkeypatch.setattr(
        type(tokenizer),
        "__call__",
        lambda self, text, **more: lengths.append(len(text)) or call(self, text, **more),
    )
    found = encoded(tmp_path, raw_texts(texts))
    np.testing.assert_allclose(found.values, alone, atol=1e-5)
    assert found.is_cut.tolist() == [True, False, False, True]
    assert max(lengths) <= 2**15


def test_texts_in_an_unknown_script_stop_a_new_run_whatever_is_cached(
    library, tmp_path, capsys, feature_cache
):
    folder, (texts, labels) = text_model(library, tmp_path / "model"), sentences()
    thai = [f"ฉันชอบ{'สนามบิน' * (1 + row % 9)}{'ผลไม้' * (row // 9)} and" for row in range(200)]
    table, settings = write_table(tmp_path / "a.csv", body=thai, label=labels), {"encoder.name": folder}
    encoded(folder, raw_texts(thai), folder=feature_cache)
    for command, *more in (["train", "--dry_run"], ["train"], ["gp"], ["sweep", "--sweep=seed=0,1"]):
        assert pacbayes(*arguments("text", tmp_path / "run", table, settings, command), *more) == 2
        assert "paraphrase-multilingual-MiniLM" in capsys.readouterr().err
    with pytest.raises(ValueError, match="has tokens for only"):
        pacbayes_jax.fit("mlp", thai, labels, encoder=folder)

    half = write_table(tmp_path / "half.csv", body=texts[:100] + thai[100:], label=labels)
    trained("text", tmp_path / "half", half, settings)
    assert "has tokens for only 41% of the texts' characters" in " ".join(capsys.readouterr().out.split())
    with pytest.warns(UserWarning, match="their labels are guesses"):
        pacbayes_jax.load(tmp_path / "half").network.predict(thai)
