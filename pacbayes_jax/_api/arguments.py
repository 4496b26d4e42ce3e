"""From the keyword arguments of `fit` and `sweep` to a config."""

import contextlib
import difflib
import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flax import linen, nnx

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.signatures import required_arguments
from pacbayes_jax._experiment.config.field import Role
from pacbayes_jax._experiment.config.fields import FIELDS, Fields, completed
from pacbayes_jax._experiment.config.user_code import Given
from pacbayes_jax._experiment.datasets import InMemory, white_level
from pacbayes_jax.data import _arrays, _user_arrays
from pacbayes_jax.data._dataset import Grouping
from pacbayes_jax.data._groups import UNNAMED, grouping_from
from pacbayes_jax.data._pictures import decoding as _pictures
from pacbayes_jax.data._tables import frames as _frames
from pacbayes_jax.data._tables import texts as _texts
from pacbayes_jax.data._tables.cells import position
from pacbayes_jax.models import from_flax
from pacbayes_jax.models._flax import is_module

_OF_FILES = (
    "name",
    "path",
    "label",
    "group",
    "ignore",
    "categorical",
    "header",
    "decimal",
    "separator",
    "rules",
    "dir",
)
_NOT_ARGUMENTS = ("code", "space", "runtime.kernel_cache", *(f"data.{name}" for name in _OF_FILES))
_REFUSED_SHAPE = re.compile(r"on examples of shape \((\d+),\)")
_RENAMED = {
    "model.name": "model",
    "data.seed": "data_seed",
    "network.method": "network_method",
    "encoder.name": "encoder",
}

# A field's argument is the last part of its path, with "prior_" or "encoder_" in front for those.
PATHS = {
    _RENAMED.get(path) or re.sub(r"^(prior|encoder)\.", r"\1_", path).rpartition(".")[2]: path
    for path, field in FIELDS.items()
    if field.space in ("", "weights") and path not in _NOT_ARGUMENTS
}


