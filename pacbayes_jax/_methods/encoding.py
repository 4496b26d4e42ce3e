"""Puts a frozen encoder in front of the examples, and refuses any other one for a finished run."""

import contextlib
import contextvars
import dataclasses
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pacbayes_jax._base import user_code
from pacbayes_jax._base.code_hashes import code_hash
from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._base.progress import duration
from pacbayes_jax._methods.audit import Audit, Refuted
from pacbayes_jax._methods.settings import Encoder as EncoderSettings
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._dataset import Labelled, Pictures
from pacbayes_jax.data._input_format import EncoderRecord
from pacbayes_jax.data._new_examples import NewExamples
from pacbayes_jax.data._pictures.decoding import raw_pictures
from pacbayes_jax.data._splits import Splits
from pacbayes_jax.models._encoders import features
from pacbayes_jax.models._encoders.files import located
from pacbayes_jax.models._encoders.function import UsersFunction
from pacbayes_jax.models._encoders.interface import (
    ARRAYS,
    TEXTS,
    Encoder,
    Raw,
    raw_arrays,
    raw_texts,
)
from pacbayes_jax.models._encoders.pretrained import pretrained
from pacbayes_jax.models._encoders.state import CODE

UNSEEN = "that the encoder never saw these examples"

_TIMED = 16
_HARDLY_KNOWN, _WELL_KNOWN = 1 / 3, 3 / 4  # Shares of a text's characters that the encoder has tokens for.
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_sampled: set[Any] = set()
_earlier_cache: contextvars.ContextVar[Path | None] = contextvars.ContextVar("earlier_cache", default=None)
_rehearsed: contextvars.ContextVar[dict[Any, tuple[int, float, int]] | None] = contextvars.ContextVar(
    "rehearsed", default=None
)


def encoder_for(settings: EncoderSettings, record: EncoderRecord | None = None) -> Encoder:
    """With a finished run's `record`, a model is that run's revision, and must have its hash."""
    name, size, revision = user_code.name_of(settings.name), settings.size, settings.revision
    if record and user_code.is_users(settings.name) != record.is_function:
        raise _another(name, record, "one is a model and the other a function")
    if user_code.is_users(settings.name):
        code = code_hash([name]) if user_code.is_named_code(name) else ""
        return UsersFunction(name, user_code.load(settings.name), code, size)
    if record:
        revision = (record.revision or "") if name == record.name else ""
    found = located(name, revision, (record.hash or "") if record else "")
    if record and found.hash != record.hash:
        raise _another(name, record, "its weights or its preprocessing have another hash")
    # A sweep counts its encoders by the hashes that it planned with.
    if settings.planned_hash and not settings.planned_hash.endswith(found.short_hash):
        raise InputError(
            f"The files of the encoder {name} changed after the command had started, so the bound would not "
            "pay for them. Run the command again."
        )
    return pretrained(found, size, not record or record.padded)


def is_edited(encoder: Encoder, record: EncoderRecord) -> bool:
    """Says whether a function's text, or a file that defines it, has changed since the run."""
    now = encoder.identity()
    pairs = (now.get("hash"), record.hash), (now.get("code"), record.code)
    return any(ours and theirs and ours != theirs for ours, theirs in pairs)


def changed_variables(recorded: Mapping[str, str] | None, found: Mapping[str, str] | None) -> list[str]:
    """The first folders record no variables, and a function's own counts and memos are never recorded."""
    return [name for name, each in (found or {}).items() if (recorded or {}).get(name, each) != each]


