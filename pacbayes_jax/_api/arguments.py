"""From the examples and the keyword arguments of a Python call to a data set and settings."""

import dataclasses
import difflib
import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from flax import linen, nnx

from pacbayes_jax import models
from pacbayes_jax._api.self_tuning import self_tuning
from pacbayes_jax._base import user_code
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.settings import rules_of
from pacbayes_jax._base.signatures import required_arguments
from pacbayes_jax._methods.interface import Method
from pacbayes_jax._methods.pac_bayes.method import PacBayes
from pacbayes_jax._methods.pac_bayes.settings import Fixed, Form, Model, Prior, Train
from pacbayes_jax._methods.rates.settings import Rates
from pacbayes_jax._methods.settings import Data, Encoder, Levels, Runtime, Settings, Sweeping
from pacbayes_jax._methods.source import as_labelled
from pacbayes_jax.data import _arrays as arrays
from pacbayes_jax.data._dataset import Dataset, Grouping
from pacbayes_jax.data._user_arrays import from_arrays
from pacbayes_jax.models._modules import is_module

_OF_NETWORKS = {PacBayes: "", Model: "", Prior: "prior_", Form: "", Train: "", Fixed: "network_", Rates: ""}
_SHARED = {Settings: "", Levels: "", Data: "", Encoder: "encoder_", Runtime: "", Sweeping: ""}
_RENAMED = {(Model, "name"): "model", (Encoder, "name"): "encoder", (Data, "seed"): "data_seed"}
_RENAMED |= {(Form, "form"): "posterior", (Prior, "learn_scales"): "learn_scales"}
_OF_FILES = ("name", "path", "dir", "rules")
_OF_TABLES = ("label", "group", "ignore", "categorical", "header", "decimal", "separator")
_OF_KERNELS = ("gamma", "test_size", "corruption", "kernel_cache")

# Each argument's section of the settings, and its name there.
ARGUMENTS: dict[str, tuple[Any, str]] = {
    argument: (section, name)
    for section, prefix in (_OF_NETWORKS | _SHARED).items()
    for name in rules_of(section)
    if (argument := _RENAMED.get((section, name), prefix + name)) not in _OF_FILES + _OF_TABLES + _OF_KERNELS
} | {
    "model_args": (Model, "args"),
    "objective_args": (PacBayes, "objective_args"),
    "method_args": (Method, "args"),
}

PATHS = {
    name: "method_args" if section is Method else section.prefix + field
    for name, (section, field) in ARGUMENTS.items()
}
# What `fit` takes for an argument that is None, unless the run tunes itself.
_UNTUNED = {"prior_scale": 0.01, "steps": 1000, "learning_rate": 0.001, "optimizer": "sgd", "batch_size": 128}
_UNTUNED |= {"objective": "pb_quad", "posterior": "diagonal", "learn_scales": False}


class Started(NamedTuple):
    """What a folder that has started keeps of the defaults that it started with."""

    rules: int = Data.rules
    may_tune_itself: bool = True


_NEW = Started()


def is_method(model: Any) -> bool:
    return isinstance(model, Method) or (isinstance(model, type) and issubclass(model, Method))


def is_for_networks(argument: str) -> bool:
    return (
        argument in ("mc_terms", "num_candidates", "per_class", "by")
        or ARGUMENTS[argument][0] in _OF_NETWORKS
    )


class FrameTraits(NamedTuple):
    needs_encoding: bool = False
    has_only_gaps: bool = False  # Whether nothing but its missing values makes it need that.
    categorical: str = ""


