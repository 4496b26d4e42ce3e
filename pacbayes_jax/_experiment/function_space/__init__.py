"""Runs of the function-space bound, alone or in a sweep."""
