"""`pacbayes selftest`, by which a user accepts a new machine."""
