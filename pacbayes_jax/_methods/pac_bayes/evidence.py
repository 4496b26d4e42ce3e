"""The bounds of a trained run, as numbers. Each is in the units of the task's loss."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pacbayes_jax._methods.evidence import Evidence, Sample, Search
from pacbayes_jax._methods.pac_bayes.fixed_network import FixedBound, holdout_limit
from pacbayes_jax.bounds._inequalities import Certificate, HoldoutBound, after_search
from pacbayes_jax.bounds._statement import Statement

if TYPE_CHECKING:
    from pacbayes_jax._methods.rates.evidence import RatesEvidence


class TestErrors(NamedTuple):
    stochastic: float | None = None
    mean: float | None = None
    ensemble: float | None = None


class AsPublished(NamedTuple):
    """What the released procedure reports, and the certificate that does hold for its posterior."""

    last_objective: float
    mean_objective: float
    kl_to_moved_prior: float
    true_certificate: Certificate


@dataclasses.dataclass(frozen=True)
class NetworkEvidence(Evidence):
    """docs/reference/runs.md describes each field."""

    certificate: Certificate | None = None
    holdout: HoldoutBound | None = None
    network: FixedBound | None = None
    as_published: AsPublished | None = None
    test_error: TestErrors = dataclasses.field(default_factory=TestErrors)
    model: Mapping[str, Any] | None = None
    initialisation: str = "own"
    kl_checked: bool = True
    prior_scales: Mapping[str, float] | None = None
    rates: "RatesEvidence | None" = None

    @property
    def search(self) -> Search:
        if certificate := self.certificate:
            return Search(certificate.num_priors // certificate.scale_choices, certificate.num_candidates)
        return Search(self.holdout.num_priors if self.holdout else 1)

    def paying_for(self, search: Search, sample: Sample) -> "NetworkEvidence":
        certificate, holdout, scale = self.certificate, self.holdout, sample.measure.scale
        if certificate:
            whole = search._replace(num_priors=search.num_priors * certificate.scale_choices)
            certificate = in_units(after_search(in_units(certificate, 1 / scale), **whole._asdict()), scale)
        return dataclasses.replace(
            self,
            certificate=certificate,
            holdout=holdout
            and holdout_limit(holdout.errors, holdout.n, sample, holdout.delta, search.num_priors),
            network=self.network and self.network.paying_for(search, sample),
            rates=self.rates and self.rates.paying_for(search, sample),
        )

    def rates_of_predictor(self) -> "RatesEvidence | None":
        return self.rates

    def statements(self, sample: Sample) -> list[Statement]:
        from pacbayes_jax._methods.pac_bayes.statements import statements_of  # Not until they are shown.

        return statements_of(self, sample)

    def remarks(self, sample: Sample) -> tuple[str, str]:
        from pacbayes_jax._methods.pac_bayes.statements import remarks_on

        return remarks_on(self, sample)

    def certificate_for(self, statements: Sequence[Statement]) -> Certificate | None:
        return self.certificate


def in_units(certificate: Certificate, factor: float) -> Certificate:
    return dataclasses.replace(
        certificate,
        bound=factor * certificate.bound,
        empirical_risk=factor * certificate.empirical_risk,
        empirical_risk_upper=factor * certificate.empirical_risk_upper,
        mc_variance=certificate.mc_variance and factor**2 * certificate.mc_variance,
        mc_geometric=certificate.mc_geometric and factor * certificate.mc_geometric,
    )
