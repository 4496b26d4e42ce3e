"""Gets a model's files from Hugging Face's cache, or else from its hub. A cached model needs no network."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.extras import from_extra

required = functools.partial(from_extra, "encoders", "A Hugging Face encoder")


def cached_folder(name: str, revision: str) -> Path | None:
    """Returns the cache's folder for that revision, which may hold only some of the model's files."""
    hub = required("huggingface_hub")
    try:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision or None)
    except (OSError, ValueError):  # Fetching it reports a bad name or an unreadable cache.
        return None
    return Path(config).parent if isinstance(config, str) else None


@functools.cache  # The hub may move on, but one process keeps to one revision.
def fetched(name: str, revision: str, patterns: tuple[str, ...]) -> Path:
    """Returns a folder with all of the model's files that match the patterns."""
    hub = required("huggingface_hub")
    if (folder := cached_folder(name, revision)) and _is_whole(hub, name, folder, patterns):
        return folder
    try:
        with _timing_out(hub):
            # snapshot_download hides why the hub failed, and returns whatever part is cached.
            hub.model_info(name, revision=revision or None)
            folder = Path(hub.snapshot_download(name, revision=revision or None, allow_patterns=[*patterns]))
        if not _is_whole(hub, name, folder, patterns):
            raise ConnectionError
    except Exception as error:  # The hub's errors and its HTTP client's share no narrower class.
        raise InputError(
            f"Cannot get the encoder {name}: {_explained(hub, name, revision, folder, error)}"
        ) from error
    return folder


def _is_whole(hub: Any, name: str, folder: Path, patterns: tuple[str, ...]) -> bool:
    """Most files are optional, so only the hub's own list shows that one is missing."""
    try:
        listed = [each.path for each in hub.get_cached_repo_tree(name, revision=folder.name)]
    except hub.errors.CachedRepoTreeNotFoundError:
        return False
    wanted = hub.utils.filter_repo_objects(listed, allow_patterns=[*patterns])
    return all((folder / path).is_file() for path in wanted)


@contextlib.contextmanager
def _timing_out(hub: Any) -> Iterator[None]:
    """The library sends some requests with no time-out, and has no argument that sets one."""

    def limit(request: Any) -> None:
        timeouts, usual = request.extensions["timeout"], hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
        request.extensions["timeout"] = {stage: seconds or usual for stage, seconds in timeouts.items()}

    hooks = hub.get_session().event_hooks["request"]
    hooks.append(limit)
    try:
        yield
    finally:
        hooks.remove(limit)


def _explained(hub: Any, name: str, revision: str, cached: Path | None, error: Exception) -> str:
    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    if isinstance(error, hub.errors.GatedRepoError):
        return f"it is gated. Ask for access at {hub.constants.ENDPOINT}/{name}. Then {log_in}."
    if isinstance(error, hub.errors.RepositoryNotFoundError | hub.errors.HFValidationError):
        return (
            "it is no local folder, and the Hugging Face hub shows no such model. Check the name. If the "
            f"model is private, {log_in}."
        )
    if isinstance(error, hub.errors.RevisionNotFoundError):
        return f"the Hugging Face hub has no revision {revision} of it. Correct encoder.revision."
    lack = f"{cached} may hold only part of it" if cached else f"it is not in {hub.constants.HF_HUB_CACHE}"
    cause = type(error.__cause__ or error).__name__
    return (
        f"it is no local folder, {lack}, and the Hugging Face hub did not supply it ({cause})."
        " Check the name and the network. To work offline, run this on a machine that is online:\n"
        f"  hf download {name}{f' --revision {revision}' * bool(revision)} --local-dir FOLDER\n"
        "Then copy FOLDER here, and add --config.encoder.name=FOLDER."
    )
