"""The rates of one fixed predictor on examples that it never saw, and its operating point. No JAX."""
