"""Folders of pictures, tables of text, and encoders that are plain functions and say what they were given."""

import csv
import zlib

import numpy as np
from PIL import Image
from support import pacbayes, read_json

CLASSES = ("bleu", "rouge é", "vert")
WORDS = {"bad": ("awful", "poor", "dull", "broken"), "good": ("great", "fine", "lovely", "sound")}
BRIEF = {
    "model.hidden": (8,),
    "prior.steps": 100,
    "prior.learning_rate": 0.03,
    "train.steps": 25,
    "certificate.mc_terms": 500,
    "runtime.progress": False,
}

seen = []  # Every example that an encoder below was given.
weights = {"gain": 1.0}  # It stands for a file of weights, which no hash of the code covers.


def colours(pictures):
    seen.extend(pictures)
    return weights["gain"] * np.array([np.asarray(each).mean(axis=(0, 1)) / 255 for each in pictures])


def word_counts(texts):
    seen.extend(texts)
    counts = np.zeros((len(texts), 32))
    for row, text in enumerate(texts):
        for word in text.split():
            counts[row, zlib.crc32(word.encode()) % 32] += weights["gain"]
    return counts


def pooled(images):
    seen.extend(images)
    return images.reshape(len(images), 16, -1).mean(axis=2)


def picture(rng, label):
    colour = np.eye(3)[(2, 0, 1)[label]] * 150
    return Image.fromarray(np.uint8(colour + rng.integers(0, 100, (*rng.integers(8, 20, 2), 3))))


def write_pictures(folder, count=90, seed=0):
    rng = np.random.default_rng(seed)
    for index in range(count):
        path = folder / CLASSES[index % 3] / f"{index:04}.{('png', 'JPG', 'webp', 'bmp')[index % 4]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(rng, index % 3).save(path)
    return folder


def sentences(count=200, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(WORDS), count).tolist()
    texts = [f"it was {' and '.join(rng.choice(WORDS[y], 3))} on day {row}" for row, y in enumerate(labels)]
    return texts, labels


def write_table(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def flags(settings):
    return [f"--config.{path}={value}" for path, value in settings.items()]


def arguments(config, workdir, source, settings=None, command="train"):
    usual = {"encoder.name": f"encoder_support:{'colours' if config == 'images' else 'word_counts'}"}
    usual |= {"data.path": source} | ({} if config == "images" else {"data.label": "label"})
    brief = BRIEF if command != "gp" else {"runtime.progress": False}
    return [command, f"--config={config}", f"--workdir={workdir}", *flags(brief | usual | (settings or {}))]


def trained(config, workdir, source, settings=None, command="train"):
    assert pacbayes(*arguments(config, workdir, source, settings, command)) == 0
    return read_json(workdir / "result.json")


def predicted(capsys, workdir, source, *more):
    capsys.readouterr()
    assert pacbayes("predict", f"--workdir={workdir}", f"--input={source}", "--predictor=network", *more) == 0
    return dict(list(csv.reader(capsys.readouterr().out.splitlines()))[1:])
