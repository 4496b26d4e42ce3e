"""The folders of runs and sweeps, and the files in them."""
