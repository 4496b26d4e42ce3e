"""What `fit` does, step by step."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np

from pacbayes_jax._api.arguments import is_method
from pacbayes_jax._api.fitting import Fitting, diverged
from pacbayes_jax._api.results import Fitted
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods import encoding
from pacbayes_jax._methods.evidence import Failure
from pacbayes_jax._methods.interface import recorded
from pacbayes_jax._methods.pac_bayes import protocol
from pacbayes_jax._methods.pac_bayes.measuring import measured
from pacbayes_jax._methods.pac_bayes.runs import Runs
from pacbayes_jax._methods.predictors import network_inputs
from pacbayes_jax.certificates._network import Examples
from pacbayes_jax.data._packing import packed
from pacbayes_jax.training import _driver, _recipe
from pacbayes_jax.training._noise import noise_pool


class Trainer:
    """What `fit` does, for your own loop: `init`, then `step` as often as you like, then `certify`.

    Making one splits the examples and learns the prior.

    Args:
        model: The network, as for `fit`.
        x: The examples, along the first axis.
        y: One target for each example.
        groups: Which rows belong together, as for `fit`.
        **options: Any other argument of `fit` but `workdir`.
    """

    def __init__(self, model: Any, x: Any, y: Any, *, groups: Any = None, **options: Any) -> None:
        if is_method(model):
            raise InputError("A Trainer trains a network. Give a Method of your own to fit.")
        self._fitting = Fitting(model, x, y, groups, options)
        self._started = time.monotonic()
        self._certified = 0
        self._problem = problem = self._fitting.problem
        [centre] = Runs([problem]).centres()
        if isinstance(centre, _driver.Diverged):
            raise diverged(Failure(*centre))
        stage = protocol.main_stage(problem, centre.weights, protocol.main_data(problem))
        self._stage, self._pool = stage._replace(run=jax.device_put(stage.run)), noise_pool(stage.run.prior)
        self._encoder = encoding.encoder_for(problem.settings.encoder) if problem.splits.encoder else None

    def init(self) -> Any:
        """Returns the first state, whose posterior is the prior. It is a pytree, and otherwise opaque."""
        return _recipe.initial_state(self._stage.recipe, self._stage.run)

    def step(self, state: Any, batch: tuple[Any, Any] | None = None) -> tuple[Any, jax.Array]:
        """Takes one step of the posterior's training.

        Args:
            state: The state from `init`, or from the last step. It stays usable.
            batch: Examples and their targets, like `x` and `y`. Any batch is valid. Without one, a batch is
                sampled from the bound examples.

        Returns:
            The next state, and the objective as a scalar, which is no bound.
        """
        recipe, data = self._stage.recipe, self._stage.data
        if batch is not None:
            if self._problem.method.is_plain:
                raise InputError(
                    "A plain network must never see a bound example, so it takes no batch of yours."
                )
            data = self._examples(*batch)
            recipe = dataclasses.replace(recipe, batch_size=len(data.x))
        state = _recipe.step_once(recipe, self._stage.run, state, data, self._pool)
        return state, state.metrics.objective

    def certify(self, state: Any) -> Fitted:
        """Certifies the state's posterior. Each call draws afresh, and is one of the `num_candidates`.

        Args:
            state: Any state of this trainer.

        Returns:
            The certified network, as `fit` returns it.
        """
        problem, state = self._problem, jax.device_get(state)
        allowed = 1 if problem.method.is_plain else problem.settings.certificate.num_candidates
        if self._certified >= allowed:
            raise InputError(
                f"This trainer has certified its {allowed} candidates. Choosing among more costs confidence, "
                "so declare num_candidates from the start."
            )
        position = _driver.Position(
            self._stage, state, time.monotonic() - self._started, int(state.diverged_at)
        )
        if isinstance(trained := _driver.outcome(position), _driver.Diverged):
            raise diverged(Failure(*trained))
        self._certified += 1
        return self._fitting.result(*recorded(problem, measured(problem, trained, True, self._certified - 1)))

    def _examples(self, x: Any, y: Any) -> Examples:
        inputs, like = self._problem.sample.inputs, self._problem.bound_set.y
        x, _ = network_inputs(x, inputs, self._problem.splits.preprocessing, self._encoder)
        if inputs.classes:
            is_class = np.asarray(y).reshape(-1, 1) == self._fitting.labels
            if len(is_class) != len(x) or not is_class.any(axis=1).all():
                raise InputError("A batch needs one label for each example, each among the labels of y.")
            return Examples(x, is_class.argmax(axis=1))
        y = packed(y, inputs.target_packing, "y") if inputs.target_packing else np.asarray(y)
        if y.size != len(x) * like[0].size or y.dtype.kind not in "biuf":
            raise InputError(
                f"A batch needs one target of shape {like.shape[1:]} for each example, in numbers."
            )
        y = (y - inputs.target_scaling.centre) / inputs.target_scaling.spread if inputs.target_scaling else y
        return Examples(x, y.reshape(len(x), *like.shape[1:]).astype(like.dtype))
