"""Private: the only layer that knows configs, flags and folders."""
