"""Trains and certifies a user's module from Python."""

import dataclasses
import inspect
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from pacbayes_jax._api.arguments import Call
from pacbayes_jax._api.same_code import require_same_code
from pacbayes_jax._base.errors import InputError, RunError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._experiment import encoding, single
from pacbayes_jax._experiment.config.fields import Fields, pinned
from pacbayes_jax._experiment.methods.interface import Record
from pacbayes_jax._experiment.methods.weights import parts, protocol, results
from pacbayes_jax._experiment.methods.weights.fitted import Fitted, Parts, network_inputs, typed_labels
from pacbayes_jax._experiment.methods.weights.inputs import Inputs
from pacbayes_jax._experiment.methods.weights.method import checked_inputs, prepared
from pacbayes_jax._experiment.methods.weights.runs import Runs
from pacbayes_jax._experiment.store.folder import RunFolder
from pacbayes_jax._experiment.store.stored import rules_of
from pacbayes_jax._experiment.sweep.standing import standing
from pacbayes_jax.certificates import NoiseFamily
from pacbayes_jax.certificates._network import Examples
from pacbayes_jax.training import _driver, _recipe
from pacbayes_jax.training._noise import noise_pool


def fit(
    model: Any,
    x: Any,
    y: Any,
    *,
    classes: Sequence[Any] | None = None,
    groups: Any = None,
    independent: bool = False,
    class_weight: str | None = None,
    per_class: bool = False,
    encoder: str | os.PathLike[str] | Callable[[Any], Any] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    seed: int = 0,
    prior_fraction: float = 0.5,
    prior_scale: float = 0.01,
    prior_steps: int = 1000,
    prior_learning_rate: float = 0.03,
    prior_optimizer: Any = "sgd",
    steps: int = 1000,
    learning_rate: float = 0.001,
    optimizer: Any = "sgd",
    batch_size: int = 128,
    objective: str | Callable[..., Any] = "pb_quad",
    noise: str | NoiseFamily = "gaussian",
    trainable: str = "",
    pretrained: bool = False,
    test_fraction: float = 0.0,
    delta: float = 0.025,
    delta_mc: float = 0.01,
    num_priors: int = 1,
    num_candidates: int = 1,
    mc_terms: int = 0,
    progress: bool = True,
    **settings: Any,
) -> Fitted:
    """Trains a stochastic copy of a classifier, and proves a bound on its error.

    Args:
        model: A Linen module, an NNX module, a function from `rngs` to an NNX module, or the name of a
            shipped model such as "mlp". It maps a batch to logits, and is never changed. Its weights are
            drawn afresh unless `pretrained` is set.
        x: The examples, along the first axis of an array or a DataFrame. uint8 is divided by 255.
            Nothing about them may have been fitted to these examples, their scaling included. A DataFrame
            with text, categories or missing values is standardised and encoded by the prior's rows, and
            `encode=True` does that for one of plain numbers too.
        y: One label for each example, of any type.
        classes: The list of classes, declared in advance, in the order of the logits. Without it they are
            the sorted labels of `y`, and the bound covers only those. If the labels are the numbers of the
            model's outputs, every output is a class either way.
        groups: Which rows belong together, such as one patient's: one value of any type for each example,
            or the name of a DataFrame's column, which is then no input. Groups are split whole, the bound
            counts them, and it is on the error for a random row of a new group.
        independent: Your word that the examples are independent draws, though they look dependent, as copies,
            a repeated identifier or a time series do. Without it those stop the run. It is printed as an
            assumption.
        class_weight: "balanced" makes every class weigh the same in training, however rare it is.
        per_class: Whether to bound each class's error too, for the fixed network. The bounds hold together.
            With groups, each is an average over the groups that have the class.
        encoder: A frozen encoder, whose features `model` then takes: a Hugging Face model's name, its local
            folder, or a function from a batch of examples to their features. It must never have seen these
            examples. `x` may then also be a list of texts, of pictures' `pathlib.Path`s or of Pillow
            pictures, or a DataFrame whose column `text=` is encoded.
        workdir: A local folder for checkpoints, metrics and the result. The same call then resumes a run
            that was stopped, or reads one that has finished.
        seed: Decides the splits, the initialisation and all noise.
        prior_fraction: The share of the examples that learns the prior's centre. 0 makes it data-free.
        prior_scale: The scale of the prior's noise on each weight.
        prior_steps: The number of steps that the centre is trained for.
        prior_learning_rate: The learning rate of the centre's training.
        prior_optimizer: The centre's optimiser, in any of the forms that `optimizer` takes.
        steps: The number of steps that the posterior is trained for. Its learning rate has decayed to 0 by
            then.
        learning_rate: The learning rate of the posterior's training.
        optimizer: The name of an optax optimiser, such as "adam"; a function from a learning rate to an
            optax transformation; or a transformation itself, which then sets its own rate.
        batch_size: The size of a minibatch, for the centre and for the posterior.
        objective: The name of a shipped objective, or a function from (loss, kl, n) to a scalar.
        noise: "gaussian", "laplace", or your own `NoiseFamily`.
        trainable: A regular expression. Only the parameters whose paths it matches are trained, and random.
        pretrained: Your word that the model's weights never saw these examples. The prior starts from them.
            Pass a Linen module as `model.bind(variables)`.
        test_fraction: The share of the examples that is kept for test errors.
        delta: The chance that the PAC-Bayes bound fails.
        delta_mc: The chance that the Monte Carlo limit fails.
        num_priors: The number of calls, with other seeds, models or priors, that you may choose among.
        num_candidates: The number of posteriors that you may certify and choose among.
        mc_terms: The number of weight draws for the Monte Carlo limit. 0 chooses it for you.
        progress: Whether to show progress bars on standard error.
        **settings: Any other config field, under the last part of its name: `hidden` is `model.hidden` and
            `p_min` is `train.p_min`. The prior's fields start with `prior_`, `data.seed` is `data_seed`, and
            `network.method` is `network_method`. The encoder's fields start with `encoder_`.

    Returns:
        The certified network, with `.certificate`, `.predict(x)` and `.save(dir)`.

    Raises:
        ValueError: The input is bad, and the message says how.
        RuntimeError: Training diverged.
    """
    given = locals()
    stored = {} if workdir is None else rules_of(local_path(workdir, "workdir"))
    problem = _Problem(model, x, y, groups, {name: given[name] for name in DEFAULTS} | settings, stored)
    config, inputs = problem.config, problem.inputs
    if workdir is None:
        runs = Runs([(config, None)], inputs)
        result, arrays = next(runs.finish(runs.centres()))
        if result["diverged"]:
            raise _diverged(**result["diverged"])
        return problem.fitted(result, arrays)
    folder = RunFolder(local_path(workdir, "workdir"))
    folder.finished_result(config)  # It refuses another run's folder before anything is written there.
    require_same_code(folder, config, inputs)
    result = single.run(config, folder.path, prepared(config, inputs))
    return problem.fitted(standing(folder.path, result), folder.read_weights())


DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(fit).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name not in ("groups", "workdir")
}


class Trainer:
    """What `fit` does, for your own loop: `init`, then `step` as often as you like, then `certify`.

    Making one splits the examples and learns the prior.

    Args:
        model: The classifier, as for `fit`.
        x: The examples, along the first axis.
        y: One label for each example.
        groups: Which rows belong together, as for `fit`.
        **options: Any other argument of `fit` but `workdir`.
    """

    def __init__(self, model: Any, x: Any, y: Any, *, groups: Any = None, **options: Any) -> None:
        self._problem, self._started = _Problem(model, x, y, groups, DEFAULTS | options, {}), time.monotonic()
        config, inputs = self._problem.config, self._problem.inputs
        [centre] = Runs([(config, None)], inputs).centres()
        if isinstance(centre, _driver.Diverged):
            raise _diverged(*centre)
        stage = protocol.main_stage(config, inputs, centre.weights, protocol.main_data(config, inputs))
        self._stage = stage._replace(run=jax.device_put(stage.run))
        self._blank, self._pool, self._certified = (
            results.blank(config, inputs),
            noise_pool(stage.run.prior),
            0,
        )

    def init(self) -> Any:
        """Returns the first state, whose posterior is the prior. It is a pytree, and otherwise opaque."""
        return _recipe.initial_state(self._stage.recipe, self._stage.run)

    def step(self, state: Any, batch: tuple[Any, Any] | None = None) -> tuple[Any, jax.Array]:
        """Takes one step of the posterior's training.

        Args:
            state: The state from `init`, or from the last step. It stays usable.
            batch: Examples and their labels, like `x` and `y`. Any batch is valid. Without one, a batch is
                sampled from the bound examples.

        Returns:
            The next state, and the objective as a scalar, which is no bound.
        """
        recipe, data = self._stage.recipe, self._stage.data
        if batch is not None:
            if parts.is_plain(self._problem.config):
                raise InputError(
                    "A plain network must never see a bound example, so it takes no batch of yours."
                )
            preprocessing = self._problem.inputs.splits.preprocessing
            x, _ = network_inputs(batch[0], self._blank["inputs"], preprocessing, self._problem.encoder)
            is_class = np.asarray(batch[1]).reshape(-1, 1) == self._problem.labels(self._blank)
            if len(is_class) != len(x) or not is_class.any(axis=1).all():
                raise InputError("A batch needs one label for each example, each among the labels of y.")
            recipe, data = (
                dataclasses.replace(recipe, batch_size=len(x)),
                Examples(x, is_class.argmax(axis=1)),
            )
        state = _recipe.step_once(recipe, self._stage.run, state, data, self._pool)
        return state, state.metrics.objective

    def certify(self, state: Any) -> Fitted:
        """Certifies the state's posterior. Each call draws afresh, and is one of the `num_candidates`.

        Args:
            state: Any state of this trainer.

        Returns:
            The certified network, as `fit` returns it.
        """
        config, state = self._problem.config, jax.device_get(state)
        allowed = 1 if parts.is_plain(config) else config["certificate.num_candidates"]
        if self._certified >= allowed:
            raise InputError(
                f"This trainer has certified its {allowed} candidates. Choosing among more costs confidence, "
                "so declare num_candidates from the start."
            )
        position = _driver.Position(
            self._stage, state, time.monotonic() - self._started, int(state.diverged_at)
        )
        if isinstance(trained := _driver.outcome(position), _driver.Diverged):
            raise _diverged(*trained)
        self._certified += 1
        return self._problem.fitted(
            *results.measured(config, self._problem.inputs, self._blank, trained, True, self._certified - 1)
        )


