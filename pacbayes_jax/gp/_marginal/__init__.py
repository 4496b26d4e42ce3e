"""ln P, in float64 and on tiles of one triangle: EP, Laplace and sequential Monte Carlo."""
