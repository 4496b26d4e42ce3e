"""Certifies a byte-level language model, as a `Task`: a limit on its bits per byte for a new text.

An example is a whole text, so its bytes may depend on each other in any way. The texts are the queries of
Banking77 ("Efficient Intent Detection with Dual Sentence Encoders", CC BY 4.0), or any CSV file's `text`.
"""

import argparse
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from flax import linen as nn

import pacbayes_jax

LENGTH = 96  # A longer text counts by its first bytes.
RAW_BITS = 8  # A text that costs more than this for each byte would be stored raw.


class ByteModel(nn.Module):
    """Predicts each byte from the few before it. It must never see the byte itself."""

    context: int = 8
    width: int = 128

    @nn.compact
    def __call__(self, text: dict[str, jax.Array]) -> jax.Array:
        embedded = nn.Embed(256, 16)(text["ids"]) * text["mask"][..., None]
        padded = jnp.pad(embedded, ((0, 0), (self.context, 0), (0, 0)))
        earlier = jnp.concatenate([padded[:, start : start + LENGTH] for start in range(self.context)], -1)
        return nn.Dense(256)(nn.gelu(nn.Dense(self.width)(earlier)))


def bits_per_byte(logits: jax.Array, text: dict[str, jax.Array]) -> jax.Array:
    nats = optax.softmax_cross_entropy_with_integer_labels(logits, text["ids"])
    return jnp.mean(nats, axis=1, where=text["mask"]) / jnp.log(2)


TASK = pacbayes_jax.Task(
    loss=lambda logits, text: jnp.minimum(bits_per_byte(logits, text) / RAW_BITS, 1),
    surrogate=lambda logits, text: bits_per_byte(logits, text) / RAW_BITS,
    name=f"bits per byte, up to {RAW_BITS}",
    scale=RAW_BITS,
)


def as_bytes(texts: Sequence[str]) -> dict[str, np.ndarray]:
    encoded = np.array([text.encode() for text in texts], f"S{LENGTH}")
    ids = encoded.view(np.uint8).reshape(len(texts), LENGTH).astype(np.int32)
    return {"ids": ids, "mask": np.arange(LENGTH) < np.char.str_len(encoded)[:, None]}


def frequency_models_bits(texts: dict[str, np.ndarray]) -> float:
    """Measures a model of byte frequencies on the very texts that it was fitted to, which favours it."""
    ids, mask = texts["ids"], texts["mask"]
    frequencies = np.bincount(ids[mask], minlength=256) / mask.sum()
    bits = -np.log2(np.where(mask, frequencies[ids], 1))
    return float(np.minimum(bits.mean(axis=1, where=mask), RAW_BITS).mean())


def main(file: str, steps: int, terms: int) -> pacbayes_jax.Fitted:
    texts = as_bytes(pd.read_csv(file)["text"].dropna().tolist())
    fitted = pacbayes_jax.fit(
        ByteModel(),
        texts,
        texts,
        task=TASK,
        prior_optimizer="adam",
        prior_learning_rate=0.01,
        prior_steps=steps,
        prior_scale=0.003,
        steps=steps // 10,
        batch_size=32,
        test_fraction=0.1,
        mc_terms=terms,
    )
    print(fitted)
    print(f"\nA model of byte frequencies needs {frequency_models_bits(texts):.3f} bits per byte.")
    return fitted


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="such as Banking77's train.csv")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--terms", type=int, default=1000, help="weight draws for the Monte Carlo limit")
    main(**vars(parser.parse_args()))
