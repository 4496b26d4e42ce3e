"""Where a given predictor's outputs come from. These are the flags of `pacbayes certify`."""

from dataclasses import dataclass, field

from pacbayes_jax._base.settings import Section, setting
from pacbayes_jax._methods.rates.settings import Rates


@dataclass(frozen=True)
class Location(Section):
    prefix = "predictor."
    name: str = setting("", "a name")
    file: str = setting("", "an ONNX file's path")
    prediction: str = setting("", "a column's name or position")
    score: str = setting("", "a column's name or position")
    copy_of: str = setting("", "a run's folder")


@dataclass(frozen=True)
class GivenSettings(Section):
    predictor: Location = field(default_factory=Location)
    rates: Rates = field(default_factory=Rates)

    @property
    def needs_scores(self) -> bool:
        is_classifier = not self.rates.at_least.startswith("coverage")
        return bool(self.rates.threshold or (self.rates.at_least and is_classifier))
