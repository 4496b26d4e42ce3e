"""The function-space paper's Figure 4: eight Keras architectures on CIFAR-10."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _gp, _sizes

_NETWORKS = (
    "densenet121",
    "resnet50",
    "mobilenetv2",
    "vgg16",
    "vgg19",
    "densenet169",
    "densenet201",
    "nasnet",
)


def get_config(size: str = "cpu") -> ConfigDict:
    config = _gp.figure_config(size, cells="kernel.name")
    config.kernel.name = "resnet50"
    config.kernel.sigma_b = (
        0.0  # As in Keras. The features are as small as 1e-12, and a bias would drown them.
    )
    config.sgd.width = 0
    config.sgd.learning_rate = 0.001  # With the momentum, as large a step as Keras's default.
    if size == "smoke":
        config.kernel.draws, config.data.test_size, config.sgd.runs = 2, 40, 0
    else:
        config.data.name = "cifar10"
    if size in ("cpu", "overnight"):
        config.data.test_size, config.sgd.runs = 1000, 0
    return config


def get_sweep(hyper: _Any, size: str = "cpu") -> list[dict[str, _Any]]:
    on_cpu = {"resnet50": {"sgd.runs": 1}, "densenet121": {"sgd.runs": 1}, "nasnet": {"kernel.draws": 4}}
    reduced = [{"kernel.name": name, **on_cpu.get(name, {})} for name in _NETWORKS]
    return _sizes.by_size(
        size,
        smoke=hyper.sweep("kernel.name", ["resnet50", "mobilenetv2"]),
        cpu=reduced,
        overnight=hyper.sweep("kernel.name", list(_NETWORKS[:3])),
        paper=hyper.sweep("kernel.name", list(_NETWORKS)),
    )
