"""Configs, folders and sweeps. They turn a config into settings once, and call the library with those."""
