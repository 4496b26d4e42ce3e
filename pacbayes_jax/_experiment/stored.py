"""Reads a finished run from its folder. It loads no pickle, and imports nothing that the folder names."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._data.arrays import widened
from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment.config import Fields, config_from, flattened
from pacbayes_jax._experiment.folder import Folder, RunFolder
from pacbayes_jax._experiment.user_code import code_hash, is_reference
from pacbayes_jax._nets import behaviour
from pacbayes_jax._nets.behaviour import Match
from pacbayes_jax._nets.families import Family
from pacbayes_jax._nets.network import Network
from pacbayes_jax.bounds._divergence import Distribution

_CODE_FIELDS = ("model.name", "noise", "kernel.name")  # An objective plays no part once training is over.


class StoredRun(NamedTuple):
    """`config` is the stored one, with the code and the places of data that the user supplied."""

    path: Path
    config: ConfigDict
    result: dict[str, Any]

    def arrays(self) -> dict[str, np.ndarray]:
        return Folder(self.path).read_weights()

    def code_match(self, network: Network, family: Family, weights: Distribution) -> Match | None:
        """Compares the supplied model and noise with those that were certified. None means no record."""
        config = self.config
        if signature := self.result.get("model"):
            found = behaviour.signature(network, family, weights.loc, self.result["inputs"])
            return behaviour.compare(signature, found or {}, network.rounding)
        if not (supplied := list(filter(is_reference, (config.model.name, config.noise)))):
            return Match.SAME
        # The first folders have only a hash of the files, which may take in code that was not supplied.
        others = (
            config.objective,
            *(config[part][name] for part in ("prior", "train") for name in ("optimizer", "schedule")),
        )
        modules = [
            {each.partition(":")[0] for each in names if is_reference(each)} for names in (others, supplied)
        ]
        if not config.code or not modules[0] <= modules[1]:
            return None
        return Match.SAME if code_hash(supplied) == config.code else Match.EDITED


def read_run(path: Path, supplied: Fields) -> StoredRun:
    folder = RunFolder(path)
    header, stored = map(folder.read_json, ("run.json", "config.json"))
    if header is None or stored is None:
        raise InputError(f"{path} holds neither a run nor a sweep. Give the --workdir of one.")
    if (result := folder.result()) is None:
        raise InputError(f"The run in {path} has not finished. Run its command again, to resume it.")
    folder.check_format(header)
    folder.check_format(result)
    if result.get("diverged"):
        raise InputError(f"The run in {path} diverged, so it has no result. Give another --workdir.")
    fields = flattened(config_from(flattened(stored)).to_dict())
    for name in _CODE_FIELDS:
        if is_reference(fields[name]):
            if not is_reference(supplied.get(name, "")):
                raise InputError(
                    f"This run used the user's own {name}, {fields[name]}, and a folder's code is never run. "
                    f"If you trust that code, name it: --config.{name}=MODULE:NAME, or a --config that does."
                )
            fields[name] = supplied[name]
    fields |= {
        name: supplied[name]
        for name in ("data.dir", "data.path", "runtime.kernel_cache")
        if supplied.get(name)
    }
    for name in ("data.dir", "runtime.kernel_cache"):  # A stranger's folder does not choose where we write.
        if not supplied.get(name) and (name == "runtime.kernel_cache" or not Path(fields[name]).is_dir()):
            fields[name] = ""
    fields["runtime.progress"] = supplied.get("runtime.progress", True)
    return StoredRun(path, config_from(fields), result)


def group(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def distribution(arrays: Mapping[str, np.ndarray], which: str) -> Distribution:
    """The "prior" or the "posterior", with the fixed arrays among its locations."""
    fixed = {
        name: widened(each)
        for name, each in group(arrays, "fixed/").items()
        if not name.startswith("preprocessing/")
    }
    return Distribution(fixed | group(arrays, f"{which}/loc/"), group(arrays, f"{which}/scale/"))


def arrays_fingerprint(arrays: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        digest.update(f"{name}{array.dtype.str}{array.shape}".encode() + array.tobytes())
    return f"sha256:{digest.hexdigest()}"


def weights_are_intact(result: Mapping[str, Any], arrays: Mapping[str, Any]) -> bool:
    return result.get("weights_fingerprint") in (None, arrays_fingerprint(arrays))
