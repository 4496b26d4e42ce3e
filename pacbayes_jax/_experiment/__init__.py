"""The only layer that knows configs, flags and folders."""
