"""Who sees which examples, what the prior is, and which random keys serve what. Validity rests on this."""

import dataclasses
import enum
import functools
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from pacbayes_jax import training
from pacbayes_jax._base import user_code
from pacbayes_jax._base.host import host_device
from pacbayes_jax._methods.pac_bayes.networks import family_for
from pacbayes_jax._methods.pac_bayes.settings import PacBayesSettings, Prior, Train
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.rates.settings import Rates
from pacbayes_jax.bounds._groups import example_weights
from pacbayes_jax.certificates import Distribution, Loss, Network
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import examples_of
from pacbayes_jax.models._names import scale_factors
from pacbayes_jax.training import _optimizers
from pacbayes_jax.training._driver import Stage
from pacbayes_jax.training._recipe import PlainLearner, PosteriorLearner, Recipe, Run
from pacbayes_jax.training._sampling import TrainingData, weighted

_FEW_EXAMPLES = 100
_FEATURES_ROUNDING = 1e-4  # How far features that another device computed may move a logit, relatively.


@enum.unique
class Stream(enum.IntEnum):
    """Each purpose has keys of its own, so a certificate never reuses one. Never change a number."""

    INITIALISATION = 0
    PRIOR_TRAINING = 1
    TRAINING = 2
    NOISE_POOL = 3
    CERTIFICATE = 4
    TEST = 5
    ENSEMBLE = 6
    BOUND_ESTIMATE = 7
    LATER_CERTIFICATES = 8
    PREDICTION = 9


def stream_key(seed: int, stream: Stream) -> jax.Array:
    """Split the returned key or fold into it, but never both, since they yield the same children."""
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream.value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkProblem(Problem):
    network: Network

    @property
    def method(self) -> PacBayesSettings:
        return self.settings.method

    @property
    def classes(self) -> tuple[str, ...]:
        """One for each logit, which may be more than occur in the data."""
        return self.sample.inputs.classes if self.sample.inputs else ()

    @property
    def rounding(self) -> float:
        """How far another processor may move an output, relative to the outputs' size."""
        return max(self.network.rounding, _FEATURES_ROUNDING if self.splits.encoder else 0)

    @property
    def as_certified(self) -> Network:
        """A number of draws that is asked for means, for a user's network, that each meets a whole batch."""
        if self.settings.certificate.mc_terms:
            return dataclasses.replace(self.network, kernels=())
        return self.network

    @property
    def asks_rates(self) -> bool:
        return self.method.rates != Rates() or bool(self.settings.data.by)

    @property
    def scale_choices(self) -> int:
        """The number of priors that learnt scales choose among, which multiplies J."""
        if not self.method.prior.learn_scales:
            return 1
        from pacbayes_jax.training._scale_grid import choices

        return choices(len(scale_factors(self.method.prior.scale_factors, self.network.trainable)))

    def stream(self, stream: Stream) -> jax.Array:
        return stream_key(self.settings.seed, stream)


def initial_weights(problem: NetworkProblem) -> Weights:
    with jax.default_device(host_device()):  # A TPU rounds its normals too differently for `verify`.
        weights = jax.device_get(problem.network.init(problem.stream(Stream.INITIALISATION)))
    model = problem.method.model
    gain = 1 if model.pretrained else model.init_gain
    return {name: array * gain if name.endswith("kernel") else array for name, array in weights.items()}


def centre_data(problem: NetworkProblem) -> TrainingData:
    groups = problem.splits.groups
    return _training_data(problem, *problem.prior_set, groups.prior if groups else None)


def centre_stage(problem: NetworkProblem, data: TrainingData) -> Stage:
    """Trains the prior's centre as a plain network. `data` must be `centre_data`."""
    prior = problem.method.prior
    learner = PlainLearner(prior.dropout)
    if any(prior.augmentation):
        from pacbayes_jax.models._images import Augmentation

        learner = PlainLearner(prior.dropout, Augmentation(*prior.augmentation))
    goal = (Distribution(initial_weights(problem), {}), None, problem.task._plain_loss)
    return _stage("prior", problem.stream(Stream.PRIOR_TRAINING), problem.network, prior, data, learner, goal)


def prior_around(centre: Weights, problem: NetworkProblem) -> Distribution:
    """Any array without a scale stays exactly as it is here, since it is outside the KL."""
    prior = problem.method.prior
    factors = scale_factors(prior.scale_factors, problem.network.trainable)
    scales = {name: np.float32(prior.scale) * np.float32(factor) for name, factor in factors.items()}
    return Distribution(dict(centre), scales, family_for(problem.method.noise))


def main_data(problem: NetworkProblem) -> TrainingData:
    """A posterior trains on the bound examples. A plain network that has a hold-out bound never sees them."""
    splits = problem.splits
    if not problem.method.is_plain:
        return _training_data(problem, *splits.bound_set, splits.bound_groups)
    if problem.method.prior.fraction > 0:
        return centre_data(problem)
    x, y = map(np.concatenate, zip(splits.prior, splits.bound_set, strict=True))
    groups = splits.groups and np.concatenate([splits.groups.prior + len(y), splits.groups.bound_set])
    return _training_data(problem, x, y, groups)


