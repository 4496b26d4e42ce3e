"""Run outside the checkout, with the wheel installed: it is whole, and a run verifies and reports."""

import importlib
import subprocess
from pathlib import Path

import pacbayes_jax
from pacbayes_jax._cli.flags import parse_sweep_flags

checkout, installed = Path(__file__).resolve().parents[1], Path(pacbayes_jax.__file__).parent
assert checkout not in installed.parents, f"{installed} is the checkout itself"
assert (installed / "py.typed").exists()
for source in (checkout / "pacbayes_jax").rglob("*.py"):
    if source.stem not in ("__init__", "__main__"):
        importlib.import_module(".".join(source.relative_to(checkout).with_suffix("").parts))
for source in (checkout / "configs").glob("[!_]*.py"):
    parse_sweep_flags([f"--config={source.stem}", "--workdir=unused"])
subprocess.run(["pacbayes", "train", "--config=quickstart", "--workdir=run"], check=True)
subprocess.run(["pacbayes", "verify", "--workdir=run"], check=True)
subprocess.run(["pacbayes", "report", "--workdir=run"], check=True)  # It needs the templates.
