"""Config fields and their values in the words that a paper would use."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pacbayes_jax._runs.config.fields import OPEN, Fields
from pacbayes_jax._runs.config.identity import describe

_FIELDS = {
    "data.name": "data",
    "data.path": "data",
    "data.train_size": "examples",
    "data.corruption": "label corruption",
    "data.seed": "split",
    "data.task": "task",
    "data.max_error": "clipping",
    "encoder.name": "encoder",
    "gp.method": "method",
    "gp.likelihood": "likelihood",
    "gp.prior_fraction": "prior's share",
    "kernel.name": "kernel",
    "kernel.depth": "depth",
    "kernel.sigma_w": "weight deviation",
    "kernel.sigma_b": "bias deviation",
    "model.name": "model",
    "model.hidden": "hidden widths",
    "model.init_gain": "initial gain",
    "prior.fraction": "prior's share",
    "sgd.width": "trained networks' width",
    "train.eta": "KL weight",
    "train.p_min": "least probability",
}
_VALUES: dict[str, dict[Any, str]] = {
    "objective": {
        "pb_quad": "Quadratic",
        "pb_lambda": "Lambda",
        "pb_kl": "Inverted kl",
        "pb_classic": "Classic",
        "bbb": "Bayes by Backprop",
        "sgd": "Plain SGD",
        "pb_quad_as_published": "Released procedure",
    },
    "noise": {"gaussian": "Gaussian", "laplace": "Laplace"},
    "data.name": {
        "mnist": "MNIST",
        "fashion_mnist": "Fashion-MNIST",
        "cifar10": "CIFAR-10",
        "digits": "Digits",
    },
    "gp.method": {"smc": "SMC", "ep": "EP", "laplace": "Laplace's method"},
    "model.name": {"mlp": "MLP", "cnn": "CNN", "cnn_bn": "CNN with BatchNorm", "resnet": "ResNet"},
    "kernel.name": {
        "fc": "Fully connected",
        "cnn": "CNN",
        "cnn_max_pool": "CNN with max pooling",
        "resnet": "ResNet",
        "rbf": "Radial",
        "vgg16": "VGG-16",
        "vgg19": "VGG-19",
        "resnet50": "ResNet-50",
        "densenet121": "DenseNet-121",
        "densenet169": "DenseNet-169",
        "densenet201": "DenseNet-201",
        "mobilenetv2": "MobileNetV2",
        "nasnet": "NASNet",
    },
}
_ZEROS = {"data.train_size": "all", "sgd.width": "full"}
_SELF_EVIDENT = {*_VALUES, "data.path", "encoder.name"}  # Their values need no label.


class Setting(str):
    """Some fields as flags would spell them, with the same in plain words as `readable`."""

    readable: str

    @classmethod
    def of(cls, config: Fields, paths: Sequence[str]) -> "Setting":
        setting = cls(describe(config, paths))
        setting.readable = readable(config, paths)
        return setting


def field_name(path: str) -> str:
    if path.startswith(tuple(OPEN)):
        return path.rpartition(".")[2]
    return _FIELDS.get(path) or path.removeprefix("train.").replace(".", " ").replace("_", " ")


def value_name(path: str, value: Any) -> str:
    """A name that the user gave stays as it is."""
    if isinstance(value, str):
        name = Path(value).name if path == "data.path" else value.removeprefix("python:")
        return _VALUES.get(path, {}).get(value) or (
            name.removeprefix("uci/") if path == "data.name" else name
        )
    if value is None:
        return "unset"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return "-".join(map(str, value)) or "none"
    if value == 0 and path in _ZEROS:
        return _ZEROS[path]
    return f"{value:,}" if isinstance(value, int) else f"{value:.12g}"


def readable(config: Mapping[str, Any], paths: Iterable[str]) -> str:
    """Describes a setting. The hash of the code is left out, unless nothing else tells the runs apart."""
    paths = _that_matter(config, list(paths))
    words = [
        value_name(path, config[path]) if path in _SELF_EVIDENT else _labelled(path, config[path])
        for path in paths
        if path != "code" or len(paths) == 1
    ]
    return capitalised(", ".join(words)) if paths and paths[0] not in _SELF_EVIDENT else ", ".join(words)


def _that_matter(config: Mapping[str, Any], paths: list[str]) -> list[str]:
    """A plain network has no noise and no prior, so its objective stands in for those fields."""
    if config.get("objective") != "sgd":
        return paths
    unused = {"noise", "prior.scale", "prior.scale_factors"}
    if not config.get("prior.fraction"):
        unused.add("prior.fraction")
    return list(dict.fromkeys("objective" if path in unused else path for path in paths))


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _labelled(path: str, value: Any) -> str:
    if path.endswith(("prior.fraction", "prior_fraction")):
        return f"prior learnt on {100 * value:.3g}%" if value else "data-free prior"
    return f"{field_name(path)} {value_name(path, value)}"
