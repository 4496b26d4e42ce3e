"""Train neural networks and prove how well they generalise.

The supported names are listed in docs/interface.md; everything else is private.
"""

__version__ = "0.1.0"
