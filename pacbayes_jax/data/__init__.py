"""The image data sets that the papers use. The readers of users' own files are private."""

from pacbayes_jax.data._images import load

__all__ = ["load"]
