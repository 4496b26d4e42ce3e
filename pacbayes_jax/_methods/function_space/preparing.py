"""A function-space run's problem: its examples, their labels, and its kernel."""

import dataclasses
import math
from typing import Any

import numpy as np

from pacbayes_jax._base import user_code
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.signatures import required_arguments
from pacbayes_jax._methods.function_space.settings import FunctionSpaceSettings, KernelChoice
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax._methods.source import Source
from pacbayes_jax.data._dataset import Labelled
from pacbayes_jax.data._files import kernel_cache
from pacbayes_jax.gp import _learnt_prior, _memory
from pacbayes_jax.gp._certify import check_examples
from pacbayes_jax.gp._kernels import choice
from pacbayes_jax.gp._kernels.cache import short_hash
from pacbayes_jax.gp._kernels.gram import Kernel, Workspace
from pacbayes_jax.gp._kernels.keras_zoo import ZOO
from pacbayes_jax.gp._marginal.methods import Inference
from pacbayes_jax.gp._solving import naming_rows
from pacbayes_jax.models._initialisers import DRAWINGS, Drawing
from pacbayes_jax.models._modules import is_module

_TEST_ORDER, _TRAIN_COINS, _TEST_COINS = 1, 2, 3  # Streams of data.seed. Never change one.
_HANDED_ON = ("depth", "sigma_w", "sigma_b", "width")  # To a user's function that asks for them.
_PROBED = 8
_KERAS_BYTES = 350e6  # Building and compiling the deepest of its networks, with hundreds of layers.


@dataclasses.dataclass(frozen=True, kw_only=True)
class KernelProblem(Problem):
    """Labels are class numbers. The first `prior_size` examples learn the prior. `rows` index the data set.

    `examples` are the training inputs as the folder keeps them, with bytes still undivided.
    """

    train: Labelled[np.ndarray]
    test: Labelled[np.ndarray]
    examples: np.ndarray
    rows: np.ndarray
    prior_size: int
    kernel: Kernel

    @property
    def method(self) -> FunctionSpaceSettings:
        return self.settings.method

    @property
    def classes(self) -> int:
        return max(2, self.dataset.classes)

    @property
    def levels(self) -> dict[str, Any]:
        return {
            name: getattr(self.settings.certificate, name)
            for name in ("delta", "gamma", "delta_mc", "num_priors")
        }

    @property
    def peak_bytes(self) -> int:
        method, x, tested = self.method, self.train.x, len(self.test.x)
        particles = method.gp.particles if method.gp.method == "smc" else 0
        needed = _memory.peak_bytes(
            len(x), tested, math.prod(x.shape[1:]), particles, prior_size=self.prior_size
        )
        needed += self.kernel.working_bytes(len(x) + tested)
        if method.kernel.name in ZOO:
            weights = 4e6 * ZOO[method.kernel.name].millions_of_weights
            # A draw and its copy on the device; training adds gradients and momentum.
            needed += int(_KERAS_BYTES + weights * (6 if method.sgd.runs else 2))
        return needed

    def kernel_probes(self, name: str) -> dict[str, Any]:
        """Returns a few of its values, by which a folder knows a kernel that a Python caller gave."""
        if not name.startswith(user_code.FROM_PYTHON):
            return {}
        x, deciding = self.train.x[:_PROBED], dataclasses.replace(self.method.kernel, name=name)
        values = self.kernel.across(x, x, Workspace())[0]
        key = f"kernel.name={name}, {deciding}, seed={self.settings.seed}, {short_hash(x.tobytes())}"
        return {key: {"hash": None, "state": None, "probes": [(values - values.mean()).ravel().tolist()]}}

    def check_memory(self) -> None:
        _memory.require(self.peak_bytes, len(self.train.x))


