"""Recognises XLA's report that a device is full, which has no class of its own."""


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
