"""The edge between a config and the library's settings, which each run crosses once."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from pacbayes_jax._base import user_code
from pacbayes_jax._base.settings import plain
from pacbayes_jax._methods.function_space.settings import FunctionSpaceSettings
from pacbayes_jax._methods.given.settings import GivenSettings
from pacbayes_jax._methods.own_method import hyper_parameters, with_hyper_parameters
from pacbayes_jax._methods.pac_bayes.method import PacBayes
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax._methods.source import Source
from pacbayes_jax._runs.config.fields import Fields, completed, is_storable, pinned
from pacbayes_jax._runs.config.identity import run_id
from pacbayes_jax._runs.datasets import load_dataset
from pacbayes_jax.data._dataset import Dataset


@dataclasses.dataclass
class Spec:
    """One run: the config that identifies it and, from a Python caller, its settings and its examples."""

    config: Fields
    given: Settings | None = None
    load: Callable[[Settings], Dataset] = load_dataset

    @functools.cached_property
    def id(self) -> str:
        return run_id(self.config)

    @functools.cached_property
    def settings(self) -> Settings:
        settings = self.given or settings_of(self.config)
        return dataclasses.replace(
            settings, encoder=dataclasses.replace(settings.encoder, planned_hash=self.config["code"])
        )

    @property
    def has_users_data(self) -> bool:
        """People edit their data, and must not get the result of what it was before."""
        return bool(self.config["data.path"] or self.given)

    def fingerprint(self) -> str:
        return self.load(self.settings).fingerprint()

    def problem(self) -> Any:
        """Returns the `Problem`, or the subclass of it that the method has."""
        return self.settings.method.prepare(Source(self.settings, self.load(self.settings)))


def settings_of(config: Mapping[str, Any]) -> Settings:
    """Imports a user's own method, and no other code. A field for code may hold the object itself."""
    if config["method"]:
        method = with_hyper_parameters(user_code.load(config["method"]), _under("method_args.", config))
    elif config["space"] == "functions":
        from pacbayes_jax._methods.function_space.method import FunctionSpace  # Training needs no GP.

        method = _built(FunctionSpace, config)
    elif config["space"] == "predictor":
        from pacbayes_jax._methods.given.method import GivenPredictor

        method = _built(GivenPredictor, config)
    else:
        method = _built(PacBayes, config)
    return _built(Settings, config, method=method)


def data_settings(config: Mapping[str, Any]) -> Settings:
    """Returns enough to read a run's data, and imports none of its code."""
    return _built(Settings, config, method=None)


class Namer:
    """Gives the objects of a Python call their names in configs. Two objects never share one."""

    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}

    def name(self, value: Any) -> str:
        stem = user_code.name_of(value)
        if isinstance(value, str):
            return stem
        candidates = (stem, *(f"{stem}_{number}" for number in range(2, len(self.objects) + 2)))
        return next(name for name in candidates if self.objects.setdefault(name, value) is value)

    def config_of(self, settings: Settings) -> Fields:
        method = settings.method
        if isinstance(method, PacBayes):
            return pinned(completed(self._fields(settings) | self._fields(method)))
        if isinstance(method, FunctionSpaceSettings):
            return pinned(completed(self._fields(settings) | self._fields(method) | {"space": "functions"}))
        if isinstance(method, GivenSettings):
            return pinned(completed(self._fields(settings) | self._fields(method) | {"space": "predictor"}))
        own = {"method": self.name(type(method))} | self._keywords("method_args.", hyper_parameters(method))
        return pinned(completed(self._fields(settings) | own))

    def _fields(self, section: Any, prefix: str = "") -> Fields:
        found: Fields = {}
        for each in dataclasses.fields(section):
            value = getattr(section, each.name)
            if rule := each.metadata.get("rule"):
                found[prefix + each.name] = self.name(value) if rule.takes_code else value
            elif each.metadata.get("is_open"):
                found |= self._keywords(f"{prefix}{each.name}.", value)
            elif dataclasses.is_dataclass(each.default_factory):
                found |= self._fields(value, f"{each.name}.")
        return found

    def _keywords(self, prefix: str, values: Mapping[str, Any]) -> Fields:
        return {
            prefix + name: plain(value) if is_storable(plain(value)) else self.name(value)
            for name, value in values.items()
        }


def _built(section: Any, config: Mapping[str, Any], prefix: str = "", **values: Any) -> Any:
    for each in dataclasses.fields(section):
        if "rule" in each.metadata:
            values[each.name] = config[prefix + each.name]
        elif each.metadata.get("is_open"):
            values[each.name] = _under(f"{prefix}{each.name}.", config)
        elif dataclasses.is_dataclass(each.default_factory):
            values[each.name] = _built(each.default_factory, config, f"{each.name}.")
    return section(**values)


def _under(prefix: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """An object from a Python call was stored by its name alone, so whatever is supplied must bring it."""
    return {
        path.removeprefix(prefix): value
        for path, value in config.items()
        if path.startswith(prefix)
        and value is not None
        and not (isinstance(value, str) and value.startswith(user_code.FROM_PYTHON))
    }
