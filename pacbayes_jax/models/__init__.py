"""Networks to train and certify: any Flax module, or one of the shipped architectures."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pacbayes_jax._base.lazy import imported_on_use as _imported_on_use

if _TYPE_CHECKING:
    from pacbayes_jax.models._shipped import shipped
    from pacbayes_jax.models._users import from_flax

__all__ = ["from_flax", "shipped"]

__getattr__, __dir__ = _imported_on_use(__name__, {"from_flax": "._users", "shipped": "._shipped"})
