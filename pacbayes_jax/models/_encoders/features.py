"""Computes each example's features once, and checks what an encoder must satisfy for a bound to hold."""

import json
import logging
import os
import secrets
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.models._encoders import cache
from pacbayes_jax.models._encoders.interface import (
    PICTURES,
    TEXTS,
    Encoded,
    Encoder,
    Raw,
    differing_rows,
    in_parts,
    probes_like,
    raw_texts,
)

_log = logging.getLogger(__name__)

SAMPLE = 256  # It finds a cache with 1.8% of its rows wrong 99 times in 100.
_REPEATS = 16
_JOINED = 8
_PROJECTIONS = 8

# A loaded model cannot change, so it meets the probes once, not at every prediction.
_model_probes = weakref.WeakKeyDictionary[Encoder, dict[bytes, Encoded]]()


class Features(NamedTuple):
    """`signature` sums up the probes' features, and is None for a function that fails on made-up examples."""

    values: np.ndarray
    is_cut: np.ndarray
    was_cached: np.ndarray
    signature: list[list[float]] | None
    state: dict[str, str]  # The hashes of the variables that a function read.


def features_of(
    encoder: Encoder,
    raw: Raw,
    folder: Path | None,
    shows_progress: bool,
    *,
    checks_sample: bool = False,
    earlier_folder: Path | None = None,
) -> Features:
    """Reads what the cache in `folder` has, and adds the rest a window at a time.

    `checks_sample` computes some cached features again first. If `earlier_folder` has a cache of this
    encoder, that one is read instead, and nothing is written.
    """
    rows, probes = _distinct_rows(raw), _probed(encoder, raw)
    state = _settled_state(encoder, raw) if folder else {}
    path, earlier = (each and _path(encoder, each, probes, state) for each in (folder, earlier_folder))
    is_earlier = bool(earlier and os.path.isfile(earlier))
    with cache.opened(earlier if is_earlier else path, is_read_only=is_earlier) as stored:
        known = stored.read(rows)
        if encoder.is_opaque:
            cached = {rows[digest]: features for digest, (features, _) in known.items()}
            if is_stale := checks_sample and first_wrong_row(encoder, raw, cached) is not None:
                stored.clear()
        else:
            probes, is_stale = _probed_if_needed(encoder, raw, stored, len(known) < len(rows))
            if folder:
                stored.remembered(b"is it repeatable?", lambda: _check_repeatable(encoder, raw))
        if is_stale:
            _log.warning("The encoder no longer gives the cached features, so they are computed again.")
            known = {}
        was_cached = np.array([digest in known for digest in raw.digests])
        missing = [row for digest, row in rows.items() if digest not in known]
        is_shown = shows_progress and bool(missing)
        with progress_bar(label="features", shown=is_shown, total=len(missing)) as bar:
            for part in in_parts(missing, encoder.window(raw.kind)):
                encoded, digests = computed(encoder, raw, part), [raw.digests[row] for row in part]
                if part[0] == missing[0] and encoder.is_opaque and folder:
                    _check_independence(encoder, raw, part, encoded.features)
                    _check_repeatable(encoder, raw)
                if known and len(next(iter(known.values()))[0]) != encoded.features.shape[1]:
                    raise InputError(f"The encoder {encoder.name} must give every example as many features.")
                stored.write(digests, encoded)
                known.update(zip(digests, zip(*encoded, strict=True), strict=True))
                bar.update(len(part))
    values, is_cut = zip(*map(known.__getitem__, raw.digests), strict=True)
    state = _unchanged(state, encoder.state()) if folder else encoder.state()
    return Features(np.stack(values), np.array(is_cut), was_cached, _signature(probes), state)


def first_wrong_row(encoder: Encoder, raw: Raw, cached: Mapping[int, np.ndarray]) -> int | None:
    """Checks a sample that is drawn from the system's entropy, so nobody can prepare a cache for it."""
    rows = np.random.default_rng().permutation(list(cached))[:SAMPLE].tolist()
    for part in in_parts(rows, encoder.window(raw.kind)):
        fresh = computed(encoder, raw, part).features
        if (is_wrong := differing_rows(np.stack([cached[row] for row in part]), fresh)).any():
            _require_same(encoder, computed(encoder, raw, part).features, fresh)
            return part[int(is_wrong.argmax())]
    return None


def known_share(encoder: Encoder, raw: Raw, folder: Path | None) -> float:
    """Measures how much of a text a model has tokens for, on a sample that ignores the rows' order."""
    if raw.kind != TEXTS or encoder.is_opaque:
        return 1.0
    rows = _distinct_rows(raw)
    sample = sorted(rows)[:SAMPLE]
    with cache.opened(folder and _path(encoder, folder, None, {})) as stored:
        texts = (raw.load(rows[digest]) for digest in sample)
        return stored.remembered(b"known share " + b"".join(sample), lambda: encoder.known_share(texts))


