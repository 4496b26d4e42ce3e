"""Frozen encoders, which turn each picture or text into a fixed vector of features."""
