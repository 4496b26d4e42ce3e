"""Times the default encoders against their own libraries. Run it on a quiet machine.

python scripts/benchmark_encoders.py [--pictures=128] [--texts=2000]

Ours includes hashing each example and writing an empty cache. The library gets its best batch size. It
needs sentence-transformers, and banking77/train.csv in the data folder.
"""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import sentence_transformers
import torch
import transformers
from absl import app, flags
from PIL import Image
from sklearn.datasets import load_sample_image

from pacbayes_jax.configs._heads import TEXT, VISION
from pacbayes_jax.data._files import data_root
from pacbayes_jax.data._pictures.decoding import pictures_of, raw_pictures
from pacbayes_jax.models._encoders.features import features_of
from pacbayes_jax.models._encoders.files import located
from pacbayes_jax.models._encoders.interface import Raw, raw_texts
from pacbayes_jax.models._encoders.pretrained import pretrained

PICTURES = flags.DEFINE_integer("pictures", 128, "How many JPEG files to encode.")
TEXTS = flags.DEFINE_integer("texts", 2000, "How many texts to encode.")


def compare(
    name: str,
    raw: Callable[[int], Raw],
    theirs: Callable[..., np.ndarray],
    count: int,
    sizes: tuple[int, ...],
) -> None:
    def ours(count: int) -> np.ndarray:
        with tempfile.TemporaryDirectory() as cache:
            return features_of(pretrained(located(name), 0), raw(count), Path(cache), False).values

    contestants = {"ours": ours} | {
        f"batches of {size}": functools.partial(theirs, size=size) for size in sizes
    }
    seconds, found = {}, {}
    for label, encode in contestants.items():
        encode(4)  # It loads the model.
        started = time.perf_counter()
        found[label] = encode(count)
        seconds[label] = time.perf_counter() - started
    own, features = seconds.pop("ours"), found.pop("ours")
    best = min(seconds, key=seconds.__getitem__)
    print(
        f"{name}: {1e3 * own / count:.2f} ms an example, which is {own / seconds[best]:.2f} x the library's "
        f"with {best}. The features differ by at most {np.abs(features - found[best]).max():.1e}."
    )


def compare_pictures(folder: Path) -> None:
    photo, paths = load_sample_image("china.jpg"), [folder / f"{row}.jpg" for row in range(PICTURES.value)]
    for row, path in enumerate(paths):
        Image.fromarray(np.roll(photo, row, axis=1)).save(path)
    model = transformers.AutoModel.from_pretrained(VISION)
    processor = transformers.AutoImageProcessor.from_pretrained(VISION, backend="pil")

    def theirs(count: int, size: int) -> np.ndarray:
        batches = (
            list(map(Image.open, paths[:count][start : start + size])) for start in range(0, count, size)
        )
        with torch.inference_mode():
            return np.concatenate(
                [model(**processor(each, return_tensors="pt")).pooler_output.clone() for each in batches]
            )

    compare(VISION, lambda count: raw_pictures(pictures_of(paths[:count])), theirs, len(paths), (4, 32))


def compare_texts() -> None:
    table = pd.read_csv(data_root("") / "banking77" / "train.csv").drop_duplicates("text")
    texts, model = (
        table.text.sample(TEXTS.value, random_state=0).tolist(),
        sentence_transformers.SentenceTransformer(TEXT),
    )

    def theirs(count: int, size: int) -> np.ndarray:
        return np.asarray(model.encode(texts[:count], batch_size=size, show_progress_bar=False))

    compare(TEXT, lambda count: raw_texts(texts[:count]), theirs, len(texts), (32, 128))


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        compare_pictures(Path(folder))
    compare_texts()


if __name__ == "__main__":
    app.run(main)
