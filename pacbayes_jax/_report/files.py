"""Writes the report/ of a run or a sweep, finished or not."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._report import formats, page, tables
from pacbayes_jax._report.latex import latex
from pacbayes_jax._runs.config.fields import space_of
from pacbayes_jax._runs.config.identity import run_id
from pacbayes_jax._runs.store.folder import PAGE, Folder, RunFolder
from pacbayes_jax._runs.store.manifest import Entry, SweepFolder
from pacbayes_jax._runs.sweep.correction import corrected
from pacbayes_jax._runs.sweep.selection import Pool, pools

_FORMATS = {"md": formats.markdown, "csv": formats.comma_separated, "tex": latex}


def read_runs(workdir: Path) -> tuple[list[Entry], list[str]]:
    """Returns the runs and the cell fields of a folder. A single run reads as a sweep of one."""
    folder = SweepFolder(workdir)
    if (workdir / "sweep.json").exists():
        return folder.entries(), folder.manifest()["cells"]
    fields, record = RunFolder(workdir).config(), RunFolder(workdir).record()
    return [Entry(run_id(fields), fields, 0, record and corrected(workdir, record), workdir)], []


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
    for name, figure in _figures(found).items():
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


def _figures(found: Sequence[Pool]) -> dict[str, Any]:
    """Returns the figures by name, with None for one that has nothing to show."""
    from pacbayes_jax._report import kernel_plots, network_plots  # matplotlib is slow to import.

    if space_of(found[0].entries[0].fields) == "functions":
        return {name: kernel_plots.against(found, name) for name in kernel_plots.AXES}
    return {
        "curves": network_plots.curves(found),
        "prior_scale": network_plots.certificate_against_scale(found),
    }


def _picture(figure: Any, suffix: str) -> bytes:
    import matplotlib  # Slow to import.

    content = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
        figure.savefig(content, format=suffix, dpi=110)
    return content.getvalue()
