"""The figures that the two papers publish, and which runs they can be compared with."""

from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from pacbayes_jax._report.names import field_name, value_name
from pacbayes_jax._runs.config.fields import DEFAULTS, Fields, space_of

COLUMNS = ("paper's bound", "paper's test error", "paper's protocol")


class Published(NamedTuple):
    """One row of a paper's table.

    Attributes:
        source: Where the figures come from, and what they are worth, in whole sentences.
        experiment: The values that each field may take in a run of the same experiment.
        protocol: The paper's settings. A run that departs from them is still compared, with a warning.
    """

    source: str
    experiment: Mapping[str, Collection[Any]]
    protocol: Fields
    test_error: float
    bound: float | None = None


def _defaults(*paths: str) -> Fields:
    return {path: DEFAULTS[path] for path in paths}


def _only(fields: Fields) -> dict[str, Collection[Any]]:
    return {path: [value] for path, value in fields.items()}


_RAW_DATA = _defaults("data.path", "data.task", "data.classes", "data.corruption", "encoder.name")
_PB_QUAD = ("pb_quad", "pb_quad_as_published")
_NOT_IN_PAPER = ("pb_kl", "pb_classic")  # They minimise other forms of its bound, which is a departure.
_BACKPROP_PROTOCOL = {"model.init_gain": 0.88, "train.schedule": "constant", "train.batch_size": 256}
_BACKPROP_PROTOCOL |= _defaults("model.trainable", "prior.fraction", "prior.scale_factors")
_BACKPROP_PROTOCOL |= _defaults("posterior.form", "prior.learn_scales")
_BACKPROP_PROTOCOL |= _defaults("train.optimizer", "train.loss", "train.class_weight", "train.in_prior_units")
_MNIST_PROTOCOL = {"data.train_size": 50_000, "train.steps": 1_000_000, "model.hidden": (600, 600, 600)}
_UCI_PROTOCOL = {"data.train_size": 0, "train.steps": 30_000, "model.hidden": (64, 32)}

# Each pair is a test error and a bound, as the papers give them.
MNIST = {1: (0.014, 0.023), 2: (0.015, 0.022)}  # By the number of the table. The second is of two classes.
UCI_OBJECTIVES = ("pb_lambda", "pb_quad", "bbb", "sgd")
UCI = {
    "uci/mushroom": ((0.0, 0.0), (0.0, 0.0), (0.0, None), (0.0, None)),
    "uci/breast": ((0.047, 0.051), (0.029, 0.134), (0.047, None), (0.065, None)),
    "uci/avsb": ((0.0, 0.013), (0.0, 0.052), (0.0, None), (0.0, None)),
    "uci/ionosphere": ((0.110, 0.224), (0.117, 0.420), (0.145, None), (0.110, None)),
    "uci/skin": ((0.001, 0.001), (0.001, 0.001), (0.002, None), (0.002, None)),
}
_KERNELS: dict[str, Fields] = {
    "cnn": {"kernel.depth": 4, "kernel.sigma_w": 1.0, "kernel.sigma_b": 1.0, "kernel.fan_in": "channels"},
    "fc": {"kernel.depth": 1, "kernel.sigma_w": 10.0, "kernel.sigma_b": 10.0},
}
_FUNCTION_SPACE = {
    ("cnn", "mnist", 10_000): (0.023, 0.134),
    ("cnn", "mnist", 1000): (0.069, 0.276),
    ("cnn", "mnist", 40_000): (0.013, 0.081),
    ("cnn", "fashion_mnist", 10_000): (0.071, 0.175),
    ("cnn", "cifar10", 10_000): (0.319, 0.485),
    ("fc", "mnist", 10_000): (0.031, 0.169),
    ("fc", "fashion_mnist", 10_000): (0.070, 0.188),
    ("fc", "cifar10", 10_000): (0.341, 0.518),
}


def _backprop(table: int, data: str, objectives: Collection[str], figures: tuple[float, Any]) -> Published:
    source = (
        f"The paper's figures are from Table {table} of PAC-Bayes with Backprop, which picks the best of a "
        "grid. Its bounds are no certificates: its released code trains the prior on the bound examples."
    )
    experiment = _only(_RAW_DATA | {"data.name": data, "data.binary": table == 2, "model.name": "mlp"})
    experiment |= {"objective": objectives, "noise": ("gaussian", "laplace")}
    protocol = _MNIST_PROTOCOL if data == "mnist" else _UCI_PROTOCOL
    if objectives == _NOT_IN_PAPER:
        protocol = protocol | {"objective": "pb_quad"}
    return Published(source, experiment, protocol | _BACKPROP_PROTOCOL, *figures)


def _function_space(kernel: str, data: str, examples: int, figures: tuple[float, float]) -> Published:
    source = (
        "Tight PAC-Bayesian generalization error bounds for deep learning has plots and no table, so the "
        "paper's figures are from its authors' result files (guillefix/nn-pacbayes), on another random "
        "sample. Their bounds are estimates, and their test errors are of networks trained by SGD."
    )
    experiment = {"kernel.name": kernel, **_KERNELS[kernel], "data.name": data, "data.binary": True}
    experiment |= _defaults("kernel.kind")
    protocol = {"data.train_size": examples, "gp.prior_fraction": 0, "sgd.width": 0}
    return Published(source, _only(_RAW_DATA | experiment), protocol, *figures)


_PUBLISHED = {
    "weights": [
        *(_backprop(table, "mnist", (*_PB_QUAD, "pb_lambda"), figures) for table, figures in MNIST.items()),
        *(_backprop(table, "mnist", _NOT_IN_PAPER, figures) for table, figures in MNIST.items()),
        *(
            _backprop(3, data, _PB_QUAD if objective == "pb_quad" else [objective], figures)
            for data, row in UCI.items()
            for objective, figures in zip(UCI_OBJECTIVES, row, strict=True)
        ),
    ],
    "functions": [_function_space(*key, figures) for key, figures in _FUNCTION_SPACE.items()],
}


def nearest(config: Fields) -> Published | None:
    """Returns the published row of the run's experiment whose protocol is closest to the run's, if any."""
    rows = [
        row
        for row in _PUBLISHED.get(space_of(config), ())
        if all(config[path] in values for path, values in row.experiment.items())
    ]
    return min(rows, key=lambda row: len(_departures(row, config)), default=None)


def columns(config: Fields) -> dict[str, Any]:
    if not (row := nearest(config)):
        return {}
    figures = [None if each is None else Decimal(f"{each:.3f}") for each in (row.bound, row.test_error)]
    return dict(zip(COLUMNS, [*figures, "NO" if _departures(row, config) else "yes"], strict=True))


def notes(config: Fields) -> list[str]:
    return [row.source, *departure_notes(config)] if (row := nearest(config)) else []


def departure_notes(config: Fields) -> list[str]:
    found = "; ".join(departures(config))
    return [f"NOT the paper's protocol, so no full reproduction: {found}."] if found else []


def departures(config: Fields) -> list[str]:
    return _departures(row, config) if (row := nearest(config)) else []


def _departures(row: Published, config: Fields) -> list[str]:
    return [
        f"{field_name(path)} {value_name(path, config[path])} (paper: {value_name(path, value) or 'none'})"
        for path, value in row.protocol.items()
        if config[path] != value and (path != "sgd.width" or config["sgd.runs"])
    ]
