"""Networks to train and certify: any Flax module, or one of the shipped architectures."""

from pacbayes_jax.models._shipped import shipped
from pacbayes_jax.models._users import from_flax

__all__ = ["from_flax", "shipped"]
