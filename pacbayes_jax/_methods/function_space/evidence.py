"""A function-space bound as numbers and in words, with each figure marked as a guarantee or an estimate."""

import dataclasses
import statistics
from collections.abc import Sequence

from pacbayes_jax._methods.evidence import Evidence, Sample, Search
from pacbayes_jax.bounds._realizable import log_trees
from pacbayes_jax.bounds._statement import Statement, rounded_up
from pacbayes_jax.gp._certificate import KernelCertificate, restated
from pacbayes_jax.gp._marginal.methods import shortfall_notes
from pacbayes_jax.gp._sgd import SgdRun

_NAMES = {"smc": "EP", "ep": "EP", "laplace": "Laplace's method"}


@dataclasses.dataclass(frozen=True)
class KernelEvidence(Evidence):
    """`networks` are the finite ones that SGD trained for comparison.

    Unless it `knows_drawing`, a sampled kernel may have been drawn in any of the `DRAWINGS`.
    """

    certificate: KernelCertificate
    networks: tuple[SgdRun, ...] = ()
    knows_drawing: bool = True

    @property
    def fitted(self) -> list[SgdRun]:
        return [each for each in self.networks if each.train_error == 0]

    @property
    def sgd_test_error(self) -> float | None:
        errors = [each.test_error for each in self.fitted if each.test_error is not None]
        return statistics.fmean(errors) if errors else None

    @property
    def search(self) -> Search:
        return Search(self.certificate.num_priors)

    def paying_for(self, search: Search, sample: Sample) -> "KernelEvidence":
        return dataclasses.replace(self, certificate=restated(self.certificate, num_priors=search.num_priors))

    def statements(self, sample: Sample) -> list[Statement]:
        found, notes = self.certificate, tuple(self._notes(sample))
        deltas: tuple[float, ...] = (found.delta, found.gamma, found.delta_mc)
        name, claim = "rigorous bound", self._claim("a function drawn from", found.bound)
        if not found.rigorous:
            name, deltas = "estimated bound (NOT rigorous)", ()
            claim = (
                f"{_NAMES[found.method]} only estimates ln P, and may overstate it. "
                "Set gp.method=smc for a guarantee."
            )
        stated = Statement(name, found.bound, "posterior draw", deltas, claim, notes=notes)
        stated = dataclasses.replace(stated, detail=self._marginal(), test_error=found.test_error)
        if (bound := found.posterior_bound) is None:
            return [stated]
        of_particle = self._claim("the particle, which sequential Monte Carlo drew from", found.bound)
        claim, terms = self._claim("a function drawn from", bound), "the paper's Theorem 1"
        theorem = Statement("posterior bound", bound, "posterior draw", deltas, claim, notes=notes)
        return [
            dataclasses.replace(stated, predictor="particle", claim=of_particle),
            dataclasses.replace(theorem, terms=terms, test_error=found.posterior_test_error),
        ]

    def remarks(self, sample: Sample) -> tuple[str, str]:
        if (of_mean := self.certificate.mean_test_error) is None:
            return "", ""
        of_sgd = ""
        if self.sgd_test_error is not None:
            error, count = self.sgd_test_error, len(self.fitted)
            of_sgd = f", nor networks trained by SGD (mean of {count}), which err on {error:.4f}"
        return "", f"The bound does not cover the posterior's mean, which errs on {of_mean:.4f}{of_sgd}."

    def certificate_for(self, statements: Sequence[Statement]) -> KernelCertificate:
        return dataclasses.replace(
            self.certificate, assumptions=statements[0].assumptions, notes=statements[0].notes
        )

    def _claim(self, subject: str, bound: float) -> str:
        found, menu = self.certificate, "were not chosen by comparing runs on them"
        if found.num_priors > 1:
            menu = f"are one of {found.num_priors:,} choices fixed in advance"
        taught, examples = "", "examples"
        if found.prior_size:
            taught, examples = f" that {found.prior_size:,} examples taught", "other examples"
        return (
            f"{subject} the Gaussian process{taught}, given that it fits all {found.m:,} {examples}, "
            f"misclassifies at most {rounded_up(bound):.2%} of new ones. This assumes that all are drawn "
            f"independently from one distribution, and that the kernel and settings {menu}."
        )

    def _marginal(self) -> str:
        found = self.certificate
        state = "converged" if found.converged else "NOT CONVERGED, so the bound may be loose,"
        approximation = f"estimate by {_NAMES[found.method]} ({state} after {found.iterations} iterations)"
        rows = [(found.log_approximation, approximation)]
        if found.rigorous:
            rows += [
                (found.log_estimate, "estimate by sequential Monte Carlo"),
                (found.log_marginal, "rigorous lower limit, which Theorem 1 uses"),
            ]
        heading = f"ln P, with the {found.likelihood} likelihood and a jitter of {found.jitter:g}:"
        lines = [heading, *(f"  {value:10,.1f}  {label}" for value, label in rows)]
        if found.num_classes > 2:
            cost = f"costs {log_trees(found.num_classes):.1f} nats"
            chosen = "the prior's examples chose" if found.prior_size else cost
            lines.append(f"It sums over a tree of the {found.num_classes} classes, which {chosen}.")
        return "\n".join(lines)

    def _notes(self, sample: Sample) -> list[str]:
        found = self.certificate
        notes = shortfall_notes(found.log_estimate, found.log_approximation)
        if found.draws:
            notes.append(
                f"The bound is for the kernel that {found.draws:,} draws gave. Its sampling error is about "
                f"{found.sampling_error:.1%}."
            )
        if sample.corruption:
            random = "fair coins" if found.num_classes == 2 else "random classes"
            notes.append(f"Errors are against corrupted labels: {sample.corruption:.0%} are {random}.")
        if unfitted := len(self.networks) - len(self.fitted):
            notes.append(
                f"{unfitted} of {len(self.networks)} networks did not reach zero training "
                "error, and are left out. Raise sgd.max_epochs or sgd.width, or change sgd.learning_rate."
            )
        return notes
