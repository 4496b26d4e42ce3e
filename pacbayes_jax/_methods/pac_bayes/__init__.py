"""The weight-space certificate, for a trained stochastic network."""