class Call:
    """The examples of one call, which all its runs share."""

    def __init__(self, x: Any, y: Any, groups: Any, has_encoder: bool) -> None:
        self.y = y if isinstance(y, Mapping) else np.asarray(y)
        self._grouping, self._frame = Grouping(), FrameTraits()
        self._pictures: dict[int, Any] | None = {} if arrays.are_pictures(x) else None
        if self._pictures is not None and not has_encoder:
            raise InputError('Pictures need an encoder, such as encoder="facebook/dinov2-small".')
        if arrays.are_texts(x) and not has_encoder:
            raise InputError(
                "The examples are texts. Give numbers, or an encoder, such as "
                'encoder="sentence-transformers/all-MiniLM-L6-v2".'
            )
        if groups is not None or arrays.are_texts(x) or arrays.column_names(x) is not None:
            from pacbayes_jax._api.frames import taken_apart, traits_of  # Arrays alone need none of this.

            x, self._grouping = taken_apart(x, self.y, groups)
            self._frame = FrameTraits(*traits_of(x)) if arrays.column_names(x) is not None else self._frame
        self.x, self._outputs = x, dict[tuple[int, bool], int]()

    def settings(
        self, arguments: Mapping[str, Any], defaults: Mapping[str, Any], started: Started = _NEW
    ) -> Settings:
        for name in arguments.keys() - ARGUMENTS.keys():
            guess = "".join(
                f" Did you mean {match}?" for match in difflib.get_close_matches(name, ARGUMENTS, n=1)
            )
            raise TypeError(
                f"There is no argument {name!r}.{guess} The arguments are: {', '.join(ARGUMENTS)}."
            )
        given = {**defaults, **arguments}
        batch_size = given["batch_size"] or _UNTUNED["batch_size"]
        if not is_method(given["model"]):
            given = _with_training(given, started)
        classes = tuple(map(str, self._declared(given)))
        count = len(classes)
        if not count and given["task"] == "classification" and not isinstance(self.y, Mapping):
            count = len(set(self.y.ravel().tolist()))
        following = {
            "data_seed": given["seed"],
            "prior_batch_size": batch_size,
            "encode": self._frame.needs_encoding,
            "p_min": min(1e-3, 0.01 / max(count, 1)),
        }
        of: dict[Any, dict[str, Any]] = defaultdict(dict)
        for argument, value in (following | given | {"classes": classes}).items():
            section, name = ARGUMENTS[argument]
            if value is not None or not (argument in defaults or section is Rates or argument == "by"):
                of[section][name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        if (
            isinstance(encoder := of[Encoder].get("name"), str)
            and encoder
            and not user_code.is_reference(encoder)
        ):
            from pacbayes_jax.models._encoders.files import full_name

            of[Encoder]["name"] = full_name(encoder)
        data = Data(
            **of[Data],
            name="arrays",
            group=self._grouping.column,
            categorical=self._frame.categorical,
            rules=started.rules,
            encodes_for_gaps=self._frame.has_only_gaps and "encode" not in arguments,
        )
        sections: dict[str, Any] = {
            "certificate": Levels(**of[Levels]),
            "encoder": Encoder(**of[Encoder]),
            "runtime": Runtime(**of[Runtime]),
            "sweep": Sweeping(**of[Sweeping]),
        }
        return Settings(_method(given, defaults, of), **of[Settings], data=data, **sections)

    def dataset(self, settings: Settings) -> Dataset:
        data, x = settings.data, self.x
        if self._pictures is not None:
            from pacbayes_jax.data._pictures.decoding import pictures_of

            if data.white not in self._pictures:
                self._pictures[data.white] = pictures_of(list(x), False, data.white)
            x = self._pictures[data.white]
        dataset = from_arrays(x, self.y, "the data", data.encode, data.classes, data.targets)
        return as_labelled(
            dataclasses.replace(dataset, encoded_for_gaps=data.encodes_for_gaps).grouped(self._grouping), data
        )

    def labels(self, classes: Any, dataset: Dataset, settings: Settings, count: int) -> np.ndarray | None:
        """Returns the labels as the caller spelt them, if the examples or `classes` show all `count`."""
        if not count or settings.data.binary:
            return None
        first_rows = np.unique(dataset.train.y, return_index=True)[1]
        labels = np.asarray(self.y).ravel()[first_rows] if classes is None else np.asarray(list(classes))
        return labels if len(labels) == count else None

    def _declared(self, given: Mapping[str, Any]) -> list[Any]:
        """Where labels are the numbers of some of a model's outputs, it has declared the classes."""
        classes, model, pretrained = given["classes"], given["model"], given["pretrained"]
        if isinstance(classes, str | set) or not (classes is None or hasattr(classes, "__iter__")):
            raise InputError(
                f"classes is {classes!r}, but must be a list of labels, in the order of the logits."
            )
        if classes is not None:
            return np.asarray(list(classes)).tolist()
        is_whole = is_module(model) and (not isinstance(model, type) or len(required_arguments(model)) < 2)
        is_encoded = given.get("encode", self._frame.needs_encoding) or given["encoder"] not in (None, "")
        has_numbers = (
            given["task"] == "classification"
            and not given.get("binary")
            and getattr(self.y, "dtype", np.dtype(object)).kind in "iuf"
        )
        if (
            not (is_whole and has_numbers)
            or is_encoded
            or self._frame.needs_encoding
            or given["model_args"]
            or isinstance(self.x, Mapping)
        ):
            return []
        if (key := (id(model), pretrained)) not in self._outputs:
            x = arrays.network_inputs(arrays.as_array(self.x, "the data")[:1], "the data")
            trace = models.from_flax(
                model, x, pretrained=pretrained and isinstance(model, linen.Module | nnx.Module)
            ).trace
            self._outputs[key] = trace.output.size if trace else 0
        outputs, occurring = np.arange(self._outputs[key]), np.unique(np.asarray(self.y))
        lacks_some = 1 < len(occurring) < len(outputs) and np.isin(occurring, outputs).all()
        return outputs.tolist() if lacks_some else []


def _with_training(given: dict[str, Any], started: Started) -> dict[str, Any]:
    """Fills in the arguments for the posterior that the caller has left to us."""
    named = {name: value for name, value in given.items() if value is not None or name not in _UNTUNED}
    config = {PATHS[name]: value for name, value in (_UNTUNED | named).items()}
    tuned = self_tuning(config, {PATHS[name] for name in named}, started.may_tune_itself)
    return _UNTUNED | {name: tuned[path] for name, path in PATHS.items() if path in tuned} | named


def _method(
    given: Mapping[str, Any], defaults: Mapping[str, Any], of: Mapping[Any, dict[str, Any]]
) -> Method:
    for name in ("model_args", "objective_args", "method_args"):
        if not isinstance(given.get(name) or {}, Mapping):
            raise InputError(f"{name} must be a dictionary, such as {{'rank': 4}}.")
    if is_method(given["model"]):
        for name, value in given.items():
            if (
                name != "model"
                and is_for_networks(name)
                and (name not in defaults or value != defaults[name])
            ):
                raise InputError(
                    f"{name} has no effect on a method of your own. Make it a field of that class."
                )
        from pacbayes_jax._methods.own_method import with_hyper_parameters

        return with_hyper_parameters(given["model"], given.get("method_args") or {})
    if given.get("method_args"):
        raise InputError("method_args are for a Method of your own, in place of the model.")
    model, prior, train = Model(**of[Model]), Prior(**of[Prior]), Train(**of[Train])
    return PacBayes(
        **of[PacBayes],
        model=model,
        prior=prior,
        train=train,
        posterior=Form(**of[Form]),
        network=Fixed(**of[Fixed]),
        rates=Rates(**of[Rates]),
    )
