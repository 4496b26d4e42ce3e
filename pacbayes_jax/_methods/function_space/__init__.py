"""The function-space bound, for a draw from a network's Gaussian process."""
