"""Writes the report/ of a run or a sweep, finished or not."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._experiment.config.identity import run_id
from pacbayes_jax._experiment.methods import method_for
from pacbayes_jax._experiment.report import formats, page, tables
from pacbayes_jax._experiment.report.latex import latex
from pacbayes_jax._experiment.report.withdrawal import PAGE
from pacbayes_jax._experiment.store.folder import Folder, RunFolder
from pacbayes_jax._experiment.store.manifest import Entry, SweepFolder
from pacbayes_jax._experiment.store.stored import read_config
from pacbayes_jax._experiment.sweep.selection import pools
from pacbayes_jax._experiment.sweep.standing import standing

_FORMATS = {"md": formats.markdown, "csv": formats.comma_separated, "tex": latex}


def read_runs(workdir: Path) -> tuple[list[Entry], list[str]]:
    """Returns the runs and the cell fields of a folder. A single run reads as a sweep of one."""
    folder = SweepFolder(workdir)
    if (workdir / "sweep.json").exists():
        return folder.entries(), folder.manifest()["cells"]
    fields = read_config(RunFolder(workdir))
    result = RunFolder(workdir).result()
    return [Entry(run_id(fields), fields, 0, result and standing(workdir, result), workdir)], []


def write_report(workdir: Path, entries: Sequence[Entry], cells: Sequence[str]) -> list[str]:
    """Returns the files' names. It takes a lock of its own, so training may go on beside it."""
    found = pools(entries, cells)
    contents: dict[str, bytes | None] = {"runs.csv": formats.comma_separated(tables.runs(found)).encode()}
    is_sweep = (workdir / "sweep.json").exists()
    contents[PAGE] = page.of_sweep(workdir, found) if is_sweep else page.of_run(entries[0])
    listings = {
        "table": tables.winners(found),
        "settings": tables.settings(found),
        "pivot": tables.pivot(found, cells),
    }
    for name, table in listings.items():
        contents |= {
            f"{name}.{suffix}": write(table).encode() if table else None for suffix, write in _FORMATS.items()
        }
    for name, figure in method_for(entries[0].fields).figures(found).items():
        contents |= {
            f"{name}.{suffix}": _picture(figure, suffix) if figure else None for suffix in ("png", "pdf")
        }

    folder = Folder(workdir / "report")
    with folder.locked(wait=True), folder.explaining_write_errors():
        for name, content in contents.items():
            if content is None:
                (folder.path / name).unlink(missing_ok=True)
            else:
                with atomic_write(folder.path / name) as file:
                    file.write(content)
    return [name for name, content in contents.items() if content]


def _picture(figure: Any, suffix: str) -> bytes:
    import matplotlib  # Slow to import.

    content = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
        figure.savefig(content, format=suffix, dpi=110)
    return content.getvalue()