def prepared(method: FunctionSpaceSettings, source: Source) -> KernelProblem:
    """A smaller data.train_size gives a prefix of these examples, and no other setting reorders them."""
    settings, data = source.settings, source.settings.data
    _check_data(source)
    splits = source.split(prior_fraction=0, takes_groups=False)
    order = np.arange(len(splits.bound_set.y)) if data.shuffle else np.argsort(splits.bound_indices)
    all_tested = len(splits.test.y)
    test_order = np.random.RandomState([data.seed, _TEST_ORDER]).permutation(all_tested)[
        : data.test_size or None
    ]
    unencoded = splits.unencoded and (*splits.unencoded[:2], splits.unencoded[2][test_order])
    splits = source.encoded(
        dataclasses.replace(splits, test=splits.test.take(test_order), unencoded=unencoded)
    )

    classes = max(2, source.dataset.classes)

    def corrupted(part: Labelled, places: np.ndarray, total: int, stream: int) -> Labelled:
        chance, coin = np.random.RandomState([data.seed, stream]).random_sample((2, total))[:, places]
        labels = np.where(chance < data.corruption, classes - 1 - (coin * classes).astype(int), part.y)
        return Labelled(as_inputs(part.x), labels)

    rows, problem = splits.bound_indices[order], source.problem(splits)
    ordered = splits.bound_set.take(order)
    train = corrupted(ordered, rows, len(source.dataset.train.y), _TRAIN_COINS)
    prior_size = _learnt_prior.prior_size(len(rows), method.gp.prior_fraction)
    if prior_size and not data.shuffle:
        _learnt_prior.refuse_ordered(ordered.y, prior_size, "Set data.shuffle=true.")
        problem = problem.qualified([_learnt_prior.IN_RANDOM_ORDER])
    inference_of(settings).check()
    with naming_rows(rows):
        check_examples(*train, method.gp.likelihood)
    kernel = kernel_for(settings, train.x)
    sample = dataclasses.replace(
        problem.sample.qualified(kernel.check(train.x)),
        baseline=float(1 - np.bincount(train.y).max() / len(rows)),
        class_counts=None,
        corruption=data.corruption,
    )
    test = corrupted(splits.test, test_order, all_tested, _TEST_COINS)
    problem = dataclasses.replace(problem, sample=sample, surprises=())
    return KernelProblem.of(
        problem, train=train, test=test, examples=ordered.x, rows=rows, prior_size=prior_size, kernel=kernel
    )


def as_inputs(x: np.ndarray) -> np.ndarray:
    return x / 255 if x.dtype == np.uint8 else x


def workspace_of(settings: Settings) -> Workspace:
    return Workspace(kernel_cache(settings.runtime.kernel_cache), settings.runtime.progress)


def inference_of(settings: Settings) -> Inference:
    return Inference(**dataclasses.asdict(settings.method.gp), seed=settings.seed)


def kernel_settings(settings: Settings) -> choice.KernelSettings:
    given = {name: value for name, value in vars(settings.method.kernel).items() if name != "name"}
    return choice.KernelSettings(**given, seed=settings.seed)


def kernel_for(settings: Settings, x: np.ndarray, drawing: Drawing = DRAWINGS[0]) -> Kernel:
    """Meets all the bad input that shows before anything of the kernel is computed."""
    named = settings.method.kernel
    if settings.method.sgd.runs and named.name not in choice.NETWORKS:
        raise InputError("Only a shipped kernel of a network has that network to train. Set sgd.runs to 0.")
    source = named.name if named.name in choice.SHIPPED else _users_kernel(named)
    kernel = choice.kernel_for(source, kernel_settings(settings)._replace(drawing=drawing), x)
    _memory.require(kernel.working_bytes(len(x)), len(x))
    return kernel


def _check_data(source: Source) -> None:
    data, levels, classes = source.settings.data, source.settings.certificate, source.dataset.classes
    if levels.whole + levels.gamma >= 1:
        raise InputError(
            "certificate.delta + certificate.delta_mc + certificate.gamma must be below 1, or no confidence "
            "is left."
        )
    if data.task != "classification":
        raise InputError(
            "The function-space bound is for classification. Use pacbayes train, or remove data.task."
        )
    if data.group:
        raise InputError(
            "The function-space bound needs independent rows, and cannot respect data.group. Use "
            "pacbayes train, which splits and counts whole groups, or keep one random row of each group."
        )
    if classes > 2 and source.settings.method.sgd.runs:
        raise InputError(
            f"{data.title} has {classes} classes, but the networks that are trained for comparison have one "
            "output. Set sgd.runs to 0, or data.binary to true."
        )


def _users_kernel(kernel: KernelChoice) -> Any:
    """The named thing is the kernel or the module itself, or a function that returns one."""
    named = user_code.load(kernel.name)
    is_builder = callable(named) and set(required_arguments(named)) <= set(_HANDED_ON)
    if is_module(named) or not is_builder:
        return named
    offered = {name: getattr(kernel, name) for name in _HANDED_ON}
    return user_code.called(kernel.name, named, user_code.wanted(named, offered))
