"""Computes each example's features once, and checks what an encoder must satisfy for a bound to hold."""

import logging
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.models._encoders import cache
from pacbayes_jax.models._encoders.interface import TEXTS, Encoded, Encoder, Raw, differing_rows, probes_like

_log = logging.getLogger(__name__)

_SPOT_CHECKS = 4
_PROJECTIONS = 8

# A loaded model cannot change, so it meets the probes once, not at every prediction.
_model_probes = weakref.WeakKeyDictionary[Encoder, dict[bytes, Encoded]]()


class Features(NamedTuple):
    """`signature` sums up the probes' features, and is None for a function that fails on made-up examples."""

    values: np.ndarray
    is_cut: np.ndarray
    was_cached: np.ndarray
    signature: list[list[float]] | None


def features_of(encoder: Encoder, raw: Raw, folder: Path | None, shows_progress: bool) -> Features:
    """Reads what the cache in `folder` has, and adds the rest a window at a time."""
    rows = {digest: row for row, digest in enumerate(raw.digests)}
    probes = _probed(encoder, raw)
    with cache.opened(folder and _path(encoder, folder, probes)) as stored:
        known = stored.read(rows)
        if encoder.is_opaque:
            is_stale = not _are_telling(probes) and _fails_spot_checks(encoder, raw, rows, known)
        else:
            probes, is_stale = _probed_if_needed(encoder, raw, stored, len(known) < len(rows))
        if is_stale:
            _log.warning("The encoder no longer gives the cached features, so they are computed again.")
            known = {}
            if encoder.is_opaque:
                stored.clear()
        was_cached = np.array([digest in known for digest in raw.digests])
        missing, window = (
            [row for digest, row in rows.items() if digest not in known],
            encoder.window(raw.kind),
        )
        with progress_bar(
            label="features", shown=shows_progress and bool(missing), total=len(missing)
        ) as bar:
            for part in (missing[start : start + window] for start in range(0, len(missing), window)):
                encoded, digests = computed(encoder, raw, part), [raw.digests[row] for row in part]
                if part[0] == missing[0] and encoder.is_opaque and folder:
                    _check_independence(encoder, raw, part, encoded.features)
                if known and len(next(iter(known.values()))[0]) != encoded.features.shape[1]:
                    raise InputError(f"The encoder {encoder.name} must give every example as many features.")
                stored.write(digests, encoded)
                known.update(zip(digests, zip(*encoded, strict=True), strict=True))
                bar.update(len(part))
    values, is_cut = zip(*map(known.__getitem__, raw.digests), strict=True)
    return Features(np.stack(values), np.array(is_cut), was_cached, _signature(probes))


def uncached_rows(encoder: Encoder, raw: Raw, folder: Path) -> list[int]:
    """Lists the examples that `features_of` would compute. It makes no file."""
    path = _path(encoder, folder, _probed(encoder, raw))
    rows = {digest: row for row, digest in enumerate(raw.digests)}
    with cache.opened(path if path.exists() else None) as stored:
        known = stored.read(rows)
    return [row for digest, row in rows.items() if digest not in known]


def computed(encoder: Encoder, raw: Raw, rows: Sequence[int]) -> Encoded:
    encoded = encoder.encode(raw.kind, map(raw.load, rows))
    if not (is_finite := np.isfinite(encoded.features).all(axis=1)).all():
        raise InputError(
            f"The encoder {encoder.name} gives NaN or infinity for {raw.name(rows[is_finite.argmin()])}. It "
            "must give finite features for every example."
        )
    return encoded


def same_signature(ours: list[list[float]] | None, theirs: list[list[float]] | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return not differing_rows(np.array(ours), np.array(theirs)).any()


def normalised(features: Any) -> Any:
    """Scales each example's features to a root mean square of 1. It takes JAX's arrays too."""
    return features / ((features * features).mean(axis=1, keepdims=True) + 1e-24) ** 0.5


def _path(encoder: Encoder, folder: Path, probes: np.ndarray | None) -> Path:
    """The weights that a function reads are known only by what it makes of the probes."""
    return cache.cache_path(folder, encoder.key + ("" if probes is None else probes.tobytes().hex()))


def _probed(encoder: Encoder, raw: Raw) -> np.ndarray | None:
    """Only a function needs probes to be known by, since a model has the hash of its files."""
    try:
        return computed(encoder, probes_like(raw), (0, 1)).features if encoder.is_opaque else None
    except InputError:
        return None  # It may take real examples only. If it fails on those too, that is reported.


def _probed_if_needed(
    encoder: Encoder, raw: Raw, stored: cache.FeatureCache, must_compute: bool
) -> tuple[np.ndarray, bool]:
    """Returns the probes' features, and empties a cache whose rows today's libraries would not give."""
    digests = probes_like(raw).digests
    known = stored.read(digests)
    earlier = np.stack([known[digest][0] for digest in digests]) if len(known) == len(digests) else None
    if earlier is not None and not must_compute:
        return earlier, False
    of_encoder = _model_probes.setdefault(encoder, {})
    if (fresh := of_encoder.get(digests[0])) is None:
        fresh = of_encoder[digests[0]] = computed(encoder, probes_like(raw), (0, 1))
    is_stale = earlier is not None and bool(differing_rows(fresh.features, earlier).any())
    if is_stale:
        stored.clear()
    if is_stale or earlier is None:
        stored.write(digests, fresh)
    return fresh.features, is_stale


def _are_telling(probes: np.ndarray | None) -> bool:
    """A function that gives every unknown example one default shows nothing of its weights."""
    return probes is not None and not np.array_equal(*probes) and bool(probes.any(axis=1).all())


def _fails_spot_checks(
    encoder: Encoder, raw: Raw, rows: dict[bytes, int], known: dict[bytes, tuple[np.ndarray, bool]]
) -> bool:
    digests = list(known)
    chosen = [digests[index] for index in np.random.default_rng().permutation(len(digests))[:_SPOT_CHECKS]]
    if not chosen:
        return False
    fresh = computed(encoder, raw, [rows[digest] for digest in chosen]).features
    return bool(differing_rows(fresh, np.stack([known[digest][0] for digest in chosen])).any())


def _check_independence(encoder: Encoder, raw: Raw, rows: Sequence[int], together: np.ndarray) -> None:
    """Padding changes every text but the longest, so the shortest is among those that are tried alone."""
    if len(rows) == 1:
        rows = [rows[0], rows[0] - 1 if rows[0] else len(raw.digests) - 1]
        together = computed(encoder, raw, rows).features
    shortest = min(range(len(rows)), key=lambda index: len(raw.load(rows[index])) if raw.kind == TEXTS else 0)
    for index in {shortest, len(rows) - 1}:
        if differing_rows(computed(encoder, raw, [rows[index]]).features, together[[index]]).any():
            raise InputError(
                f"The encoder {encoder.name} gives {raw.name(rows[index])} other features alone than in a "
                "batch, so no bound would hold. Each example's features must depend on it alone: turn off "
                "dropout and statistics of the batch, mask any padding, and compute in float32."
            )


def _signature(probes: np.ndarray | None) -> list[list[float]] | None:
    if probes is None:
        return None
    # Folders record this, so never change the directions. RandomState's stream never does.
    return (probes @ np.random.RandomState(0).standard_normal((probes.shape[1], _PROJECTIONS))).tolist()
