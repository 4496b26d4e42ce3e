"""Train neural networks and prove how well they generalise.

Whatever starts with an underscore is private, and so is all that it contains.
"""

__version__ = "0.1.0"
