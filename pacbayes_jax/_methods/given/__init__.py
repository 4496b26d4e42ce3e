"""The certificate of a predictor that the user already has. No JAX."""
