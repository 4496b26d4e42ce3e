"""What function-space runs would need. Nothing is computed or written."""

from collections.abc import Sequence

from pacbayes_jax._base.memory import machine_bytes
from pacbayes_jax._experiment.config.identity import run_id
from pacbayes_jax._experiment.methods.functions.inputs import checked_kernel, load_inputs, peak_bytes
from pacbayes_jax._experiment.methods.interface import Job
from pacbayes_jax.data._files import kernel_cache

# Runs that differ only in these share one kernel.
_SAME_KERNEL = ("data.corruption", "data.train_size", "gp.", "sgd.", "certificate.")


def needs(jobs: Sequence[Job]) -> str:
    memory, largest = 0, 0
    disk: dict[str, int] = {}
    for config in (runs := [config for job in jobs for config in job.members]):
        inputs = load_inputs(config)
        checked = checked_kernel(config, inputs)
        cached = checked.cache_bytes(len(inputs.x), len(inputs.x_test))
        kernel = run_id({path: value for path, value in config.items() if not path.startswith(_SAME_KERNEL)})
        disk[kernel] = max(disk.get(kernel, 0), cached)
        memory, largest = max(memory, peak_bytes(config, inputs, checked)), max(largest, len(inputs.x))
    verdict = "" if memory <= machine_bytes() else ": it does NOT fit, and would be refused"
    return (
        f"Estimates for up to {largest:,} examples:\n"
        f"  Memory: {memory / 1e9:.2f} GB at the peak, of {machine_bytes() / 1e9:.1f} GB here{verdict}\n"
        f"  Disk:   {sum(disk.values()) / 1e9:.2f} GB in {kernel_cache(runs[0]['runtime.kernel_cache'])}, "
        "if none of it is there yet"
    )