def with_features(
    settings: Settings, splits: Splits, record: EncoderRecord | None = None, audit: Audit | None = None
) -> Splits:
    """Puts each example's features in front of its other inputs. Nothing is fitted to them.

    `record` is what a finished run holds of its encoder, and `audit` is there when that run is verified.
    """
    assert splits.unencoded
    encoder = encoder_for(settings.encoder, record)
    raw = _joined(splits.unencoded)
    size = settings.encoder.size
    if size and (raw.kind == TEXTS or (raw.kind == ARRAYS and encoder.is_opaque)):
        raise InputError(f"encoder.size resizes pictures, but the encoder gets {raw.kind}. Set it to 0.")
    folder = files.feature_cache(settings.runtime.feature_cache)
    rehearsed = _rehearsed.get()
    # A finished run's bound is true however little its encoder knew, so only a new run is stopped.
    known = 1.0 if record else features.known_share(encoder, raw, folder if rehearsed is None else None)
    if known < _HARDLY_KNOWN:
        raise InputError(_unknown_tokens(encoder, known))
    if rehearsed is not None:
        found = _stand_ins(encoder, raw, folder, rehearsed)
    else:
        found = features.features_of(
            encoder,
            raw,
            folder,
            settings.runtime.progress,
            checks_sample=not record and _is_first_use(encoder, raw, folder),
            earlier_folder=_earlier_cache.get(),
        )
    if record:
        _require_same_features(encoder, record, found)
    if audit:
        audit.require(record, "The run has an encoder, but result.json has no record of it.")
        _check_sample(encoder, raw, found, folder, audit)

    encoder.release()
    setting, parts = settings.encoder.normalise, (splits.prior, splits.bound_set, splits.test)
    described = EncoderRecord(
        **encoder.identity(),
        takes=raw.kind,
        column=splits.text_column or None,
        example=_example(splits.unencoded) if raw.kind == ARRAYS else None,
        size=size or None,
        features=found.values.shape[1],
        normalised=not encoder.is_opaque if setting == "auto" else setting == "yes",
        cut_short=int(found.is_cut.sum()) if raw.kind == TEXTS else None,
        probes=found.signature,
        state=found.state,
    )
    if audit and record:
        used = {key: getattr(described, key) for key in ("takes", "column", "size", "normalised")}
        audit.require_equal(record, used, "encoder")
    by_part = np.split(found.values, np.cumsum([len(part.y) for part in parts])[:-1])
    prior, bound, test = (
        Labelled(_inputs(own, part.x, described), part.y) for own, part in zip(by_part, parts, strict=True)
    )
    notes = (
        *splits.notes,
        *_cut_short(found.is_cut),
        *[_unknown_tokens(encoder, known)] * (known < _WELL_KNOWN),
    )
    return dataclasses.replace(
        splits, prior=prior, bound_set=bound, test=test, notes=notes, encoder=described
    )


def new_inputs(encoder: Encoder, record: EncoderRecord, new: NewExamples, shows_progress: bool) -> np.ndarray:
    """Encodes new examples. They are neither read from the cache nor left in it."""
    assert new.raw
    found = features.features_of(encoder, new.raw, None, shows_progress)
    _require_same_features(encoder, record, found)
    for note in _cut_short(found.is_cut):
        warn(note)
    if encoder.is_opaque and record.state is None:
        warn(
            "This run has no record of the variables that its encoder reads, so an edit to those would go "
            "unnoticed here. pacbayes verify checks the bound for the encoder as it is now."
        )
    if (known := features.known_share(encoder, new.raw, None)) < _HARDLY_KNOWN:
        warn(
            f"The encoder has tokens for only {known:.0%} of these texts' characters, so their labels are "
            "guesses. The bound covers only texts like the run's own."
        )
    return _inputs(found.values, new.x, record)


@contextlib.contextmanager
def rehearsal() -> Iterator[list[str]]:
    """Stands made-up features in for the real ones, for a dry run. The list then gets what those need."""
    rehearsed: dict[Any, tuple[int, float, int]] = {}
    lines: list[str] = []
    token = _rehearsed.set(rehearsed)
    try:
        yield lines
    finally:
        _rehearsed.reset(token)
    if rehearsed:
        count, seconds, size = map(
            sum, zip(*((n, n * t, n * 4 * w) for n, t, w in rehearsed.values()), strict=True)
        )
        lines.append(
            f"  Features: {count:,} examples are not cached, which adds {duration(seconds)} and "
            f"{size / 1e6:,.1f} MB of disk"
        )


@contextlib.contextmanager
def reading_cache(folder: str) -> Iterator[None]:
    """Reads features from the cache that a stored run names. A stranger may have, so it is never written."""
    token = _earlier_cache.set(Path(os.path.expanduser(folder)) if folder else None)
    try:
        yield
    finally:
        _earlier_cache.reset(token)


def forget_samples() -> None:
    """A sweep reads its features many times, and one sample of them is checked for each command or call."""
    _sampled.clear()


def _is_first_use(encoder: Encoder, raw: Raw, folder: Path) -> bool:
    is_first = (use := (encoder.key, folder, hash(frozenset(raw.digests)))) not in _sampled
    _sampled.add(use)
    return is_first


