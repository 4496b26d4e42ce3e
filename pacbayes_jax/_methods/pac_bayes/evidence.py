"""The bounds of a trained run, as numbers and in words. Each is in the units of the task's loss."""

import dataclasses
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from pacbayes_jax._methods.evidence import Evidence, Sample, Search
from pacbayes_jax._methods.pac_bayes.fixed_network import FixedBound, holdout_limit, holdout_statement
from pacbayes_jax.bounds._inequalities import Certificate, HoldoutBound, after_search
from pacbayes_jax.bounds._statement import Statement, paragraph, rounded_up

AVERAGED_MINIBATCHES = 200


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

    @property
    def search(self) -> Search:
        if self.certificate:
            return Search(self.certificate.num_priors, self.certificate.num_candidates)
        return Search(self.holdout.num_priors if self.holdout else 1)

    def paying_for(self, search: Search, sample: Sample) -> "NetworkEvidence":
        certificate, holdout, scale = self.certificate, self.holdout, sample.measure.scale
        return dataclasses.replace(
            self,
            certificate=certificate
            and in_units(after_search(in_units(certificate, 1 / scale), **search._asdict()), scale),
            holdout=holdout
            and holdout_limit(holdout.errors, holdout.n, sample, holdout.delta, search.num_priors),
            network=self.network and self.network.paying_for(search, sample),
        )

    def statements(self, sample: Sample) -> list[Statement]:
        has_prior, network = self.certificate is not None, self.network
        found = [self._stochastic(self.certificate, sample)] if self.certificate else []
        if network:
            found.append(network.statement(sample, has_prior))
        if self.holdout and not (network and network.method == "holdout"):
            statement = holdout_statement(
                self.holdout, sample, "prior mean" if has_prior else "mean", has_prior
            )
            found.append(
                statement if has_prior else dataclasses.replace(statement, test_error=self.test_error.mean)
            )
        return found

    def remarks(self, sample: Sample) -> tuple[str, str]:
        if published := self.as_published:
            return _not_a_certificate(published), ""
        if self.certificate or self.holdout:
            return "", ""
        error = self.test_error.mean
        return (
            "No PAC-Bayes certificate: sgd trains a plain network, and this one saw every example.\n"
            "For a hold-out bound, set prior.fraction.",
            ""
            if error is None
            else f"Its test error is {sample.measure.estimate(error)}, which is only an estimate.",
        )

    def certificate_for(self, statements: Sequence[Statement]) -> Certificate | None:
        return self.certificate

    def _stochastic(self, certificate: Certificate, sample: Sample) -> Statement:
        bound, upper = (
            rounded_up(each, sample.measure.scale)
            for each in (certificate.bound, certificate.empirical_risk_upper)
        )
        empirical = Decimal(sample.measure.estimate(certificate.empirical_risk))
        claim = (
            "the stochastic network, which draws fresh weights for each prediction, "
            f"{sample.errs_at_most(certificate.bound)} "
            f"{sample.assuming(certificate.n, certificate.num_priors, 'prior')}"
        )
        detail = f"""\
    {empirical:f}  empirical error on the bound examples{sample.over_groups}
  + {upper - empirical:f}  Monte Carlo slack ({certificate.mc_terms:,} independent weight draws)
  + {bound - upper:f}  complexity (KL = {certificate.kl:,.1f} nats)
  = {bound:f}  certificate"""
        return Statement(
            "risk certificate",
            certificate.bound,
            "stochastic",
            (certificate.delta, certificate.delta_mc),
            claim,
            detail=detail,
            terms=f"{empirical:f} empirical error + {upper - empirical:f} Monte Carlo slack + "
            f"{bound - upper:f} complexity, KL = {certificate.kl:,.1f} nats",
            test_error=self.test_error.stochastic,
        )


def in_units(certificate: Certificate, factor: float) -> Certificate:
    return dataclasses.replace(
        certificate,
        bound=factor * certificate.bound,
        empirical_risk=factor * certificate.empirical_risk,
        empirical_risk_upper=factor * certificate.empirical_risk_upper,
        mc_variance=certificate.mc_variance and factor**2 * certificate.mc_variance,
    )


def _not_a_certificate(published: AsPublished) -> str:
    true = published.true_certificate
    text = (
        "The released procedure reports its training objective as the bound. That is "
        f"{published.last_objective:.4f} on the last minibatch, and the figure above on average over "
        f"{AVERAGED_MINIBATCHES}. It trains the prior on the bound examples, so its KL of "
        f"{published.kl_to_moved_prior:,.1f} nats guarantees nothing. Against the initial prior the KL is "
        f"{true.kl:,.1f} nats, and the same posterior's true certificate, uncorrected for any search, is "
        f"{rounded_up(true.bound)}."
    )
    return f"NOT A CERTIFICATE: {published.mean_objective:.4f}\n\n{paragraph(text)}"
