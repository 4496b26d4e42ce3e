"""How a text model's tokens become one vector: as its sentence-transformers files say, or by their mean."""

import math
import re
import string
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.models._encoders.files import ModelFiles

_POOLINGS = {
    "mean": lambda tokens: tokens.mean(1),
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.amax(1),
    "lasttoken": lambda tokens: tokens[:, -1],
}
_USUAL_LENGTH = 512  # Tokens, for a model that states no limit.
_CHARACTERS_PER_TOKEN = 32  # Far more than any language needs, so that most texts are tokenised whole.
_MOST_CHARACTERS = 2**20  # A tokenizer takes some 200 bytes for each character that it is given.
_MEASURED_CHARACTERS = 500
_LONGEST_RUN = 4096
_MARKS = re.escape(string.punctuation)
_RUN = re.compile(rf"\s+|[^\s{_MARKS}]+|[{_MARKS}]")


class Reader(NamedTuple):
    pooling: str
    has_unit_length: bool
    most_tokens: int | None
    is_lower_case: bool

    def token_limit(self, tokenizer: Any, config: Any) -> int:
        positions = getattr(config.get_text_config(), "max_position_embeddings", math.inf)
        stated = min(tokenizer.model_max_length, positions)
        return self.most_tokens or int(stated if 0 < stated < 10**6 else _USUAL_LENGTH)

    def tokenised(
        self, tokenizer: Any, config: Any, texts: list[str], pads: bool
    ) -> tuple[list[dict[str, np.ndarray]], np.ndarray]:
        """Returns the model's arguments for each text, and whether the text was cut short."""
        most = self.token_limit(tokenizer, config)
        inputs, is_cut = [], np.zeros(len(texts), bool)
        for row, whole in enumerate(texts):
            # One token more shows whether the text goes on. GPT-2 has no token at all for an empty text.
            text = _shortened(tokenizer, whole.lower() if self.is_lower_case else whole, most + 1)
            found = tokenizer(text, truncation=True, max_length=most + 1)
            is_cut[row] = len(found["input_ids"]) > most
            if pads:
                found = tokenizer(text, truncation=True, max_length=most, padding="max_length")
            elif is_cut[row] or not found["input_ids"]:
                found = tokenizer(text or tokenizer.eos_token, truncation=True, max_length=most)
            inputs.append({name: np.array(values) for name, values in found.items()})
        return inputs, is_cut

    def pooled(self, tokens: Any) -> Any:
        vectors = _POOLINGS[self.pooling](tokens)
        return vectors / vectors.norm(dim=1, keepdim=True).clamp(1e-12) if self.has_unit_length else vectors


def known_share(tokenizer: Any, texts: Iterable[str]) -> float:
    """It counts characters, since a whole sentence in an unknown script can be a single token."""
    shares = []
    for text in texts:
        if length := len("".join((start := text[:_MEASURED_CHARACTERS]).split())):
            tokens = tokenizer(start, add_special_tokens=False, verbose=False)["input_ids"]
            known = tokenizer.decode([each for each in tokens if each != tokenizer.unk_token_id])
            shares.append(min(1, len("".join(known.split())) / length))
    return float(np.mean(shares)) if shares else 1.0


def _shortened(tokenizer: Any, text: str, count: int) -> str:
    """Returns a part of a long text of which the tokenizer keeps the same `count` tokens."""
    length, step = _CHARACTERS_PER_TOKEN * count, -1 if tokenizer.truncation_side == "left" else 1
    if len(text) <= 2 * length:
        return text

    def tokens(part: str) -> list[int]:
        return list(tokenizer(part[::step], truncation=True, max_length=count)["input_ids"])

    text = text[::step]
    while length < min(len(text), _MOST_CHARACTERS // 2):
        # A cut can change the tokens near it, so those that are kept must be the same with a later cut.
        if len(found := tokens(text[:length])) == count and found == tokens(text[: 2 * length]):
            return text[: 2 * length][::step]
        length *= 2
    return (text if len(text) <= _MOST_CHARACTERS else _without_long_runs(text))[::step]


def _without_long_runs(text: str) -> str:
    """So few tokens mean that the tokenizer drops a run of spaces, or has one token for an endless word."""
    pieces, length = [], 0
    for run in _RUN.finditer(text):
        pieces.append(text[run.start() : min(run.end(), run.start() + _LONGEST_RUN)])
        if (length := length + len(pieces[-1])) >= _MOST_CHARACTERS:
            break
    return "".join(pieces)


def reader_of(files: ModelFiles) -> Reader:
    modules = [each["type"].rpartition(".")[2] for each in files.read("modules.json")]
    pooling, settings = files.read("1_Pooling/config.json"), files.read("sentence_bert_config.json")
    switches = [name for name, is_on in pooling.items() if name.startswith("pooling_mode_") and is_on]
    modes = [
        name.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token") for name in switches
    ]
    mode = pooling.get("pooling_mode") or "+".join(modes) or "mean"
    unknown = [each for each in modules if each not in ("Transformer", "Pooling", "Normalize")]
    unknown += [f"the pooling {mode}"] * (str(mode) not in _POOLINGS)
    unknown += ["a prompt"] * bool(files.read("config_sentence_transformers.json").get("default_prompt_name"))
    unknown += ["a missing 1_Pooling/config.json"] * ("Pooling" in modules and not pooling)
    if unknown:
        raise InputError(
            f"The encoder {files.name} relies on {unknown[0]}, which is not supported. Run it in a function "
            "of your own, and give that as encoder.name=MODULE:FUNCTION."
        )
    return Reader(
        mode, "Normalize" in modules, settings.get("max_seq_length"), bool(settings.get("do_lower_case"))
    )
