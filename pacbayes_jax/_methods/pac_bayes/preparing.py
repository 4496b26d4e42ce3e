"""A trained run's problem: its network, what is refused in it, and what qualifies its bounds."""

import numpy as np

from pacbayes_jax._base import user_code
from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._base.memory import require_memory
from pacbayes_jax._methods.pac_bayes import protocol
from pacbayes_jax._methods.pac_bayes.networks import family_for, network_for
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax._methods.pac_bayes.settings import PacBayesSettings
from pacbayes_jax._methods.source import Source
from pacbayes_jax.data._texts import listed
from pacbayes_jax.models._names import scale_factors

_TRAINED_COPIES = 12  # Offsets and scales, with their gradients, momenta and copies on the host.
_RARE = 0.4  # Of an even share, so that it is a fifth of the examples for two classes.
_PRETRAINED = "The prior starts from pretrained weights. That they never saw these data is the user's word."
_UNCHECKED = "The KL is UNCHECKED: it comes from the user's own {}."
_PROBABILITIES = (
    "The model seems to return probabilities, where logits are wanted. The bound is true of the network as "
    "it is, but training suffers, and a single output then always means the second class. Remove its last "
    "sigmoid or softmax."
)


def prepared(method: PacBayesSettings, source: Source) -> NetworkProblem:
    # A pretrained regression already answers in the target's units.
    splits = source.encoded(source.split(method.prior.fraction, scales_targets=not method.model.pretrained))
    network, classes = network_for(
        method.model, source.input_format(splits, source.class_names), source.finished
    )
    if len(classes) > source.dataset.classes:
        splits = splits.relabelled(np.array(source.dataset.class_names).astype(np.int32), len(classes))
    problem = NetworkProblem.of(source.problem(splits, classes), network=network)
    if not source.finished:
        check_settings(problem)
    return _qualified(problem, source.vouches_for_weights or bool(source.finished and not source.audit))


def check_settings(problem: NetworkProblem) -> None:
    """Refuses what a stage could not run, before any of them starts."""
    method, network, shape = problem.method, problem.network, problem.bound_set.x.shape[1:]
    # This counts only the copies that the host surely holds at once, so nothing that would fit is refused.
    size, trained = (
        sum(network.template[name].size for name in names) for names in (network.template, network.trainable)
    )
    cure = "Lower model.hidden, or train fewer of the weights"
    require_memory(4 * (3 * size + _TRAINED_COPIES * trained), f"A network of {size:,} weights", cure)
    _check_task(problem)
    _check_fixed_network(method, problem.settings.certificate.per_class)
    if problem.asks_rates:
        from pacbayes_jax._methods.pac_bayes.network_rates import check_question

        check_question(problem)
    elif problem.settings.sweep.rank_by:
        raise InputError("sweep.rank_by needs rates. Set rates.positive, rates.at_least or data.by too.")
    family_for(method.noise)
    protocol.objective_for(problem)
    for stage in (method.prior, method.train):
        protocol.optimizer_for(stage)
    for name, arguments, part in (
        ("model.args", method.model.args, method.model.name),
        ("objective_args", method.objective_args, method.objective),
    ):
        if arguments and not user_code.is_users(part):
            warn(f"{name} are for your own code, so {part} ignores them.")
    if method.is_general:
        from pacbayes_jax._methods.pac_bayes.forms import check_form

        zeros = {name: np.zeros(each.shape, each.dtype) for name, each in network.template.items()}
        check_form(problem, protocol.prior_around(zeros, problem))
    random = scale_factors(method.prior.scale_factors, network.trainable)
    can_integrate = (
        method.noise == "gaussian" and network.layers and set(network.layers[-1].names) & set(random)
    )
    if method.train.loss == "gibbs_error" and not (can_integrate or method.is_plain or method.is_general):
        raise InputError(
            "train.loss=gibbs_error needs a shipped model with Gaussian noise on its last layer. Use "
            "smoothed_error."
        )
    if method.prior.dropout and not network.layers:
        raise InputError("prior.dropout is for the shipped models. Put dropout in your own module instead.")
    if any(method.prior.augmentation) and len(shape) != 3:
        raise InputError(
            "prior.shift, warp, elastic, flip and cutout need images of height x width x channels, "
            f"but an example has shape {shape}. Turn them off."
        )


