"""Removes pages whose bounds are about to go out of date. It imports nothing, so any writer can call it."""

from pathlib import Path

PAGE = "certificate.html"


def withdraw_pages(workdir: Path) -> None:
    """A sweep's runs may have pages of their own, which paid for the search as it was then."""
    members = workdir.glob("runs/*/") if (workdir / "sweep.json").exists() else ()
    for folder in (workdir, *members):
        (folder / "report" / PAGE).unlink(missing_ok=True)
