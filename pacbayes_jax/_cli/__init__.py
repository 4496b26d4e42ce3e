"""The `pacbayes` command. It is the only layer that knows flags and ml_collections."""
