"""Trains and certifies from Python."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pacbayes_jax._api.arguments import Call, Started
from pacbayes_jax._api.results import Fitted, Origin, config_of, result_of, typed_labels
from pacbayes_jax._base.devices import check_devices
from pacbayes_jax._base.errors import RunError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._methods import interface
from pacbayes_jax._methods.evidence import Failure, Record
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax._methods.source import Source
from pacbayes_jax._methods.task import Task
from pacbayes_jax.certificates import Network, NoiseFamily

if TYPE_CHECKING:
    from pacbayes_jax._methods.predictors import Predictor


def fit(
    model: Any,
    x: Any,
    y: Any,
    *,
    task: str | Task = "classification",
    max_error: float | None = None,
    classes: Sequence[Any] | None = None,
    groups: Any = None,
    independent: bool = False,
    class_weight: str | None = None,
    per_class: bool = False,
    encoder: str | os.PathLike[str] | Callable[[Any], Any] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    seed: int = 0,
    prior_fraction: float = 0.5,
    prior_scale: float | None = None,
    learn_scales: bool | None = None,
    posterior: Any = None,
    prior_steps: int = 1000,
    prior_learning_rate: float = 0.03,
    prior_optimizer: Any = "sgd",
    steps: int | None = None,
    learning_rate: float | None = None,
    optimizer: Any = None,
    batch_size: int | None = None,
    objective: str | Callable[..., Any] | None = None,
    model_args: Mapping[str, Any] | None = None,
    objective_args: Mapping[str, Any] | None = None,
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
    callback: Callable[[dict[str, Any]], object] | None = None,
    **settings: Any,
) -> Fitted:
    """Trains a stochastic copy of a network, and proves a bound on its error.

    With `prior_fraction=0` the run tunes itself: it learns a Kronecker posterior and the prior's scales, by
    2,000 steps of Adam on the certificate's own formula. Setting `prior_scale`, `objective`, `optimizer`,
    `learning_rate`, `loss` or `p_min` turns that off. Any other run has a diagonal posterior, a prior scale
    of 0.01, and 1,000 steps of SGD on "pb_quad" at a rate of 0.001, in batches of 128.

    Args:
        model: A Linen module, an NNX module, a function from `rngs` to an NNX module, or the name of a
            shipped model such as "mlp". It maps a batch to its outputs, and is never changed. Its weights are
            drawn afresh unless `pretrained` is set. In its place, a `Method` of your own is run on the
            examples.
        x: The examples, along the first axis of an array or a DataFrame. uint8 is divided by 255. Nothing
            about them may have been fitted to these examples, their scaling included. A DataFrame with text,
            categories or missing values is standardised and encoded by the prior's rows, and `encode=True`
            does that for one of plain numbers too. A dictionary of arrays, such as `{ids, mask}`, reaches the
            model as such, with nothing divided.
        y: One label for each example, of any type; or a regression's numbers; or, for your own task, any
            array or dictionary of arrays with a row for each example.
        task: "classification", "regression", or your own `Task`. A regression's model gives one output, which
            stands for the target as standardised by the prior's examples, unless the model is `pretrained`.
        max_error: For a regression, the absolute error at which the loss is clipped, in the target's units.
            The bounds are in those units too.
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
        learn_scales: Whether each array's prior scale is learnt, starting from `prior_scale`, and paid for.
        posterior: "diagonal", "kronecker" for correlated weights, or your own `Posterior`.
        prior_steps: The number of steps that the centre is trained for.
        prior_learning_rate: The learning rate of the centre's training.
        prior_optimizer: The centre's optimiser, in any of the forms that `optimizer` takes.
        steps: The number of steps that the posterior is trained for. Its learning rate has decayed to 0 by
            then.
        learning_rate: The learning rate of the posterior's training.
        optimizer: The name of an optax optimiser, such as "adam"; a function from a learning rate to an
            optax transformation; or a transformation itself, which then sets its own rate.
        batch_size: The size of a minibatch, for the centre and for the posterior.
        objective: The name of a shipped objective, a function from (loss, kl, n) to a scalar, or a
            `training.LearntObjective`.
        model_args: Keyword arguments for your model's class or function.
        objective_args: Keyword arguments for your objective.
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
        callback: A function that gets each row of metrics as a dictionary, every `log_every` steps.
        **settings: Any other config field, under the last part of its name: `hidden` is `model.hidden` and
            `p_min` is `train.p_min`. The prior's fields start with `prior_`, `data.seed` is `data_seed`, and
            `network.method` is `network_method`. The encoder's fields start with `encoder_`. `positive`,
            `at_least`, `threshold` and `by` (a column's name) are as for `certify`, and apply to `.network`.

    Returns:
        The certified network, with `.certificate`, `.predict(x)` and `.save(dir)`.

    Raises:
        ValueError: The input is bad, and the message says how.
        RuntimeError: Training diverged.
    """
    given = locals()
    arguments = {name: given[name] for name in DEFAULTS} | settings
    if workdir is None:
        fitting = Fitting(model, x, y, groups, arguments)
        record, arrays = interface.run(fitting.problem)
        if record.failure:
            raise diverged(record.failure)
        return fitting.result(record, arrays)
    from pacbayes_jax._api import folders

    path = local_path(workdir, "workdir")
    fitting = Fitting(model, x, y, groups, arguments, folders.started_in(path))
    return fitting.result(*folders.run_in(path, fitting.call, fitting.problem))


DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(fit).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name not in ("groups", "workdir")
}


class Fitting:
    """A call's checked problem."""

    def __init__(
        self,
        model: Any,
        x: Any,
        y: Any,
        groups: Any,
        arguments: dict[str, Any],
        started: Started | None = None,
    ) -> None:
        self.call = start_call(x, y, groups, [arguments])
        settings = self.call.settings(arguments | {"model": model}, DEFAULTS, started or Started())
        if settings.runtime.tensorboard or settings.runtime.callback != "":
            from pacbayes_jax._methods.metrics import check_trackers

            check_trackers(settings.runtime)
        check_devices(settings.runtime.require_accelerator, uses_all=False)
        self.problem = settings.method.prepare(Source(settings, self.call.dataset(settings)))
        self.problem.announce()
        inputs = self.problem.sample.inputs
        spelt = self.call.labels(
            arguments.get("classes"), self.problem.dataset, settings, len(inputs.classes)
        )
        self.labels: np.ndarray = typed_labels(inputs) if spelt is None else spelt

    def result(self, record: Record, arrays: interface.Arrays) -> Any:
        """The result holds neither the examples nor this call."""
        settings, network = self.problem.settings, getattr(self.problem, "network", None)
        predictor = functools.partial(_predictor, settings, record, network)
        noise = getattr(settings.method, "noise", None)
        config = functools.partial(config_of, settings)
        return result_of(record, Origin(config, lambda: arrays, predictor, noise, self.labels))


def start_call(x: Any, y: Any, groups: Any, runs: Sequence[Mapping[str, Any]]) -> Call:
    has_encoder = any(each.get("encoder") not in (None, "") for each in runs)
    if has_encoder:
        from pacbayes_jax._methods.encoding import forget_samples

        forget_samples()
    return Call(x, y, groups, has_encoder)


def diverged(failure: Failure) -> RunError:
    rate = "prior_learning_rate" if failure.stage == "prior" else "learning_rate"
    return RunError(f"Training diverged by step {failure.step}, so there is no certificate. Lower {rate}.")


def _predictor(
    settings: Settings, record: Record, network: Network | None, arrays: interface.Arrays
) -> "Predictor":
    from pacbayes_jax._methods.predictors import predictor_of

    return predictor_of(settings, record, arrays, network)
