"""The functions that `pacbayes_jax` itself offers. Each is a thin layer over what the command does."""
