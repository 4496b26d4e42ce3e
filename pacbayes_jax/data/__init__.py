"""Private: readers, splits and preprocessing. NumPy only."""