def _joined(parts: tuple[Any, ...]) -> Raw:
    if isinstance(parts[0], Pictures):
        sources, digests = zip(*((each.sources, each.digests) for each in parts), strict=True)
        return raw_pictures(Pictures(np.concatenate(sources), np.concatenate(digests)))
    joined = np.concatenate(parts)
    return raw_texts(joined.tolist()) if joined.dtype == object else raw_arrays(joined)


def _example(parts: tuple[np.ndarray, ...]) -> dict[str, Any]:
    largest = max(abs(float(extreme)) for x in parts[:2] if x.size for extreme in (x.min(), x.max()))
    return {"shape": list(parts[1].shape[1:]), "type": parts[1].dtype.name, "largest": largest}


def _inputs(values: np.ndarray, beside: np.ndarray | None, record: EncoderRecord) -> np.ndarray:
    values = features.normalised(values) if record.normalised else values
    return values if beside is None else np.hstack([values, beside], dtype=np.float32)


def _cut_short(is_cut: np.ndarray) -> list[str]:
    return [
        f"{is_cut.sum():,} of the {len(is_cut):,} texts were cut short, since they have more tokens than the "
        "encoder reads. Every text is cut in the same way, so the bound covers that."
    ] * bool(is_cut.any())


def _unknown_tokens(encoder: Encoder, known: float) -> str:
    example = f", such as the multilingual {_MULTILINGUAL}" * (encoder.name != _MULTILINGUAL)
    return (
        f"The encoder {encoder.name} has tokens for only {known:.0%} of the texts' characters, and reads the "
        f"rest as unknown. Set encoder.name to a model for their language{example}."
    )


def _require_same_features(encoder: Encoder, record: EncoderRecord, found: features.Features) -> None:
    is_alike = found.values.shape[1] == record.features
    if not (is_alike and features.same_signature(found.signature, record.probes)):
        cause = "its code or its weights have" if encoder.is_opaque else "a library's version may have"
        raise _another(encoder.name, record, f"it gives other features, so {cause} changed")
    if record.probes is None and is_edited(encoder, record):
        raise _another(encoder.name, record, "its code has been edited")
    for name in changed_variables(record.state, found.state):
        # Edited code is already marked as not certified, and `verify` can check it.
        if not (name.startswith(CODE) and is_edited(encoder, record)):
            raise _another(encoder.name, record, f"what it reads has changed ({name})")


def _another(name: str, record: EncoderRecord, reason: str) -> InputError:
    revision = f" at revision {record.revision}" if record.revision else ""
    return InputError(
        f"The encoder {name} is not the one that was certified: {reason}. The run used {record.name}"
        f"{revision}. Restore that one and name it as encoder.name, or train again."
    )


def _check_sample(encoder: Encoder, raw: Raw, found: features.Features, folder: Path, audit: Audit) -> None:
    audit.cannot_check(UNSEEN)
    cached = {row: found.values[row] for row in np.flatnonzero(found.was_cached).tolist()}
    if (wrong := features.first_wrong_row(encoder, raw, cached)) is not None:
        raise Refuted(
            f"The cached features of {raw.name(wrong)} are not the encoder's. Delete {folder}, and "
            "verify again."
        )
    fresh, sampled = len(raw.digests) - len(cached), min(len(cached), features.SAMPLE)
    checked = [f"The features of {fresh:,} examples were computed afresh."] * bool(fresh)
    checked += [
        f"Of the {len(cached):,} in the cache, a random {sampled:,} were computed again, and agree."
    ] * bool(sampled)
    audit.passed.append(" ".join(["The encoder is the one that the run recorded.", *checked]))


def _stand_ins(
    encoder: Encoder, raw: Raw, folder: Path, rehearsed: dict[Any, tuple[int, float, int]]
) -> features.Features:
    count, key = len(raw.digests), (encoder.key, frozenset(raw.digests))
    if key not in rehearsed:
        width = features.computed(encoder, raw, [0]).features.shape[1]  # It also loads the model.
        rows, started = range(min(count, max(_TIMED, encoder.window(raw.kind) // 8))), time.perf_counter()
        features.computed(encoder, raw, rows)
        each = (time.perf_counter() - started) / len(rows)
        rehearsed[key] = (len(features.uncached_rows(encoder, raw, folder)), each, width)
    values = np.random.default_rng(0).standard_normal((count, rehearsed[key][2]), np.float32)
    return features.Features(values, np.zeros(count, bool), np.zeros(count, bool), None, {})
