"""Keeps a folder from mixing two models or functions that a Python caller gave under one name."""

from typing import Any

import jax

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.config.user_code import Given
from pacbayes_jax._experiment.encoding import changed_variables
from pacbayes_jax._experiment.methods.weights import parts
from pacbayes_jax._experiment.methods.weights.inputs import Inputs
from pacbayes_jax._experiment.store.folder import Folder
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.models import _behaviour
from pacbayes_jax.models._encoders.features import same_signature
from pacbayes_jax.training import _optimizers
from pacbayes_jax.training._objectives import traced_objective

_FILE = "given.json"


def require_same_code(folder: Folder, config: Fields, inputs: Inputs) -> None:
    """Compares the caller's objects with what the folder has recorded of them, and records any new ones."""
    network, x = inputs.network, inputs.splits.bound_set.x
    probed = {"shape": x.shape[1:], "type": x.dtype.name, "largest": 1}
    start = Distribution(
        jax.device_get(network.init(jax.random.key(0, impl="threefry2x32"))), {}, parts.family_for(config)
    )
    found: dict[str, Any] = {}
    if signature := _behaviour.signature(network, start, probed):
        shaping = ("model.name", "model.hidden", "noise", "data.encode", "data.binary")
        # The prior's rows decide a table's categories, so its width may differ from run to run.
        width = [f"width={x.shape[1]}"] if isinstance(inputs.dataset.train.x, Cells) else []
        width += [f"encoder={config['encoder.name']}"] if inputs.splits.encoder else []
        found[", ".join([*(f"{path}={config[path]}" for path in shaping), *width])] = signature
    if (encoder := inputs.splits.encoder) and isinstance(config["encoder.name"], Given):
        found[f"encoder.name={encoder['name']}, encoder.size={encoder['size']}"] = {
            key: encoder[key] for key in ("hash", "probes", "state")
        }
    for path, name in config.items():
        if isinstance(name, Given) and (trace := _traced(path, name)):
            found[f"{path}={name}"] = {"operations": [trace.digest], "traced_by": _behaviour.traced_by()}

    with folder.locked(), folder.explaining_write_errors():
        recorded = folder.read_json(_FILE) or {}
        for name in recorded.keys() & found.keys():
            if not _is_same(recorded[name], found[name], _behaviour.rounding_of(network)):
                raise InputError(
                    f"{folder.path} was started with other code for {name.partition(',')[0]}. Pass the same "
                    "code, or choose another workdir."
                )
        if found.keys() - recorded.keys():
            folder.write_json(_FILE, found | recorded)


def _traced(path: str, name: Given) -> Any:
    if path.endswith("optimizer"):
        return _optimizers.traced_update(_optimizers.UsersOptimizer(name.value), name)
    if path.endswith("schedule"):
        return _optimizers.users_schedule(name.value)
    return traced_objective(name.value) if path == "objective" else None


def _is_same(recorded: dict[str, Any], found: dict[str, Any], rounding: float) -> bool:
    if "probes" in recorded:
        is_edited = recorded["hash"] != found["hash"] or changed_variables(
            recorded.get("state"), found["state"]
        )
        return not is_edited and same_signature(recorded["probes"], found["probes"])
    if "outputs" in recorded:
        return _behaviour.compare(recorded, found, rounding) is _behaviour.Match.SAME
    return recorded["traced_by"] != found["traced_by"] or recorded == found
