"""Writes the report/ of a run or a sweep, finished or not."""

import io
from collections.abc import Sequence
from pathlib import Path

from pacbayes_jax._atomic import atomic_write
from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment.config import DEFAULTS, flattened
from pacbayes_jax._experiment.folder import Folder, RunFolder
from pacbayes_jax._experiment.report import formats, function_space_plots, plots, tables
from pacbayes_jax._experiment.sweep.manifest import Entry, SweepFolder
from pacbayes_jax._experiment.sweep.plan import run_id
from pacbayes_jax._experiment.sweep.selection import pools
from pacbayes_jax._experiment.sweep.standing import standing

_FORMATS = {"md": formats.markdown, "csv": formats.comma_separated, "tex": formats.latex}


def read_runs(workdir: Path) -> tuple[list[Entry], list[str]]:
    """The runs and the cell fields of a folder. A single run reads as a sweep of one."""
    folder = SweepFolder(workdir)
    if (workdir / "sweep.json").exists():
        return folder.entries(), folder.manifest()["cells"]
    header, config = folder.read_json("run.json"), folder.read_json("config.json")
    if header is None or config is None:
        raise InputError(f"{workdir} holds neither a run nor a sweep. Give the --workdir of one.")
    folder.check_format(header)
    fields = DEFAULTS | flattened(config)
    result = RunFolder(workdir).result()
    return [Entry(run_id(fields), fields, 0, result and standing(workdir, result), workdir)], []


def write_report(workdir: Path, entries: Sequence[Entry], cells: Sequence[str]) -> list[str]:
    """Returns the files' names. It takes a lock of its own, so training may go on beside it."""
    found = pools(entries, cells)
    contents: dict[str, bytes | None] = {"runs.csv": formats.comma_separated(tables.runs(found)).encode()}
    for name, table in {"table": tables.winners(found), "settings": tables.settings(found)}.items():
        contents |= {f"{name}.{suffix}": write(table).encode() for suffix, write in _FORMATS.items()}
    for name, figure in {
        "curves": plots.curves(found),
        "prior_scale": plots.certificate_against_scale(found),
        **{name: function_space_plots.against(found, name) for name in function_space_plots.AXES},
    }.items():
        for suffix in ("png", "pdf"):
            picture = io.BytesIO()
            if figure:
                figure.savefig(picture, format=suffix, dpi=110)
            contents[f"{name}.{suffix}"] = picture.getvalue() or None

    folder = Folder(workdir / "report")
    with folder.locked(wait=True), folder.explaining_write_errors():
        for name, content in contents.items():
            if content is None:
                (folder.path / name).unlink(missing_ok=True)
            else:
                with atomic_write(folder.path / name) as file:
                    file.write(content)
    return [name for name, content in contents.items() if content]
