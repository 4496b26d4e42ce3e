"""A Hugging Face vision or text model, run by transformers and PyTorch with its own preprocessing."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax.models._encoders import sentences
from pacbayes_jax.models._encoders.files import ModelFiles
from pacbayes_jax.models._encoders.hub import required
from pacbayes_jax.models._encoders.interface import ARRAYS, TEXTS, Encoded, Encoder, in_parts, resized

_RECIPE = 1  # Raise it when a change here alters any model's features.
_TEXTS_IN_A_WINDOW = 2048
# A larger batch's activations fall out of a CPU's cache.
_PICTURES_AT_ONCE = {"cpu": 4, "accelerator": 64}
_TOKENS_AT_ONCE = {"cpu": 1024, "accelerator": 32_768}

Inputs = dict[str, np.ndarray]  # The model's arguments for one example, without a batch axis.


class Pretrained(Encoder):
    """Nothing is imported or loaded until an example is encoded.

    `may_pad` is false for a stored run that was certified on texts without the padding that its model needs.
    """

    is_opaque = False

    def __init__(self, files: ModelFiles, size: int, may_pad: bool = True) -> None:
        self._files, self._size, self._config = files, size, files.read("config.json")
        # SigLIP pools its last position, and was trained with every text padded to one length.
        self._pads = may_pad and str(self._config.get("model_type")).startswith("siglip")
        self.name = files.name
        self.key = f"{files.hash} size={size} recipe={_RECIPE}" + " padded" * self._pads

    def identity(self) -> dict[str, Any]:
        padded = {"padded": True} if self._pads else {}
        return {"name": self.name, "revision": self._files.revision, "hash": self._files.hash, **padded}

    def known_share(self, texts: Iterable[str]) -> float:
        with self._running(TEXTS):
            return sentences.known_share(self._tokenizer, texts)

    def window(self, kind: str) -> int:
        return _TEXTS_IN_A_WINDOW if kind == TEXTS else super().window(kind)

    def encode(self, kind: str, examples: Iterable[Any]) -> Encoded:
        with self._running(kind):
            if kind == TEXTS:
                inputs, is_cut = self._reader.tokenised(
                    self._tokenizer, self._model.config, list(examples), self._pads
                )
            else:
                pictures = map(_as_picture, examples) if kind == ARRAYS else examples
                inputs = [self._preprocessed(each) for each in pictures]
                is_cut = np.zeros(len(inputs), bool)
            return Encoded(self._in_batches(inputs, kind == TEXTS), is_cut)

    def recipe(self, kind: str) -> dict[str, Any]:
        torch, model = required("torch"), self._model
        if kind != TEXTS:
            picture = self._preprocessed(Image.new("RGB", (64, 64)))
            with torch.inference_mode():
                batch = {
                    name: torch.from_numpy(array[None]).to(model.device) for name, array in picture.items()
                }
                return {"pooling": self._pooled_pictures(batch)[0]}
        reader, is_projected = self._reader, hasattr(model, "get_text_features")
        pooling = "get_text_features" if is_projected else "pooler_output" if self._pads else reader.pooling
        found = {"pooling": pooling, "max_tokens": reader.token_limit(self._tokenizer, model.config)}
        is_rescaled = reader.has_unit_length and pooling == reader.pooling
        steps = {"unit_length": is_rescaled, "lower_case": reader.is_lower_case, "padded": self._pads}
        return found | {name: True for name, applies in steps.items() if applies}

    def release(self) -> None:
        if "_model" in vars(self) and self._model.device.type != "cpu":
            self._model.cpu()
            required("torch").accelerator.empty_cache()

    def _running(self, kind: str) -> contextlib.AbstractContextManager[None]:
        self._check_kind(kind)
        cure = "Name a vision or text model that transformers can run, or give a function of your own."
        return blaming_user(f"Cannot run the encoder {self.name}", cure)

    def _check_kind(self, kind: str) -> None:
        names = self._files.names
        has_processor = any("processor_config" in each for each in names)
        if not has_processor and ("pretrained_cfg" in self._config or "architecture" in self._config):
            raise InputError(
                f"The encoder {self.name} is in the format of the timm library, which is not supported. Name "
                "a model in the format of transformers, such as microsoft/resnet-50, or run it with timm in "
                "a function of your own, and give that as encoder.name=MODULE:FUNCTION."
            )
        if kind == TEXTS and not any(each.startswith(("tokenizer", "vocab")) for each in names):
            raise InputError(
                f"The examples are texts, but the encoder {self.name} has no tokenizer. Name a text model, "
                "as --config=text does. From Python, give pictures as pathlib.Path objects, not as strings."
            )
        if kind != TEXTS and not has_processor:
            raise InputError(
                f"The examples are no texts, but the encoder {self.name} has no preprocessor_config.json for "
                "pictures. Name a vision model, as --config=images does, or a table's column as data.text."
            )

    def _preprocessed(self, picture: Image.Image) -> Inputs:
        """Each picture goes through alone, since some processors pad a batch to its largest."""
        options = {"do_resize": False, "do_center_crop": False} if self._size else {}
        found = self._processor([resized(picture, self._size)], return_tensors="np", **options)
        return {name: array[0] for name, array in found.items()}

    def _in_batches(self, inputs: list[Inputs], is_text: bool) -> np.ndarray:
        """Only examples of one shape share a batch, so none is padded to suit another, or affects it."""
        torch, features, by_shape = required("torch"), dict[int, np.ndarray](), dict[Any, list[int]]()
        for row, each in enumerate(inputs):
            by_shape.setdefault(tuple(array.shape for array in each.values()), []).append(row)
        device = self._model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu").device
        place = "cpu" if device.type == "cpu" else "accelerator"
        with torch.inference_mode(), _full_precision(torch.backends):
            for (shape, *_), rows in by_shape.items():
                size = max(1, _TOKENS_AT_ONCE[place] // shape[0]) if is_text else _PICTURES_AT_ONCE[place]
                for part in in_parts(rows, size):
                    batch = {
                        name: torch.from_numpy(np.stack([inputs[row][name] for row in part])).to(device)
                        for name in inputs[part[0]]
                    }
                    output = (self._of_texts if is_text else self._of_pictures)(batch)
                    features.update(zip(part, output.flatten(1).cpu().numpy().copy(), strict=True))
        return np.stack([features[row] for row in range(len(inputs))])

    def _of_texts(self, batch: dict[str, Any]) -> Any:
        model = self._model
        if hasattr(model, "get_text_features"):
            return model.get_text_features(**batch).pooler_output
        tokens = (model.get_encoder() if model.config.is_encoder_decoder else model)(**batch)
        return tokens.pooler_output if self._pads else self._reader.pooled(tokens.last_hidden_state)

    def _of_pictures(self, batch: dict[str, Any]) -> Any:
        return self._pooled_pictures(batch)[1]

    def _pooled_pictures(self, batch: dict[str, Any]) -> tuple[str, Any]:
        """Returns the pooling's name, and the features."""
        if hasattr(self._model, "get_image_features"):
            return "get_image_features", self._model.get_image_features(**batch).pooler_output
        output = self._model(**batch)
        if getattr(output, "pooler_output", None) is not None:
            return "pooler_output", output.pooler_output
        last = output.last_hidden_state  # The class token comes first, and a feature map is averaged.
        return ("cls", last[:, 0]) if last.ndim == 3 else ("mean", last.mean((2, 3)))

    @functools.cached_property
    def _reader(self) -> sentences.Reader:
        return sentences.reader_of(self._files)

    @functools.cached_property
    def _model(self) -> Any:
        torch, options = required("torch"), {"use_safetensors": True, "output_loading_info": True}
        model, report = self._loaded("AutoModel", dtype=torch.float32, **options)
        # The library fills a missing weight at random, which would be another encoder each time.
        if lacking := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
            raise InputError(f"The encoder {self.name} lacks the weights {lacking[0]}. Use another model.")
        if report["missing_keys"]:
            model.pooler = None
        return model.eval()

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return self._loaded("AutoTokenizer")

    @functools.cached_property
    def _processor(self) -> Any:
        # The default depends on whether torchvision is installed, and the two resize differently.
        return self._loaded("AutoImageProcessor", backend="pil")

    def _loaded(self, loader: str, **options: Any) -> Any:
        library = required("transformers")
        with self._files.alone() as folder, _quiet(library.logging):
            return getattr(library, loader).from_pretrained(
                folder, trust_remote_code=False, local_files_only=True, **options
            )


pretrained = functools.lru_cache(2)(Pretrained)  # A sweep asks for the same model many times.


@contextlib.contextmanager
def _full_precision(backends: Any) -> Iterator[None]:
    """Products and convolutions may otherwise round to TF32 or bfloat16."""
    parts = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv]
    before = [part.fp32_precision for part in parts]
    try:
        for part in parts:
            part.fp32_precision = "ieee"
        yield
    finally:
        for part, precision in zip(parts, before, strict=True):
            part.fp32_precision = precision


@contextlib.contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """The library reports a classifier's unused head at length, and that is expected here."""
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def _as_picture(array: np.ndarray) -> Image.Image:
    pixels = array[..., 0] if array.shape[2:] == (1,) else array
    if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
        raise InputError(
            f"A vision encoder takes pictures, but an example has shape {array.shape} and type {array.dtype}."
            " Give height x width, with 1 or 3 channels last, as uint8 or as floats from 0 to 1."
        )
    return Image.fromarray(pixels).convert("RGB")
