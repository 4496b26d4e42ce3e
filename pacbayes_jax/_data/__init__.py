"""Readers, splits and preprocessing. NumPy only."""
