"""Models, noise families, objectives, the training step and Monte Carlo error. Pure JAX."""
