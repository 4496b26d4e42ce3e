"""A config is a flat dictionary of checked values, keyed by dotted paths such as "prior.scale"."""
