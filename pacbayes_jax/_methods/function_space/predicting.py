"""What a function-space run keeps of its function, and how it then labels new examples."""

import dataclasses
import functools

import numpy as np

from pacbayes_jax._base.code_hashes import code_hash
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.user_code import is_named_code
from pacbayes_jax._methods import encoding
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.function_space.evidence import KernelEvidence
from pacbayes_jax._methods.function_space.preparing import as_inputs, kernel_for, workspace_of
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._methods.predictors import Predictor
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax.gp._certificate import KernelCertificate
from pacbayes_jax.gp._marginal.orthant import Noise
from pacbayes_jax.gp._posterior import Posterior
from pacbayes_jax.gp._predictor import KernelPredictor
from pacbayes_jax.models._comparison import Match


def stored_posterior(found: KernelCertificate, arrays: Arrays) -> Posterior:
    return Posterior.stored(arrays, found.prior_size, Noise(found.likelihood, found.jitter))


@dataclasses.dataclass(kw_only=True)
class FunctionPredictor(Predictor):
    certificate: KernelCertificate

    def outputs(self, x: np.ndarray, predictor: str, seed: int | None) -> np.ndarray:
        """Marks each example's class, since a draw has no logits."""
        found = self._process.classes(x, predictor, seed, as_inputs)
        return found[:, None] == np.arange(len(self.inputs.classes))

    @functools.cached_property
    def _process(self) -> KernelPredictor:
        posterior = stored_posterior(self.certificate, self.arrays)
        x, signature = as_inputs(self.arrays["examples"]), self.arrays["kernel_signature"]
        return KernelPredictor(
            kernel_for(self.settings, x), x, posterior, signature, workspace_of(self.settings)
        )


def function_predictor(settings: Settings, record: Record, arrays: Arrays, code: str) -> FunctionPredictor:
    """`code` is the run's hash of the files that it named. The kernel's values are checked on first use."""
    assert isinstance(record.evidence, KernelEvidence)
    found, inputs = record.evidence.certificate, record.sample.inputs
    if found.posterior_bound is None or inputs is None:
        cause = "it is from an earlier release" if found.rigorous else f"gp.method is {found.method}"
        raise InputError(
            f"This run holds a bound that keeps no predictor, since {cause}. Run it again with "
            "gp.method=smc, in a new folder."
        )
    encoder = encoding.encoder_for(settings.encoder, inputs.encoder) if inputs.encoder else None
    named = list(filter(is_named_code, (settings.method.kernel.name, settings.encoder.name)))
    is_edited = code and is_named_code(settings.method.kernel.name) and not code.startswith(code_hash(named))
    match = Match.EDITED if is_edited else Match.SAME
    return FunctionPredictor(settings, record, inputs, arrays, encoder, match, certificate=found)
