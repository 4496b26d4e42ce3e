"""The settings that every method shares. docs/reference/config.md says what each one does."""

import csv
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._base.settings import Section, choice, number, probability, setting, share, switch, whole
from pacbayes_jax._base.user_code import is_reference, is_users
from pacbayes_jax.data._dataset import Targets

# A stored run that lacks a setting is read with its default, so a new one's default must keep the earlier
# behaviour. Limits such as 1e-30 keep a value inside float32's range.


def _column() -> Any:
    return setting(
        "", "a column's name or position, as text", convert=lambda x: str(x) if type(x) is int else x
    )


def _class_names(given: Any) -> Any:
    words = next(csv.reader([given], skipinitialspace=True)) if isinstance(given, str) else given
    return tuple(str(word).strip() for word in words) if isinstance(given, str | tuple) else given


def _is_separator(text: str) -> bool:
    return bool(re.fullmatch(r"tabs?|space|[\t !#-/:-@[-`{-~]", text))


def _is_rank(text: str) -> bool:
    rates = "error|sensitivity|specificity|precision|npv|answered|coverage"
    return bool(re.fullmatch(f"(worst_)?({rates})|width", text))


@dataclass(frozen=True)
class Data(Section):
    prefix = "data."
    name: str = setting("mnist", "a data set's name")
    path: str = setting("", "a file's path")
    task: Any = choice("classification", ("classification", "regression"), takes_code=True)
    max_error: float = setting(0.0, "a number from 1e-30 to 1e+30", lambda value: 1e-30 <= value <= 1e30)
    label: str = _column()
    group: str = _column()
    by: str = _column()
    classes: tuple[str, ...] = setting((), "a list of classes, with commas between", convert=_class_names)
    text: str = _column()
    ignore: str = setting("", "column names with commas between")
    categorical: str = setting("", "column names with commas between")
    header: str = choice("auto", ("auto", "yes", "no"))
    decimal: str = choice("auto", ("auto", "point", "comma"))
    separator: str = setting("", "one character, or one of: tab, tabs, space", _is_separator)
    date_order: str = choice("auto", ("auto", "day_first", "month_first"))
    rules: int = whole(2, 1, 2)
    white_level: int = whole(0, 0, 65535)
    encode: bool = switch(True)
    independent: bool = switch(False)
    binary: bool = switch(False)
    seed: int = whole(0, 0, 2**32 - 1)
    train_size: int = whole(0, 0)
    shuffle: bool = switch(True)
    test_fraction: float = share(0.2)
    test_size: int = whole(0, 0)
    corruption: float = number(0.0, 0, 1)
    dir: str = setting("", "a folder's path")
    encodes_for_gaps: bool = False  # Whether nothing but a DataFrame's missing values turned `encode` on.

    def __post_init__(self) -> None:
        super().__post_init__()
        local_path(self.path, "data.path")
        local_path(self.dir, "data.dir")
        if self.task == "regression" and not self.max_error:
            raise InputError(
                "A regression needs data.max_error, or fit's max_error: the absolute error, in the target's "
                "units, beyond which all errors count the same. Choose it before you look at the examples."
            )
        if self.max_error and self.task != "regression":
            raise InputError("data.max_error is for a regression. Set data.task=regression, or remove it.")
        if self.task == "regression" and (self.classes or self.binary):
            raise InputError("A regression has no classes. Remove data.classes and data.binary.")

    @property
    def title(self) -> str:
        return Path(self.path).name or self.name

    @property
    def targets(self) -> Targets:
        if self.task == "classification" or self.classes or self.binary:
            return Targets.CLASSES
        return Targets.ARRAYS if is_users(self.task) else Targets.QUANTITIES

    @property
    def white(self) -> int:
        """The value of a white pixel, or 0 to question dim pictures. The first rules questioned none."""
        return self.white_level or (65535 if self.rules == 1 else 0)


@dataclass(frozen=True)
class Encoder(Section):
    prefix = "encoder."
    name: Any = setting("", "a model's name, a folder or module:function", takes_code=True)
    revision: str = setting("", "a branch, a tag or a commit")
    size: int = whole(0, 0, 2048)
    normalise: str = choice("auto", ("auto", "yes", "no"))
    planned_hash: str = ""  # It ends in the hash of the model's files when a folder's run was planned.

    @property
    def is_used(self) -> bool:
        return not isinstance(self.name, str) or bool(self.name)


@dataclass(frozen=True)
class Levels(Section):
    """The chances of failure, and the choices that they are shared among."""

    prefix = "certificate."
    delta: float = probability(0.025)
    delta_mc: float = probability(0.01)
    gamma: float = probability(0.01)
    num_priors: int = whole(1, 1, math.inf)
    num_candidates: int = whole(1, 1, math.inf)
    mc_terms: int = setting(
        0, "0 (automatic) or a whole number from 2 to 2e9", lambda value: 2 <= value <= 2e9
    )
    per_class: bool = switch(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.whole >= 1:
            raise InputError(
                "certificate.delta + certificate.delta_mc must be below 1, or no confidence is left."
            )

    @property
    def whole(self) -> float:
        """The level of a bound that needs no Monte Carlo step, and so gets both parts."""
        return self.delta + self.delta_mc


@dataclass(frozen=True)
class Runtime(Section):
    """None of these can change a result."""

    prefix = "runtime."
    require_accelerator: bool = switch(False)
    checkpoint_seconds: float = number(60.0, 0)
    chunk_steps: int = whole(0, 0)
    batch_devices: int = whole(0, 0)
    log_every: int = whole(1000, 1)
    progress: bool = switch(True)
    tensorboard: bool = switch(False)
    callback: Any = setting("", "module:function", is_reference, takes_code=True)
    kernel_cache: str = setting("", "a folder's path")
    feature_cache: str = setting("", "a folder's path")

    def __post_init__(self) -> None:
        super().__post_init__()
        local_path(self.kernel_cache, "runtime.kernel_cache")
        local_path(self.feature_cache, "runtime.feature_cache")


@dataclass(frozen=True)
class Sweeping(Section):
    prefix = "sweep."
    cells: str = setting("", "field names with commas between")
    keep_weights: str = choice("all", ("all", "best"))
    rank_by: str = setting("", "a rate, such as specificity or worst_sensitivity", _is_rank)
    chunk_runs: int = whole(0, 0)


@dataclass(frozen=True)
class Settings(Section):
    """All that decides one run, apart from its examples."""

    method: Any
    seed: int = whole(0, 0, 2**32 - 1)
    certificate: Levels = field(default_factory=Levels)
    data: Data = field(default_factory=Data)
    encoder: Encoder = field(default_factory=Encoder)
    runtime: Runtime = field(default_factory=Runtime)
    sweep: Sweeping = field(default_factory=Sweeping)