def main_stage(problem: NetworkProblem, centre: Weights, data: TrainingData) -> Stage:
    """Trains the posterior, or else a plain network. `data` must be `main_data`."""
    method = problem.method
    prior = Distribution(centre, {}) if method.is_plain else prior_around(centre, problem)
    learner, loss = _learner_and_loss(problem, prior)
    train = dataclasses.replace(method.train, learning_rate=_learning_rate(method, problem.n))
    goal = (prior, objective_for(problem), loss)
    return _stage("train", problem.stream(Stream.TRAINING), problem.network, train, data, learner, goal)


def objective_for(problem: NetworkProblem) -> training.Objective | None:
    method, levels, n = problem.method, problem.settings.certificate, problem.n
    if user_code.is_users(method.objective):
        from pacbayes_jax.training._own_parts import learnt_objective, users_objective

        if isinstance(own := with_arguments(method), training.LearntObjective):
            return learnt_objective(own, n, min(method.train.batch_size, len(problem.bound_set.y)))
        return users_objective(own, n)
    if method.is_plain:
        return None
    if method.objective == "bbb":
        return training.bbb(n, eta=method.train.eta)
    make = getattr(training, method.objective.removesuffix("_as_published"))
    rate = {"learning_rate": method.train.lambda_learning_rate} if make is training.pb_lambda else {}
    return make(n, delta=levels.delta, num_priors=levels.num_priors * problem.scale_choices, **rate)


def with_arguments(method: PacBayesSettings) -> Any:
    """Returns the user's objective, with its own hyper-parameters filled in."""
    function = user_code.load(method.objective)
    kind = function if isinstance(function, type) else type(function)
    if issubclass(kind, training.LearntObjective):
        is_made = kind is not function and not method.objective_args
        return function if is_made else user_code.called(kind.__name__, kind, method.objective_args)
    return functools.partial(function, **method.objective_args) if callable(function) else function


def has_learnt_objective(method: PacBayesSettings) -> bool:
    return user_code.is_users(method.objective) and isinstance(
        with_arguments(method), training.LearntObjective
    )


def optimizer_for(stage: Prior | Train) -> _optimizers.Optimizer:
    if user_code.is_users(stage.optimizer):
        from pacbayes_jax.training._own_parts import UsersOptimizer

        build: Any = UsersOptimizer(user_code.load(stage.optimizer))
        _optimizers.traced_update(build, user_code.name_of(stage.optimizer))
    else:
        build = _optimizers.from_optax(stage.optimizer)
    if user_code.is_users(stage.schedule):
        from pacbayes_jax.training._own_parts import users_schedule

        schedule: Any = users_schedule(user_code.load(stage.schedule))
    else:
        schedule = _optimizers.SCHEDULES[stage.schedule]
    if isinstance(stage, Prior):
        return _optimizers.Optimizer(build, schedule, weight_decay=stage.weight_decay)
    return _optimizers.Optimizer(build, schedule, in_prior_units=stage.in_prior_units)


def uses_p_min(method: PacBayesSettings) -> bool:
    return method.train.loss == "cross_entropy" and method.objective not in ("bbb", "sgd")


def _learner_and_loss(problem: NetworkProblem, prior: Distribution) -> tuple[Any, Loss]:
    """The loss is a pytree, so that runs which differ in `p_min` can be vmapped together."""
    method, train, task = problem.method, problem.method.train, problem.task
    loss = task._plain_loss if method.is_plain else task._posterior_loss
    if train.loss != "cross_entropy":
        loss = Partial(training.soft_error)
    elif problem.sample.measure.has_classes and uses_p_min(method):
        loss = training.bounded_cross_entropy(train.p_min)
    if method.is_general or has_learnt_objective(method):
        from pacbayes_jax._methods.pac_bayes.forms import general_learner

        return general_learner(problem, prior), loss
    integrates_last_layer = train.loss == "gibbs_error"
    if method.moves_prior:
        from pacbayes_jax.training._as_published import MovingPriorLearner, released_cross_entropy

        loss = released_cross_entropy(train.p_min) if uses_p_min(method) else loss
        return MovingPriorLearner(integrates_last_layer, train.softplus), loss
    return PlainLearner() if method.is_plain else PosteriorLearner(integrates_last_layer), loss


def _learning_rate(method: PacBayesSettings, n: int) -> float:
    """Lowers a rate that suits larger samples, where so few bound examples would make SGD blow up."""
    train, rate = method.train, method.train.learning_rate
    curvature = 3 / (n * method.prior.scale**2)  # Of the objective's KL term, in a weight's mean.
    is_sgd = train.optimizer == "sgd" and not (train.in_prior_units or method.is_plain)
    is_unstable = is_sgd and rate * curvature > 2 * (1 + train.momentum)
    return rate * min(1, n / _FEW_EXAMPLES) if is_unstable else rate


def _training_data(
    problem: NetworkProblem, x: np.ndarray, y: np.ndarray, groups: np.ndarray | None
) -> TrainingData:
    """Class weights come from the labels that the stage trains on, and from no others."""
    return weighted(examples_of(x, y), example_weights(y, groups, bool(problem.method.train.class_weight)))


def _stage(
    name: str,
    key: jax.Array,
    network: Network,
    settings: Prior | Train,
    data: TrainingData,
    learner: Any,
    goal: tuple[Any, Any, Any],
) -> Stage:
    recipe = Recipe(network, learner, min(settings.batch_size, len(data.x)), optimizer_for(settings))
    rate, momentum, steps = np.array(
        [settings.learning_rate, settings.momentum, max(settings.steps, 1)], np.float32
    )
    return Stage(name, recipe, Run(key, *goal, rate, momentum, steps), data, settings.steps)
