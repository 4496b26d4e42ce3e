"""Makes the network and the noise family that the settings name, ours or the user's."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from flax import linen, nnx

from pacbayes_jax._base import user_code
from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._base.signatures import required_arguments
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence
from pacbayes_jax._methods.pac_bayes.settings import Model
from pacbayes_jax.certificates import Distribution, Network, NoiseFamily
from pacbayes_jax.certificates._distributions import FAMILIES, ready
from pacbayes_jax.certificates._network import example_like
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.models._initialisers import DRAWINGS, Drawing
from pacbayes_jax.models._modules import is_module

if TYPE_CHECKING:
    from pacbayes_jax.models._comparison import Match


def family_for(noise: Any) -> NoiseFamily:
    return ready(user_code.load(noise)) if user_code.is_users(noise) else FAMILIES[noise]


def network_for(
    model: Model, inputs: InputFormat, finished: Record | None = None, drawing: Drawing = DRAWINGS[0]
) -> tuple[Network, tuple[str, ...]]:
    """Returns the network, and a class for each logit. A finished run's network is made as it was."""
    outputs = len(inputs.classes) or inputs.target_size
    if not user_code.is_users(model.name):
        from pacbayes_jax.models._shipped import shipped_network  # A user's model needs none of these.

        if model.pretrained:
            raise InputError(
                f"{model.name} has no pretrained weights. Name your own model, as module:function."
            )
        if inputs.packing:
            raise InputError(f"{model.name} takes one array, not a dictionary. Give your own model.")
        return shipped_network(
            model.name, inputs.shape, model.hidden, outputs, model.trainable, drawing
        ), inputs.classes

    from pacbayes_jax.models._flax import ModelMismatch
    from pacbayes_jax.models._users import users_network

    stored = finished.sample.inputs if finished else None
    evidence = NetworkEvidence()
    if finished and isinstance(finished.evidence, NetworkEvidence):
        evidence = finished.evidence
    offered = {
        "shape": inputs.shape,
        "hidden": model.hidden,
        "classes": (stored and stored.classes_in_data) or outputs,
    }
    module = _module(model, offered, is_built=model.pretrained or evidence.initialisation == "defaults")
    # A finished run's weights come from its folder.
    pretrained = model.pretrained and not (
        finished and isinstance(module, linen.Module) and module.scope is None
    )
    example = example_like(jax.ShapeDtypeStruct((1, *inputs.shape), np.dtype(inputs.type)))
    types = (evidence.model or {}).get("types", {}).items()
    try:
        network = users_network(
            module, example, model.trainable, pretrained, drawing, types, _unpacker(inputs)
        )
    except ModelMismatch as error:
        if inputs.packing:
            raise InputError(
                "The model failed on x, which it gets as a dictionary of arrays. For a model that takes one "
                f"array, x must be one array.\n{error}"
            ) from error
        if inputs.encoder or not (inputs.names and inputs.columns):
            raise
        raise InputError(
            f"The DataFrame's {len(inputs.names)} columns are encoded as {inputs.shape[0]} inputs: one for "
            "each column of numbers, and one for each category in the prior's rows. For a model that "
            f"fits any width, give a Linen module, or a function that takes rngs and shape.\n{error}"
        ) from error
    assert network.trace
    if inputs.classes and network.trace.output.shape != (len(inputs.classes),):
        from pacbayes_jax.models._logits import classifier

        return classifier(network, inputs.classes, keeps_all=not stored or stored.classes != inputs.classes)
    if inputs.target_scaling and (shape := network.trace.output.shape) not in ((), (1,)):
        raise InputError(
            f"For one example the model returns shape {(1, *shape)}, but a regression needs (1, 1) or (1,)."
        )
    return network, inputs.classes


def code_match(finished: Record, network: Network, weights: Distribution) -> "Match | None":
    """Compares a user's model and noise with the certified ones. None means that there is no record."""
    from pacbayes_jax.models import _behaviour, _comparison

    inputs, stored = finished.sample.inputs, getattr(finished.evidence, "model", None)
    if not (inputs and stored):
        return None
    found = _behaviour.signature(network, weights, inputs.shape, inputs.type, inputs.largest)
    return _comparison.compare(stored, found or {}, network.rounding)


def _module(model: Model, offered: dict[str, Any], is_built: bool) -> Any:
    """Returns a Flax module or, unless it must be built, a function from `rngs` to an NNX module."""
    given, name = user_code.load(model.name), user_code.name_of(model.name)
    if isinstance(given, linen.Module | nnx.Module) or not callable(given):
        with blaming_user(f"{name} cannot take model.args", "Give its class, or a function that makes it."):
            return given.clone(**model.args) if model.args else given
    takes_only_rngs = (
        not isinstance(model.name, str) and is_module(given) and len(required_arguments(given)) < 2
    )
    arguments = {"rngs": None} if takes_only_rngs else user_code.wanted(given, offered | {"rngs": None})

    def make(rngs: nnx.Rngs) -> Any:
        return given(**arguments | dict(model.args) | ({"rngs": rngs} if "rngs" in arguments else {}))

    return (
        make if "rngs" in arguments and not is_built else user_code.called(name, make, {"rngs": nnx.Rngs(0)})
    )


def _unpacker(inputs: InputFormat) -> Any:
    if not inputs.packing:
        return lambda x: x
    from pacbayes_jax.data._packing import unpacked

    return functools.partial(unpacked, inputs.packing)