def uncached_rows(encoder: Encoder, raw: Raw, folder: Path) -> list[int]:
    """Lists the examples that `features_of` would compute. It makes no file."""
    path = _path(encoder, folder, _probed(encoder, raw), _settled_state(encoder, raw))
    rows = _distinct_rows(raw)
    with cache.opened(path if path.exists() else None) as stored:
        known = stored.read(rows)
    return [row for digest, row in rows.items() if digest not in known]


def computed(encoder: Encoder, raw: Raw, rows: Sequence[int]) -> Encoded:
    encoded = encoder.encode(raw.kind, _loaded(raw, rows))
    if not (is_finite := np.isfinite(encoded.features).all(axis=1)).all():
        raise InputError(
            f"The encoder {encoder.name} gives NaN or infinity for {raw.name(rows[is_finite.argmin()])}. It "
            "must give finite features for every example."
        )
    return encoded


def _distinct_rows(raw: Raw) -> dict[bytes, int]:
    return {digest: row for row, digest in enumerate(raw.digests)}


def _loaded(raw: Raw, rows: Sequence[int]) -> Iterator[Any]:
    """Decodes one picture on each core at a time, so that few are in memory at once."""
    if raw.kind != PICTURES:
        yield from map(raw.load, rows)
        return
    with ThreadPoolExecutor(cores := joblib.cpu_count()) as threads:
        for part in in_parts(rows, cores):
            yield from threads.map(raw.load, part)


def same_signature(ours: list[list[float]] | None, theirs: list[list[float]] | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return not differing_rows(np.array(ours), np.array(theirs)).any()


def normalised(features: Any) -> Any:
    """Scales each example's features to a root mean square of 1. It takes JAX's arrays too."""
    return features / ((features * features).mean(axis=1, keepdims=True) + 1e-24) ** 0.5


def _path(encoder: Encoder, folder: Path, probes: np.ndarray | None, state: dict[str, str]) -> Path:
    """The probes show a change to weights that the state does not reach."""
    shown = "" if probes is None else probes.tobytes().hex()
    return cache.cache_path(folder, encoder.key + shown + (json.dumps(state) if state else ""))


def _settled_state(encoder: Encoder, raw: Raw) -> dict[str, str]:
    """Leaves out what the function itself changes when it meets new examples, such as a count or a memo."""
    before = encoder.state()
    _probed(encoder, raw, seed=1 + secrets.randbelow(2**31))
    return _unchanged(before, encoder.state())


def _unchanged(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    return {name: each for name, each in before.items() if after.get(name) == each}


def _probed(encoder: Encoder, raw: Raw, seed: int = 0) -> np.ndarray | None:
    """Only a function needs probes to be known by, since a model has the hash of its files."""
    try:
        return computed(encoder, probes_like(raw, seed), (0, 1)).features if encoder.is_opaque else None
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


def _check_repeatable(encoder: Encoder, raw: Raw) -> bool:
    """Encodes made-up examples many times. Only the real texts' own words show that words are dropped."""
    made_up: list[tuple[Raw, tuple[int, ...]]] = [(probes_like(raw), (0, 1))]
    if raw.kind == TEXTS:
        joined = " ".join(raw.load(row)[:1000] for row in range(len(raw.digests))[:_JOINED])
        made_up.append((raw_texts([joined]), (0,)))
    for examples, rows in made_up:
        try:
            first, again = (computed(encoder, examples, rows * times).features for times in (1, _REPEATS))
        except InputError:
            if encoder.is_opaque:
                continue  # It may take real examples only.
            raise
        _require_same(encoder, again, np.tile(first, (_REPEATS, 1)))
    return True


def _require_same(encoder: Encoder, again: np.ndarray, first: np.ndarray) -> None:
    if differing_rows(again, first).any():
        cure = (
            "Turn off its dropout, masking or augmentation."
            if encoder.is_opaque
            else "Name a model that masks nothing in evaluation mode, as the default does."
        )
        raise InputError(
            f"The encoder {encoder.name} is random: it gives one example other features each time, so the "
            f"bound would not cover what predicts. {cure}"
        )


def _check_independence(encoder: Encoder, raw: Raw, rows: Sequence[int], together: np.ndarray) -> None:
    """Padding changes the shortest text and cropping the longest, so those two are tried alone."""
    if len(rows) == 1:
        rows = [rows[0], rows[0] - 1 if rows[0] else len(raw.digests) - 1]
        together = computed(encoder, raw, rows).features
    order = sorted(range(len(rows)), key=lambda index: len(raw.load(rows[index])) if raw.kind == TEXTS else 0)
    for index in (order[0], order[-1]):
        if differing_rows(computed(encoder, raw, [rows[index]]).features, together[[index]]).any():
            raise InputError(
                f"The encoder {encoder.name} gives {raw.name(rows[index])} other features alone than in a "
                "batch, so no bound would hold. Each example's features must depend on it alone: turn off "
                "dropout, other randomness and statistics of the batch, mask any padding, and compute in "
                "float32."
            )


def _signature(probes: np.ndarray | None) -> list[list[float]] | None:
    if probes is None:
        return None
    # Folders record this, so never change the directions. RandomState's stream never does.
    return (probes @ np.random.RandomState(0).standard_normal((probes.shape[1], _PROJECTIONS))).tolist()
