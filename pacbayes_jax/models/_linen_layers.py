"""Sets the mode of each layer of a Linen module that does not hand it on, as a Sequential does not."""

import inspect
from collections.abc import Callable
from typing import Any

from flax import linen

from pacbayes_jax.models._modules import MODE_FLAGS

_LAYER_FLAGS = MODE_FLAGS | {"use_running_average": False}


def switching_layers(is_training: bool) -> Any:
    """Inference overrules every layer. Training fills in only what is unset, so a frozen part stays so."""

    def switch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        layer = context.module
        bound = inspect.signature(layer.__call__).bind_partial(*args, **kwargs)
        for name, in_training in _LAYER_FLAGS.items():
            is_passed = bound.arguments.get(name) is not None
            is_field = isinstance(getattr(layer, name, None), bool)
            if is_training and (is_passed or is_field):
                continue
            if is_passed or (name in bound.signature.parameters and not is_field):
                bound.arguments[name] = in_training == is_training
            elif is_field:  # This is a copy that `apply` made, not the user's own.
                object.__setattr__(layer, name, in_training == is_training)
        return call(*bound.args, **bound.kwargs)

    return linen.intercept_methods(switch)
