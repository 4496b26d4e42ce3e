"""ln P, on the host and in float64: EP, Laplace and sequential Monte Carlo."""
