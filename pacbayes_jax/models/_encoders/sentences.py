"""How a text model's tokens become one vector: as its sentence-transformers files say, or by their mean."""

import math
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


class Reader(NamedTuple):
    pooling: str
    has_unit_length: bool
    most_tokens: int | None
    is_lower_case: bool

    def tokenised(
        self, tokenizer: Any, config: Any, texts: list[str]
    ) -> tuple[list[dict[str, np.ndarray]], np.ndarray]:
        """Returns the model's arguments for each text, and whether the text was cut short."""
        positions = getattr(config.get_text_config(), "max_position_embeddings", math.inf)
        stated = min(tokenizer.model_max_length, positions)
        most = self.most_tokens or (stated if 0 < stated < 10**6 else _USUAL_LENGTH)
        texts = [text.lower() for text in texts] if self.is_lower_case else texts
        inputs, is_cut = [], np.zeros(len(texts), bool)
        for row, text in enumerate(texts):
            # One token more shows whether the text goes on. GPT-2 has no token at all for an empty text.
            found = tokenizer(text, truncation=True, max_length=most + 1)
            is_cut[row] = len(found["input_ids"]) > most
            if is_cut[row] or not found["input_ids"]:
                found = tokenizer(text or tokenizer.eos_token, truncation=True, max_length=most)
            inputs.append({name: np.array(values) for name, values in found.items()})
        return inputs, is_cut

    def pooled(self, tokens: Any) -> Any:
        vectors = _POOLINGS[self.pooling](tokens)
        return vectors / vectors.norm(dim=1, keepdim=True).clamp(1e-12) if self.has_unit_length else vectors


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
