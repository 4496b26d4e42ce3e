"""What `pacbayes_jax` itself offers. `fit` needs configs and folders only if it is given a workdir."""
