"""The shipped configs. Each module has `get_config()`, and a config file of your own can start from one."""
