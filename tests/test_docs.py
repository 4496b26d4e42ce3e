"""Every Python sample in the manual runs, and every link in it leads somewhere."""

import re
import sys
from pathlib import Path

import pytest
from support import read_json, small_arguments

from pacbayes_jax._cli.main import main
from pacbayes_jax._cli.flags import parse_sweep_flags

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLES = [
    pytest.param(code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, code in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    )
]


@pytest.mark.parametrize("code", SAMPLES)
def test_a_sample_runs(code, tmp_path, monkeypatch, capsys):
    if "SLURMCluster" in code:
        pytest.skip("needs a Slurm cluster")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("sample.py").write_text(code)
    if "def get_config" in code:
        assert parse_sweep_flags(["--config=sample.py", "--workdir=run", "--sweep=seed=0"]).grid
    elif "def residual" in code:
        Path("sample.py").rename("sample_parts.py")
        parts = {"model.name": "residual", "objective": "tempered", "noise": "cauchy"}
        parts |= {"train.optimizer": "clipped_adam", "train.schedule": "halving"}
        assert (
            main(small_arguments("run", {field: f"sample_parts:{name}" for field, name in parts.items()}))
            == 0
        )
        assert read_json(Path("run/result.json"))["certificate"]["bound"] < 1
    elif "def erf_network" in code:
        flags = ["--config.kernel.name=sample:erf_network", "--config.data.name=digits"]
        assert main(["gp", "--config=gp_mnist:smoke", "--workdir=run", *flags]) == 0
    else:
        exec(code, {})
        assert capsys.readouterr().out or Path("tumours.csv").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings]