class Call:
    """The examples of one call, and the names that its models and functions get in configs."""

    def __init__(self, x: Any, y: Any, groups: Any = None, has_encoder: bool = False) -> None:
        x, groups, column = _without_group_column(x, groups)
        if (are_pictures := _pictures.are_pictures(x)) and not has_encoder:
            raise InputError('Pictures need an encoder, such as encoder="facebook/dinov2-small".')
        if not are_pictures and _texts.are_texts(x):
            if not has_encoder:
                raise InputError(
                    "The examples are texts. Give numbers, or an encoder, such as "
                    'encoder="sentence-transformers/all-MiniLM-L6-v2".'
                )
            x = _texts.as_frame(x, "text")
        self._x, self.y = None if are_pictures else _frames.numbers_of(x, "the data"), np.asarray(y)
        is_frame = _arrays.column_names(x) is not None
        x = x if is_frame or are_pictures else self._x
        _user_arrays.check_lengths((len(x),) if are_pictures else tuple(x.shape), self.y, "the data")
        x = list(x) if are_pictures else x
        self._pictures = (
            functools.cache(functools.partial(_pictures.pictures_of, x, False)) if are_pictures else None
        )
        self._encodes = is_frame and (self._x is None or bool(np.isnan(self._x).any()))
        self._has_only_gaps = self._encodes and _frames.has_only_numbers(x)
        self._categorical = ",".join(_frames.categorical_columns(x)) if is_frame else ""
        self._grouping = (
            Grouping() if groups is None else grouping_from(groups, len(self.y), column, "the data")
        )
        self._data = InMemory(x, self.y, self._grouping)
        self._given: list[Given] = []
        self._has_encoder = has_encoder
        self._outputs: dict[tuple[str, bool], int] = {}

    def config(self, arguments: Mapping[str, Any], stored: Mapping[str, Any] = {}) -> Fields:
        """`stored` holds the fields that a started folder keeps."""
        for name in arguments.keys() - PATHS.keys():
            guess = "".join(
                f" Did you mean {match}?" for match in difflib.get_close_matches(name, PATHS, n=1)
            )
            raise TypeError(f"There is no argument {name!r}.{guess} The arguments are: {', '.join(PATHS)}.")
        following = {
            "data_seed": arguments["seed"],
            "prior_batch_size": arguments["batch_size"],
            "encode": self._encodes,
        }
        given = {
            PATHS[name]: self._named(PATHS[name], value)
            for name, value in (following | dict(arguments)).items()
        }
        if given["train.class_weight"] is None:
            given["train.class_weight"] = ""
        given |= {"data.group": self._grouping.column, "data.categorical": self._categorical}
        data = self._data._replace(encoded_for_gaps=self._has_only_gaps and "encode" not in arguments)
        given["data.classes"] = tuple(map(str, self.declared(given).tolist()))
        count = len(given["data.classes"]) or len(set(self.y.ravel().tolist()))
        config = completed({"train.p_min": min(1e-3, 0.01 / count), **given, **stored})
        data = data._replace(x=self._pictures(white_level(config))) if self._pictures else data
        return config | {"data.name": Given("arrays", data)}

    def labels(
        self, arguments: Mapping[str, Any], classes: tuple[str, ...], numbers: np.ndarray
    ) -> np.ndarray | None:
        """Returns each class's label as the caller spelt it, if the examples or `classes` show them all."""
        if arguments["classes"] is not None:
            labels = np.asarray(_listed(arguments["classes"]))
        else:
            labels = self.y.ravel()[np.unique(numbers, return_index=True)[1]]
        return labels if len(labels) == len(classes) and not arguments.get("binary") else None

    def declared(self, given: Fields) -> np.ndarray:
        """Where labels are the numbers of some of a model's outputs, it has declared the classes."""
        if given["data.classes"] is not None:
            return np.asarray(_listed(given["data.classes"]))
        name, pretrained = given["model.name"], given["model.pretrained"]
        model = getattr(name, "value", None)
        is_whole = is_module(model) and (not isinstance(model, type) or len(required_arguments(model)) < 2)
        if self._x is None or given["data.encode"] or given["encoder.name"]:
            return np.empty(0)
        if self.y.dtype.kind not in "iuf" or not is_whole or given.get("data.binary"):
            return np.empty(0)
        if (name, pretrained) not in self._outputs:
            is_built = isinstance(model, linen.Module | nnx.Module)
            trace = from_flax(
                model, _arrays.network_inputs(self._x[:1], "the data"), pretrained=pretrained and is_built
            ).trace
            self._outputs[name, pretrained] = trace.output.size if trace else 0
        outputs, occurring = np.arange(self._outputs[name, pretrained]), np.unique(self.y)
        return (
            outputs
            if 1 < len(occurring) < len(outputs) and np.isin(occurring, outputs).all()
            else np.empty(0)
        )

    @contextlib.contextmanager
    def explaining_width(self) -> Iterator[None]:
        """Says where the shape comes from, if a model does not fit the encoded rows of a DataFrame."""
        try:
            yield
        except InputError as error:
            if self._x is not None or self._has_encoder or not (shape := _REFUSED_SHAPE.search(str(error))):
                raise
            raise InputError(
                f"The DataFrame's {self._data.x.shape[1]} columns are encoded as {shape[1]} inputs: one for "
                "each column of numbers, and one for each category in the prior's rows. For a model that "
                f"fits any width, give a Linen module, or a function that takes rngs and shape.\n{error}"
            ) from error

    def _named(self, path: str, value: Any) -> Any:
        if isinstance(value, os.PathLike) or (value is None and path == "encoder.name"):
            return os.fspath(value or "")
        if isinstance(value, str) or not FIELDS[path].roles & Role.CODE:
            return value
        if not any(each.value is value for each in self._given):
            self._given.append(given_as(value, taken=self._given))
        return next(each for each in self._given if each.value is value)


def given_as(value: Any, taken: Any = ()) -> Given:
    """Names an object for people to read. Nothing is ever imported by that name."""
    name = getattr(value, "__name__", type(value).__name__)
    stem = f"python:{name if name.isidentifier() else 'anonymous'}"
    candidates = (stem, *(f"{stem}_{number}" for number in range(2, len(taken) + 2)))
    return Given(next(each for each in candidates if each not in taken), value)


def _without_group_column(x: Any, groups: Any) -> tuple[Any, Any, str]:
    """Returns the inputs, the groups and their name. A column that holds the groups is no input."""
    names = _arrays.column_names(x)
    if isinstance(groups, str | int):
        if names is None:
            raise InputError(
                f"groups is {groups!r}, but x is no DataFrame, and has no such column. Give one group for "
                "each example."
            )
        place = position(str(groups), names, "groups")
        return *_arrays.cut_column(x, place), names[place]
    if names and hasattr(groups, "equals") and names.count(name := str(getattr(groups, "name", None))) == 1:
        others, column = _arrays.cut_column(x, names.index(name))
        if type(column) is type(groups) and column.to_list() == groups.to_list():
            return others, column, name
    return x, groups, UNNAMED


def _listed(classes: Any) -> list[Any]:
    if isinstance(classes, str | set) or not hasattr(classes, "__iter__"):
        raise InputError(f"classes is {classes!r}, but must be a list of labels, in the order of the logits.")
    return list(classes)
