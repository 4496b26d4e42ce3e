"""What function-space runs would need. Nothing is computed or written."""

from collections.abc import Sequence

from pacbayes_jax._experiment.config import Fields, config_from
from pacbayes_jax._experiment.function_space.inputs import cache_root, checked_kernel, load_inputs, peak_bytes
from pacbayes_jax._experiment.sweep.plan import run_id, without
from pacbayes_jax._memory import machine_bytes

# Runs that differ only in these share one kernel.
_SAME_KERNEL = ("data.corruption", "data.train_size", "gp.", "sgd.", "certificate.")


def needs(runs: Sequence[Fields]) -> str:
    memory, largest = 0, 0
    disk: dict[str, int] = {}
    for fields in runs:
        config = config_from(fields)
        inputs = load_inputs(config)
        checked = checked_kernel(config, inputs)
        cached = checked.cache_bytes(len(inputs.x), len(inputs.x_test))
        kernel = run_id(without(fields, *_SAME_KERNEL))
        disk[kernel] = max(disk.get(kernel, 0), cached)
        memory, largest = max(memory, peak_bytes(config, inputs, checked)), max(largest, len(inputs.x))
    verdict = "" if memory <= machine_bytes() else ": it does NOT fit, and would be refused"
    return (
        f"Estimates for up to {largest:,} examples:\n"
        f"  Memory: {memory / 1e9:.2f} GB at the peak, of {machine_bytes() / 1e9:.1f} GB here{verdict}\n"
        f"  Disk:   {sum(disk.values()) / 1e9:.2f} GB in {cache_root(runs[0]['runtime.kernel_cache'])}, "
        "if none of it is there yet"
    )