class _Problem:
    """A call's config and its checked inputs."""

    def __init__(
        self, model: Any, x: Any, y: Any, groups: Any, options: dict[str, Any], stored: Fields
    ) -> None:
        call, arguments = Call(x, y, groups, options["encoder"] not in (None, "")), options | {"model": model}
        self.config: Fields = pinned(call.config(arguments, stored))
        with call.explaining_width():
            self.inputs: Inputs = checked_inputs(self.config)
        self.encoder = encoding.encoder_for(self.config) if self.config["encoder.name"] else None
        self._labels = call.labels(arguments, self.inputs.classes, self.inputs.dataset.train.y)

    def labels(self, result: Record) -> np.ndarray:
        return typed_labels(result["inputs"]) if self._labels is None else self._labels

    def fitted(self, result: Record, arrays: results.Arrays) -> Fitted:
        posterior = results.distribution(arrays, "posterior", parts.family_for(self.config))
        source = Parts(arrays, self.inputs.network, posterior, result["inputs"], encoder=self.encoder)
        return Fitted(self.config, result, source, self.labels(result))


def _diverged(stage: str, step: int) -> RunError:
    rate = "prior_learning_rate" if stage == "prior" else "learning_rate"
    return RunError(f"Training diverged by step {step}, so there is no certificate. Lower {rate}.")