def _check_task(problem: NetworkProblem) -> None:
    method, train = problem.method, problem.method.train
    if problem.sample.measure.has_classes:
        if protocol.uses_p_min(method) and train.p_min >= 1 / problem.outputs:
            raise InputError(
                f"train.p_min is {train.p_min}, and the loss has no gradient below it. "
                f"With {problem.outputs} classes, set it well under {1 / problem.outputs:.3g}."
            )
        return
    for name, is_set in {
        "certificate.per_class": problem.settings.certificate.per_class,
        "train.class_weight": train.class_weight,
        "train.loss": train.loss != "cross_entropy",
        "objective=pb_quad_as_published": method.moves_prior,
    }.items():
        if is_set:
            raise InputError(f"{name} is for classification, but this run has another task. Remove it.")
    problem.task._try_on(problem.network, problem.bound_set)


def _check_fixed_network(method: PacBayesSettings, per_class: bool) -> None:
    if method.network_method == "holdout" and not method.has_unseen_network:
        raise InputError(
            "network.method=holdout needs a network that was learnt without the bound examples. "
            "Raise prior.fraction above 0, or set network.method=auto."
        )
    if method.network_method == "draw" and not method.can_draw:
        objective, noise = map(user_code.name_of, (method.objective, method.noise))
        raise InputError(
            "network.method=draw needs a certified posterior with gaussian or laplace noise, but the "
            f"objective is {objective} and the noise {noise}. Set network.method=auto."
        )
    if method.network_method == "none" and per_class:
        raise InputError(
            "certificate.per_class bounds the fixed network, and this run has none. Set network.method=auto "
            "and prior.fraction above 0, or turn certificate.per_class off."
        )


def _checked_for_own_model(problem: NetworkProblem, vouches_for_weights: bool) -> NetworkProblem:
    """Raises InputError on evidence that the bounds would be false, unless the user has answered it."""
    from pacbayes_jax.models import _behaviour, _unseeded

    network = problem.network
    names = [] if problem.method.model.pretrained else _unseeded.unseeded(network)
    if names and not vouches_for_weights and (trained := _unseeded.look_trained(network)):
        raise InputError(
            f"The parameters {listed(trained)} start from many distinct values that ignore the seed, as "
            "trained weights do. If they were trained on these examples, the bound would be false. Draw them "
            "from the seed or, if they never saw these examples, declare that with "
            "--config.model.pretrained=true or pretrained=True."
        )
    problem = problem.qualified(_unseeded.unseeded_assumption(names), is_surprise=True)
    if problem.sample.measure.has_classes and _behaviour.returns_probabilities(network, problem.bound_set.x):
        return problem.qualified(notes=[_PROBABILITIES], is_surprise=True)
    return problem


def _qualified(problem: NetworkProblem, vouches_for_weights: bool) -> NetworkProblem:
    method, notes = problem.method, list[str]()
    if problem.network.trace:
        problem = _checked_for_own_model(problem, vouches_for_weights)
    if problem.sample.measure.has_classes:
        problem = problem.qualified(notes=_absent_classes(problem), is_surprise=True)
        notes = [] if problem.asks_rates else _rare_classes(problem)
    declared = {
        _PRETRAINED: method.model.pretrained,
        _UNCHECKED.format("noise family"): user_code.is_users(method.noise),
        _UNCHECKED.format("posterior"): user_code.is_users(method.posterior.form),
    }
    return problem.qualified(notes=[*(note for note, applies in declared.items() if applies), *notes])


def _absent_classes(problem: NetworkProblem) -> list[str]:
    counts = np.bincount(problem.bound_set.y, minlength=problem.outputs)
    absent = [name for name, count in zip(problem.classes, counts, strict=True) if not count]
    if not (absent and problem.settings.certificate.per_class):
        return []
    return [
        f"No bound example has the class {listed(absent)}, so the bound on such a class is 1, which says "
        "nothing. It takes more examples of it."
    ]


def _rare_classes(problem: NetworkProblem) -> list[str]:
    labels = np.concatenate([problem.prior_set.y, problem.bound_set.y])
    occurring, counts = np.unique(labels, return_counts=True)
    rare = np.count_nonzero(counts < _RARE * counts.mean())
    if not rare:
        return []
    others = f", as {'is' if rare == 2 else 'are'} {rare - 1:,} more" if rare > 1 else ""
    cure = "Set certificate.per_class=true to bound each class"
    advice = "Rely on the bound for each class" if problem.settings.certificate.per_class else cure
    return [
        f"The class {problem.classes[occurring[counts.argmin()]]!r} is rare, at "
        f"{100 * counts.min() / len(labels):.2g}% of the examples{others}. The overall error is then "
        f"misleading, since it can be low while a rare class is often missed. {advice}."
    ]
