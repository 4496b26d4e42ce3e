"""The image data sets that the papers use. The readers of users' own files are private."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pacbayes_jax._base.lazy import imported_on_use as _imported_on_use

if _TYPE_CHECKING:
    from pacbayes_jax.data._images import load

__all__ = ["load"]

__getattr__, __dir__ = _imported_on_use(__name__, {"load": "._images"})
