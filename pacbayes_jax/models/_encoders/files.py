"""Finds a Hugging Face model's files, in a local folder or on the hub, and hashes them."""

import contextlib
import functools
import hashlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.models._encoders import hub

# Nothing else is fetched, hashed or shown to the library, so no code or pickle beside them can be loaded.
# A folder records their hash, so a new pattern must not match a file of a model that works today.
PATTERNS = (
    "config.json",
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
)


class ModelFiles(NamedTuple):
    """`revision` is the hub's commit, and is None for a local folder."""

    name: str
    folder: Path
    names: tuple[str, ...]
    revision: str | None
    hash: str

    @property
    def short_hash(self) -> str:
        return self.hash.partition(":")[2][:12]

    def read(self, name: str) -> Any:
        """Returns the content of a JSON file, or an empty dictionary if the model lacks it."""
        try:
            return json.loads((self.folder / name).read_bytes()) if name in self.names else {}
        except ValueError as error:
            raise InputError(f"{self.folder / name} is damaged: {error}. Fetch it again.") from error

    @contextlib.contextmanager
    def alone(self) -> Iterator[Path]:
        """Yields a folder that holds the hashed files and no others."""
        with tempfile.TemporaryDirectory() as folder:
            for name in self.names:
                if "/" not in name:
                    Path(folder, name).symlink_to(self.folder / name)
            yield Path(folder)


def full_name(name: str) -> str:
    """Returns a local folder's absolute path, and a hub's name as it is."""
    path = Path(name).expanduser()
    return str(path.resolve()) if name and path.is_dir() else name


def located(name: str, revision: str = "", certified_hash: str = "") -> ModelFiles:
    """Cached files that have a finished run's hash are that run's model, whatever else the hub holds."""
    folder = Path(name).expanduser().absolute()
    if folder.is_dir():
        return _files_in(folder, name, None)
    if name.startswith(("/", ".", "~")) or folder.exists():
        raise InputError(
            f"encoder.name is {name}, which is no folder. Name the folder that holds the model's "
            "config.json, with --config.encoder.name=FOLDER."
        )
    if certified_hash and (cached := hub.cached_folder(name, revision)):
        with contextlib.suppress(InputError):
            if (files := _files_in(cached, name, cached.name)).hash == certified_hash:
                return files
    folder = hub.fetched(name, revision, PATTERNS)
    return _files_in(folder, name, folder.name)


def _files_in(folder: Path, name: str, commit: str | None) -> ModelFiles:
    paths = sorted({path for pattern in PATTERNS for path in folder.glob(pattern)})
    names = tuple(path.relative_to(folder).as_posix() for path in paths)
    if "config.json" not in names or not any(each.endswith(".safetensors") for each in names):
        raise InputError(
            f"The encoder {name} needs a config.json, and its weights as model.safetensors. Weights in "
            "pytorch_model.bin are a pickle, which can run code, and are never loaded. If you trust them, "
            "load the model in transformers, and give the folder that its save_pretrained writes."
        )
    listing = json.dumps(dict(zip(names, map(file_hash, paths), strict=True)))
    files = ModelFiles(name, folder, names, commit, f"sha256:{hashlib.sha256(listing.encode()).hexdigest()}")
    _refuse_other_files(files)
    return files


def file_hash(path: Path) -> str:
    try:
        status = path.stat()
        return _hash_of_version(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Fetch it again.") from error


@functools.lru_cache(256)
def _hash_of_version(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _refuse_other_files(files: ModelFiles) -> None:
    """A model's own settings can send the library to other weights, or to kernels on the hub."""
    shards = set(files.read("model.safetensors.index.json").get("weight_map", {}).values())
    if lacking := sorted(each for each in shards if each not in files.names or ".safetensors" not in each):
        raise InputError(f"The encoder {files.name} lacks its weights {lacking[0]}. Fetch them.")

    def check(settings: dict[str, Any]) -> None:
        for key, value in settings.items():
            is_kernel = "_implementation" in key and value not in (None, True, False, "eager", "sdpa")
            if is_kernel or (value and key in ("quantization_config", "transformers_weights")):
                raise InputError(
                    f"The config.json of {files.name} sets {key}, which may load code or files from "
                    "elsewhere. Use a plain copy of the model."
                )
            if isinstance(value, dict) and key not in ("id2label", "label2id"):
                check(value)

    check(files.read("config.json"))
