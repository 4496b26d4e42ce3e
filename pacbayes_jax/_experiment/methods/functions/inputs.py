"""What a config's bound works on: its examples, their binary labels, and its kernel."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.signatures import required_arguments
from pacbayes_jax._experiment import datasets, encoding
from pacbayes_jax._experiment.config import user_code
from pacbayes_jax._experiment.config.fields import Fields, section
from pacbayes_jax._experiment.methods.audit import Audit
from pacbayes_jax.gp import _learnt_prior, _memory
from pacbayes_jax.gp._certify import Inference, check_examples, naming_rows
from pacbayes_jax.gp._kernels import choice
from pacbayes_jax.gp._kernels.gram import Kernel
from pacbayes_jax.gp._kernels.keras_zoo import ZOO
from pacbayes_jax.models._flax import is_module
from pacbayes_jax.models._initialisers import DRAWINGS, Drawing

_TEST_ORDER, _TRAIN_COINS, _TEST_COINS = 1, 2, 3  # Streams of data.seed. Never change one.
_HANDED_ON = ("depth", "sigma_w", "sigma_b", "width")  # To a user's function that asks for them.
_KERAS_BYTES = 350e6  # Building and compiling the deepest of its networks, with hundreds of layers.


class Sample(NamedTuple):
    """Labels are -1/+1. `rows` places each example in the data set's original order.

    The first `prior_size` examples learn the prior.
    """

    x: np.ndarray
    labels: np.ndarray
    x_test: np.ndarray
    test_labels: np.ndarray
    rows: np.ndarray
    prior_size: int
    fingerprint: str
    notes: tuple[str, ...]
    assumptions: tuple[str, ...]
    encoder: dict[str, Any] | None = None


def load_inputs(
    config: Fields, is_logged: bool = False, record: encoding.Record | None = None, audit: Audit | None = None
) -> Sample:
    """A smaller data.train_size gives a prefix of these examples, and no other field reorders them."""
    data = section(config, "data")
    if data["group"]:
        raise InputError(
            "The function-space bound needs independent rows, and cannot respect data.group. Use "
            "pacbayes train, which splits and counts whole groups, or keep one random row of each group."
        )
    dataset = datasets.load_dataset(config)
    if dataset.classes > 2:
        raise InputError(
            f"{datasets.data_title(config)} has more than two classes ({dataset.classes}), but the "
            "function-space bound is for binary labels. Set data.binary=true to classify the upper half of "
            "them against the lower."
        )
    splits = datasets.split_by(config, dataset, prior_fraction=0)
    of_rows = datasets.require_independence(config, dataset, splits)
    order = np.arange(len(splits.bound_set.y)) if data["shuffle"] else np.argsort(splits.bound_indices)
    all_tested = len(splits.test.y)
    test_order = np.random.RandomState([data["seed"], _TEST_ORDER]).permutation(all_tested)
    test_order = test_order[: data["test_size"] or None]
    unencoded = splits.unencoded and (*splits.unencoded[:2], splits.unencoded[2][test_order])
    splits = dataclasses.replace(splits, test=splits.test.take(test_order), unencoded=unencoded)
    splits = encoding.with_features(config, splits, record, audit)
    if is_logged:
        datasets.log_columns(dataset, splits)
    train, test, rows = splits.bound_set.take(order), splits.test, splits.bound_indices[order]

    def corrupted(labels: np.ndarray, places: np.ndarray, total: int, stream: int) -> np.ndarray:
        chance, coin = np.random.RandomState([data["seed"], stream]).random_sample((2, total))[:, places]
        return np.where(np.where(chance < data["corruption"], coin < 0.5, labels > 0), 1.0, -1.0)

    assumptions, warnings = datasets.class_cautions(config, dataset)
    labels = corrupted(train.y, rows, len(dataset.train.y), _TRAIN_COINS)
    if (prior_size := _learnt_prior.prior_size(len(labels), config["gp.prior_fraction"])) and not data[
        "shuffle"
    ]:
        _learnt_prior.refuse_ordered(np.where(train.y > 0, 1, -1), prior_size, "Set data.shuffle=true.")
        assumptions.append(_learnt_prior.IN_RANDOM_ORDER)
    return Sample(
        x=_scaled(train.x),
        labels=labels,
        prior_size=prior_size,
        x_test=_scaled(test.x),
        test_labels=corrupted(test.y, test_order, all_tested, _TEST_COINS),
        rows=rows,
        fingerprint=dataset.fingerprint(),
        notes=(*splits.notes, *warnings),
        assumptions=(*encoding.assumptions_of(splits.encoder), *of_rows, *assumptions),
        encoder=splits.encoder,
    )


def _scaled(x: np.ndarray) -> np.ndarray:
    return x / 255 if x.dtype == np.uint8 else x


def inference_of(config: Fields) -> Inference:
    return Inference(**section(config, "gp"), seed=config["seed"])


def settings_of(config: Fields) -> choice.KernelSettings:
    given = {name: value for name, value in section(config, "kernel").items() if name != "name"}
    return choice.KernelSettings(**given, seed=config["seed"])


def checked_kernel(config: Fields, inputs: Sample, drawing: Drawing = DRAWINGS[0]) -> Kernel:
    """Meets all the bad input that shows before anything of the kernel is computed."""
    inference_of(config).check()
    with naming_rows(inputs.rows):
        check_examples(inputs.x, inputs.labels, config["gp.likelihood"])
    source = config["kernel.name"]
    if config["sgd.runs"] and source not in choice.NETWORKS:
        raise InputError("Only a shipped kernel of a network has that network to train. Set sgd.runs to 0.")
    if source not in choice.SHIPPED:
        source = _users_kernel(config)
    kernel = choice.kernel_for(source, settings_of(config)._replace(drawing=drawing), inputs.x)
    _memory.require(kernel.working_bytes(len(inputs.x)), len(inputs.x))
    kernel.check(inputs.x)
    return kernel


def _users_kernel(config: Fields) -> Any:
    """The named thing is the kernel or the module itself, or a function that returns one."""
    named = user_code.load(config["kernel.name"])
    is_builder = callable(named) and set(required_arguments(named)) <= set(_HANDED_ON)
    if is_module(named) or not is_builder:
        return named
    offered = {name: config[f"kernel.{name}"] for name in _HANDED_ON}
    return user_code.called(config["kernel.name"], named, user_code.wanted(named, offered))


def peak_bytes(config: Fields, inputs: Sample, kernel: Kernel) -> int:
    particles = config["gp.particles"] if config["gp.method"] == "smc" else 0
    sizes = (len(inputs.x), len(inputs.x_test), math.prod(inputs.x.shape[1:]), particles)
    bound = _memory.peak_bytes(*sizes, prior_size=inputs.prior_size)
    needed = bound + kernel.working_bytes(len(inputs.x) + len(inputs.x_test))
    if config["kernel.name"] in ZOO:
        weights = 4e6 * ZOO[config["kernel.name"]].millions_of_weights
        # A draw and its copy on the device; training adds gradients and momentum.
        needed += int(_KERAS_BYTES + weights * (6 if config["sgd.runs"] else 2))
    return needed
