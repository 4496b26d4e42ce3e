"""Kernel matrices: analytic or sampled, in pieces, through a cache."""
