"""Writes the report/ of a run or a sweep, finished or not."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._report import formats, tables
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
    from pacbayes_jax._report import page  # Jinja is slow to import.

    found = pools(entries, cells)
    contents = {} if space_of(entries[0].fields) == "predictor" else _tables_and_plots(found, cells)
    contents = {PAGE: page.html(workdir, found, contents.get("curves.png"))} | contents
    folder = Folder(workdir / "report")
    with folder.locked(wait=True), folder.explaining_write_errors():
        for name, content in contents.items():
            if content is None:
                (folder.path / name).unlink(missing_ok=True)
            else:
                with atomic_write(folder.path / name) as file:
                    file.write(content)
    return [name for name, content in contents.items() if content]


def _tables_and_plots(found: Sequence[Pool], cells: Sequence[str]) -> dict[str, bytes | None]:
    """None stands for a file that does not apply."""
    from pacbayes_jax._report import figures, kernel_plots, network_plots  # matplotlib is slow to import.

    contents: dict[str, bytes | None] = {"runs.csv": formats.comma_separated(tables.runs(found)).encode()}
    listings = {
        "table": tables.winners(found),
        "settings": tables.settings(found),
        "pivot": tables.pivot(found, cells),
    }
    for (name, table), (suffix, write) in itertools.product(listings.items(), _FORMATS.items()):
        contents[f"{name}.{suffix}"] = write(table).encode() if table else None
    if space_of(found[0].entries[0].fields) == "functions":
        drawn = {name: kernel_plots.against(found, name) for name in kernel_plots.AXES}
        drawn["grid"] = kernel_plots.grid(found)
    else:
        drawn = {"curves": network_plots.curves(found), "prior_scale": network_plots.against_scale(found)}
    for (name, figure), suffix in itertools.product(drawn.items(), ("png", "pdf")):
        contents[f"{name}.{suffix}"] = figures.saved(figure, suffix) if figure else None
    return contents
