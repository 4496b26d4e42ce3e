"""A kind of bound. The weight-space and function-space bounds are two, and a user's own is another."""

import abc
import dataclasses
import hashlib
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.libraries import versions
from pacbayes_jax._methods.evidence import Evidence, Failure, Record
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.source import Source

Arrays = dict[str, np.ndarray]

PREPROCESSING = "fixed/preprocessing/"
_OF_THE_SPLITS = (PREPROCESSING, "bound_indices", "prior_indices")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a method's `run` returns.

    Attributes:
        evidence: The bound, from `Problem.evidence`.
        arrays: All that `recheck` and `predict` need, as arrays by their names. They go into `weights.npz`.
    """

    evidence: Evidence | None
    arrays: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    seconds: Mapping[str, float] = dataclasses.field(default_factory=dict)
    failure: Failure | None = None
    device: str = ""  # Where the work was done, if not on JAX's default device.


class Method(abc.ABC):
    """A kind of bound. Subclass it as a dataclass, whose fields are its hyper-parameters.

    A config names the class as `method`, and sets its fields as `method_args`. `fit` and `sweep` take an
    instance in place of a model. Each run of a sweep counts as one choice, and every bound pays for them all.
    A field named `prior_fraction` sets that share of the examples aside, as the problem's `prior_set`.
    """

    @abc.abstractmethod
    def run(self, problem: Problem) -> Outcome:
        """Learns a predictor, and bounds its loss."""

    @abc.abstractmethod
    def recheck(self, problem: Problem, arrays: Arrays) -> Evidence:
        """Measures the evidence again from the stored arrays. `verify` requires it to equal the stated one.

        The arrays may have been tampered with, so raise ValueError unless the bound covers them.
        """

    def predict(self, arrays: Arrays, x: np.ndarray) -> Any:
        """Returns the outputs of the predictor that the bound covers. `x` is like `problem.bound_set.x`."""
        raise InputError(
            "This run holds a bound that keeps no predictor. Give a trained run, as pacbayes train makes."
        )

    def prepare(self, source: Source) -> Problem:
        """Meets all bad input, and writes nothing. Few methods need to override this."""
        fraction = getattr(self, "prior_fraction", 0.0)
        if not 0 <= fraction < 1:
            raise InputError(
                f"The method's prior_fraction is {fraction!r}, but must be at least 0 and below 1."
            )
        return source.problem(source.encoded(source.split(fraction)))


def run(problem: Problem) -> tuple[Record, Arrays]:
    started, outcome = time.monotonic(), problem.settings.method.run(problem)
    if not (isinstance(outcome, Outcome) and (outcome.failure or isinstance(outcome.evidence, Evidence))):
        raise InputError("A method's run must return Outcome(problem.evidence(...), arrays).")
    seconds = outcome.seconds or {"train": time.monotonic() - started}
    return recorded(problem, dataclasses.replace(outcome, seconds=seconds))


def recorded(problem: Problem, outcome: Outcome) -> tuple[Record, Arrays]:
    """Returns what a run keeps. A predictor's arrays gain the splits, and a table's encoding."""
    arrays, splits = {name: np.asarray(each) for name, each in outcome.arrays.items()}, problem.splits
    for name, array in arrays.items():
        if not isinstance(name, str) or name.startswith(_OF_THE_SPLITS) or array.dtype == object:
            raise InputError(
                f"A method cannot keep {name!r}. Give arrays of numbers, and not {_OF_THE_SPLITS}."
            )
    if arrays:
        arrays |= {PREPROCESSING + name: np.asarray(each) for name, each in splits.preprocessing.items()}
        arrays |= {"bound_indices": splits.bound_indices, "prior_indices": splits.prior_indices}
    fingerprint = arrays_fingerprint(arrays) if arrays else None
    evidence, failure, seconds = outcome.evidence, outcome.failure, outcome.seconds
    device = outcome.device or _default_device()
    return Record(problem.sample, evidence, failure, seconds, fingerprint, device, versions()), arrays


def _default_device() -> str:
    from pacbayes_jax._base.devices import device_name  # It starts JAX.

    return device_name()


def methods_own(arrays: Arrays) -> Arrays:
    """Leaves out what `recorded` has added."""
    return {name: array for name, array in arrays.items() if not name.startswith(_OF_THE_SPLITS)}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def arrays_fingerprint(arrays: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        digest.update(f"{name}{array.dtype.str}{array.shape}".encode() + array.tobytes())
    return f"sha256:{digest.hexdigest()}"
