"""Signs that the examples depend on each other, which would make every bound false."""
