"""Trains and certifies a user's module from Python, with no flags and no folder."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from pacbayes_jax._data import arrays, matching, user_arrays
from pacbayes_jax._errors import InputError, RunError
from pacbayes_jax._experiment import cautions, datasets, parts, results, stages
from pacbayes_jax._experiment.config import config_from
from pacbayes_jax._experiment.fitted import Fitted
from pacbayes_jax._experiment.inputs import check_settings, inputs_of
from pacbayes_jax._experiment.loop import Trained
from pacbayes_jax._nets import step
from pacbayes_jax._nets.families import NoiseFamily, users_family
from pacbayes_jax._nets.initialisers import DRAWINGS
from pacbayes_jax._nets.network import Examples, Network
from pacbayes_jax._nets.objectives import users_objective
from pacbayes_jax._nets.training_noise import noise_pool
from pacbayes_jax._nets.users_network import classifier, users_network
from pacbayes_jax._progress import progress_bar

_OBJECTIVES = ("pb_quad", "pb_lambda", "pb_kl", "pb_classic", "bbb")


def fit(model: Any, x: Any, y: Any, *, seed: int = 0, **options: Any) -> Fitted:
    """Trains a stochastic copy of a Flax classifier, and proves a bound on its error.

    The arguments are those of `Trainer`. The result has `.certificate`, `.predict(x)` and `.save(dir)`.
    """
    trainer = Trainer(model, x, y, seed=seed, **options)
    state = trainer.init()
    return trainer.certify(trainer._finished(trainer._stage, state))


class Trainer:
    """What `fit` does, for your own loop: `init`, then `step` as often as you like, then `certify`.

    Args:
        model: A Linen module, an NNX module, or a function from `rngs` to an NNX module. It maps a batch to
            logits, and is never changed. Its weights are drawn afresh unless `pretrained` is set.
        x: The examples, along the first axis. uint8 is divided by 255. Nothing about them may have been
            fitted to these examples, their scaling included.
        y: Their labels, of any type. The logits follow their sorted order.
        classes: The list of classes, declared in advance, in the order of the logits. Without it they are
            read from y, and the bound covers only those. If the labels are the numbers of the model's
            outputs, every output is a class either way.
        seed: Of the splits, the initialisation and all noise.
        prior_fraction: The share of the examples that learns the prior's centre. 0 is data-free.
        prior_scale: The scale of the prior's noise on each weight.
        prior_steps: Of the centre's training.
        prior_learning_rate: Of the centre's optimiser.
        prior_optimizer: The name of any optax optimiser, such as "adam".
        steps: Of the posterior's training. The learning rate has decayed to 0 by then.
        learning_rate: Of the posterior's optimiser.
        optimizer: Its name.
        batch_size: Of both.
        objective: "pb_quad", "pb_lambda", "pb_kl", "pb_classic", "bbb", or a function of (loss, kl, n).
        noise: "gaussian", "laplace", or your own `NoiseFamily`.
        trainable: A regular expression. Only parameters whose paths it matches are trained, and random.
        pretrained: Your word that the model's weights never saw these examples. The prior starts from them.
            Pass a Linen module as `model.bind(variables)`.
        test_fraction: The share of the examples that is kept for test errors.
        delta: The chance that the PAC-Bayes bound fails.
        delta_mc: The chance that the Monte Carlo limit fails.
        num_priors: How many calls, with other seeds, models or priors, you may choose this one among.
        num_candidates: How many posteriors you may certify and choose among, here or in other calls.
        mc_terms: Weight draws of the Monte Carlo limit. 0 means 10,000.
        progress: Whether to show progress bars on standard error.

    Raises:
        ValueError: For bad input.
    """

    def __init__(
        self,
        model: Any,
        x: Any,
        y: Any,
        *,
        classes: Sequence[Any] | None = None,
        seed: int = 0,
        prior_fraction: float = 0.5,
        prior_scale: float = 0.01,
        prior_steps: int = 1000,
        prior_learning_rate: float = 0.03,
        prior_optimizer: str = "sgd",
        steps: int = 1000,
        learning_rate: float = 0.001,
        optimizer: str = "sgd",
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
    ) -> None:
        if isinstance(objective, str) and objective not in _OBJECTIVES:
            raise InputError(
                f"objective is {objective!r}, but must be a function or one of: {', '.join(_OBJECTIVES)}."
            )
        if not (isinstance(num_candidates, int) and num_candidates >= 1):
            raise InputError(f"num_candidates is {num_candidates!r}, but must be a whole number from 1 up.")
        names, x, y = arrays.column_names(x), arrays.as_array(x, "the data"), np.asarray(y)
        user_arrays.check_lengths(x, y, "the data")
        example = parts.example_like(arrays.network_inputs(x, "the data"))
        network = users_network(model, example, trainable, pretrained, DRAWINGS[0], {})
        declared = _outputs_as_classes(network, y) if classes is None else np.asarray(list(classes))
        listed = tuple(map(str, declared.tolist()))
        dataset = dataclasses.replace(user_arrays.from_arrays(x, y, "the data", False, listed), names=names)
        network, class_names = classifier(network, dataset.class_names, keeps_all=True)
        fields = {
            "seed": seed,
            "data.seed": seed,
            "data.name": "arrays",
            "data.encode": False,
            "data.classes": listed,
            "data.test_fraction": test_fraction,
            "model.name": _reference(model),
            "model.trainable": trainable,
            "model.pretrained": pretrained,
            "objective": objective if isinstance(objective, str) else "pb_quad",
            "noise": noise if isinstance(noise, str) else "gaussian",
            "prior.fraction": prior_fraction,
            "prior.scale": prior_scale,
            "prior.steps": prior_steps,
            "prior.learning_rate": prior_learning_rate,
            "prior.optimizer": prior_optimizer,
            "prior.batch_size": batch_size,
            "train.steps": steps,
            "train.learning_rate": learning_rate,
            "train.optimizer": optimizer,
            "train.batch_size": batch_size,
            "train.p_min": min(1e-3, 0.01 / len(class_names)),
            "certificate.delta": delta,
            "certificate.delta_mc": delta_mc,
            "certificate.num_priors": num_priors,
            "certificate.mc_terms": mc_terms,
            "runtime.progress": progress,
        }
        fields = {
            path: value.item() if isinstance(value, np.generic) else value for path, value in fields.items()
        }
        # Training reads shipped names, with the user's parts swapped in. What is saved names the user's.
        self._config = config = config_from(fields)
        self._swapped: dict[str, Any] = {}
        if not isinstance(objective, str):
            self._swapped["objective"], fields["objective"] = (
                users_objective(objective),
                _reference(objective),
            )
        if not isinstance(noise, str):
            self._swapped["family"], fields["noise"] = users_family(noise), _reference(noise)
        self._saved_config = config_from(fields)

        splits = datasets.split_by(config, dataset, config.prior.fraction)
        self._inputs = inputs_of(dataset, splits, network, class_names)
        check_settings(config, self._inputs)
        self._blank = results.blank(self._saved_config, self._inputs)
        doubts = [note for note in self._blank["data"]["notes"] if note not in cautions.DECLARED]
        for caution in (*cautions.unseeded(network, config), *doubts):
            warnings.warn(caution, stacklevel=2)
        self._labels = declared if listed else y.ravel()[np.unique(dataset.train.y, return_index=True)[1]]
        if len(class_names) > dataset.classes:
            self._labels = _numbers_like(y, len(class_names))
        self._num_candidates, self._certified, self._started = num_candidates, 0, time.monotonic()

        centre = stages.initial_weights(config, network)
        if config.prior.fraction > 0:
            prior = stages.prior_stage(config, network, centre, stages.on_device(splits.prior))
            centre = dict(
                self._trained(
                    prior, self._finished(prior, step.initial_state(prior.recipe, prior.run))
                ).weights.loc
            )
        stage = stages.main_stage(config, network, jax.device_put(centre), stages.on_device(splits.bound))
        self._stage = stage._replace(recipe=dataclasses.replace(stage.recipe, **self._swapped))
        self._pool = noise_pool(self._stage.recipe.family, centre)

    def init(self) -> Any:
        """A state, whose posterior is the prior. It is a pytree, and otherwise opaque."""
        return step.initial_state(self._stage.recipe, self._stage.run)

    def step(self, state: Any, batch: tuple[Any, Any] | None = None) -> tuple[Any, jax.Array]:
        """The next state, and the objective, which is no bound.

        Without a `batch` of (x, y), one is sampled from the bound examples. Any batch is valid.
        """
        recipe, data = self._stage.recipe, self._stage.data
        if batch is not None:
            x, labels = (
                matching.like_inputs(batch[0], self._blank["inputs"], "The batch"),
                np.asarray(batch[1]),
            )
            is_class = labels.reshape(-1, 1) == self._labels
            if len(is_class) != len(x) or not is_class.any(axis=1).all():
                raise InputError("A batch needs one label for each example, each among the labels of y.")
            recipe, data = (
                dataclasses.replace(recipe, batch_size=len(x)),
                Examples(x, is_class.argmax(axis=1)),
            )
        state = step.one_step(recipe, self._stage.run, state, data, self._pool)
        return state, state.metrics.objective

    def certify(self, state: Any) -> Fitted:
        """Each call draws afresh, and is one of the `num_candidates`."""
        if self._certified >= self._num_candidates:
            raise InputError(
                f"This trainer has certified its {self._num_candidates} candidates. Choosing among more "
                "costs confidence, so declare num_candidates from the start."
            )
        trained, splits = self._trained(self._stage, state), self._inputs.splits
        self._certified += 1
        draw = (self._certified - 1, self._num_candidates)
        result = (
            self._blank
            | results.signature(trained, self._blank)
            | results.measure(
                self._config, trained, self._stage.data, stages.on_device(splits.test), True, draw
            )
        )
        weights = results.arrays(self._config, trained, splits)
        return Fitted(self._saved_config, self._stage.recipe, self._labels, result, weights)

    def _finished(self, stage: stages.Stage, state: Any) -> Any:
        pool = noise_pool(stage.recipe.family, stage.run.centre)
        for _ in progress_bar(range(stage.steps), label=stage.name, shown=self._config.runtime.progress):
            state = step.one_step(stage.recipe, stage.run, state, stage.data, pool)
            if state.diverged_at:
                break
        return state

    def _trained(self, stage: stages.Stage, state: Any) -> Trained:
        weights = jax.device_get(step.posterior(stage.recipe, stage.run, state))
        if state.diverged_at or not step.is_sound(weights):
            rate = "prior_learning_rate" if stage.name == "prior" else "learning_rate"
            raise RunError(
                f"Training diverged by step {int(state.step)}, so there is no certificate. Lower {rate}."
            )
        return Trained(stage, state, weights, time.monotonic() - self._started)


def _outputs_as_classes(network: Network, y: np.ndarray) -> np.ndarray:
    """Where labels are the numbers of some of a model's outputs, the model has declared the classes."""
    assert network.trace
    count, occurring = network.trace.output.size, np.unique(y) if y.dtype.kind in "iuf" else None
    if occurring is None or not 1 < len(occurring) < count or not np.isin(occurring, np.arange(count)).all():
        return np.empty(0)
    return np.arange(count, dtype=np.result_type(y.dtype, np.min_scalar_type(count)))


def _numbers_like(y: np.ndarray, count: int) -> np.ndarray:
    return np.arange(count).astype(str if y.dtype.kind in "OSTU" else np.int64)


def _reference(thing: Any) -> str:
    """A name for people to read. Nothing is ever imported by it."""
    name = getattr(thing, "__name__", type(thing).__name__)
    return f"python:{name if name.isidentifier() else 'anonymous'}"
