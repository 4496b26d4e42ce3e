"""The manual is true: its samples print what it shows, and what it names exists.

A page's fenced samples run in order, in one folder and one namespace:

- A `python` block is executed. If its first line is `# NAME.py`, it is saved as that file instead.
- A `sh` block holds `pacbayes` commands, which must succeed. Indented commands are too long to run.
- A `text` block is what the block before it prints. In it, `...` stands for anything.
- A block that follows the line `<!-- not run -->` is only compiled.
"""

import ast
import importlib
import inspect
import math
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from support import pacbayes, read_json

import pacbayes_jax
from pacbayes_jax.configs import mnist_best, mnist_data_free_best, quickstart

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
MODULES = ("bounds", "certificates", "data", "gp", "models", "training")
NUMBER = r"\d+\.\d+%?"


class Block(NamedTuple):
    language: str
    text: str
    is_run: bool


def read(path):
    return path.read_text(encoding="utf-8")


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    found = re.findall(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)
    return [Block(language, text, not skipped) for skipped, language, text in found]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.DOTALL | re.MULTILINE)


def fields_of(config, prefix=""):
    fields = {}
    for name, value in config.items():
        fields |= fields_of(value, f"{name}.") if hasattr(value, "items") else {prefix + name: value}
    return fields


def agrees(shown, printed):
    """Words and whole numbers must be equal. Fractions may be 0.01 apart, or one in their last digit."""
    pieces = re.split(rf"(\.\.\.|{NUMBER})", " ".join(shown.split()))
    pattern = "".join(
        ".*?" if piece == "..." else f"({NUMBER})" if index % 2 else re.escape(piece.strip())
        for index, piece in enumerate(pieces)
    )
    pattern = pattern.replace(f"({NUMBER})", rf" ?(?<![\d.])({NUMBER}) ?")
    match = re.fullmatch(pattern, " ".join(printed.split()))
    return bool(match) and all(
        are_close(*pair) for pair in zip(re.findall(NUMBER, shown), match.groups(), strict=True)
    )


def are_close(shown, printed):
    digits = shown.removesuffix("%")
    tolerance = max(0.01 if digits == shown else 1.0, 10.0 ** -len(digits.partition(".")[2]))
    return math.isclose(float(digits), float(printed.removesuffix("%")), abs_tol=1.001 * tolerance)


@pytest.mark.parametrize(
    ("printed", "is_accepted"),
    [
        ("Bound: 0.0741 on 719 examples. Hence at most\n7.41% err.", True),
        ("Bound: 0.0900 on 719 examples. Hence at most 7.37% err.", False),
        ("Bound: 0.0737 on 719 examples. Hence at most 17.37% err.", False),
        ("Bound: 0.0737 on 720 examples. Hence at most 7.37% err.", False),
        ("Guess: 0.0737 on 719 examples. Hence at most 7.37% err.", False),
        ("Bound: 0.0737 on 719 examples. Hence at most 7.37% err. Or not.", False),
        ("", False),
    ],
)
def test_the_comparison_of_outputs_can_fail(printed, is_accepted):
    assert agrees("Bound: 0.0737 on 719 examples. ... 7.37% err.", printed) == is_accepted


def guessing_error(fitted):
    """The samples in Python have balanced labels, so guessing errs on half or more, if not on a quantity."""
    return fitted.baseline if fitted.network.target_scaling else 0.5


def bounds_left_by(namespace):
    """Yields each bound that a page made, with a test error and the error of guessing."""
    for result in map(read_json, Path().rglob("result.json")):
        if result.get("certificate"):
            error = result["test_error"]["stochastic"]
            yield result["certificate"]["bound"], error, result["majority_class_error"]
        elif result.get("rigorous"):
            yield result["bound"], result["test_error"], result["majority_class_error"]
    for value in namespace.values():
        for each in value.runs.values() if isinstance(value, pacbayes_jax.Sweep) else [value]:
            if isinstance(each, pacbayes_jax.Fitted):
                yield each.bound, each.test_error["stochastic"], guessing_error(each)
            elif isinstance(each, pacbayes_jax.Certified):
                yield each.bound, each.certificate.point.overall["error"].measured, each.baseline
            elif isinstance(each, pacbayes_jax.Result):
                yield each.bound, each.certificate.test_error, each.baseline
    if certificate := namespace.get("certificate"):
        yield certificate.bound, namespace.get("test_error") or certificate.test_error, 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(block.is_run for block in blocks_of(page))], ids=name_of
)
def test_a_pages_samples_print_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    namespace, printed = {}, ""
    for language, text, is_run in blocks_of(page):
        if language == "text":
            assert agrees(text, printed), f"The page shows:\n{text}\nThe sample printed:\n{printed}"
        elif is_run and (file := re.match(r"# (\w+\.py)\n", text)):
            Path(file[1]).write_text(text)
            importlib.invalidate_caches()
        elif is_run and language == "python":
            exec(text, namespace)
        elif is_run:
            for command in text.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(command.partition(" > ")[0])
                assert program == "pacbayes" and pacbayes(*arguments) == 0, command
        printed = capsys.readouterr().out

    if "get_config" in namespace:
        assert fields_of(namespace["get_config"]()).keys() == documented_fields().keys()
    for bound, test_error, guessing in bounds_left_by(namespace):
        assert test_error <= bound < guessing


@pytest.mark.slow
def test_quickstart_prints_what_the_readme_shows(tmp_path, capsys):
    [shown] = re.findall(r"^    Hold-out bound: .*?\n\n", read(PAGES[0]), re.DOTALL | re.MULTILINE)
    assert pacbayes("train", "--config=quickstart", f"--workdir={tmp_path}") == 0
    assert agrees(shown, capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_sample_compiles_and_shows_what_it_prints(page):
    blocks = blocks_of(page)
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        assert block.language in ("python", "sh", "text")
        if block.language == "python":
            compile(block.text, name_of(page), "exec")
            if block.is_run and "print(" in block.text:
                assert following and following.language == "text", block.text


def test_the_record_recipes_for_fit_are_those_of_the_configs(monkeypatch):
    [sample] = [each for each in blocks_of(DOCS / "guides/own_model.md") if "gibbs_error" in each.text]
    calls, signature = [], inspect.signature(pacbayes_jax.fit)
    monkeypatch.setattr(pacbayes_jax.data, "load", lambda name: ((None, None), None))
    monkeypatch.setitem(
        vars(pacbayes_jax), "fit", lambda model, x, y, **given: calls.append(given | {"name": model})
    )
    exec(sample.text, {})

    defaults = {path: ast.literal_eval(text) for path, text in documented_fields().items()}
    for given, shipped in zip(calls, (mnist_data_free_best, mnist_best), strict=True):
        config = fields_of(shipped.get_config())
        for path, value in config.items():
            name = re.sub(r"^(prior|network|encoder)\.", r"\1_", path).rpartition(".")[2]
            name = {"posterior.form": "posterior", "prior.learn_scales": "learn_scales"}.get(path, name)
            is_unread = re.match(r"prior\.(?!scale|fraction)", path) and not config["prior.fraction"]
            if not (path.startswith(("data.", "kernel.", "gp.", "sgd.", "runtime.")) or is_unread):
                default = signature.parameters[name].default if name in signature.parameters else None
                assert given.pop(name, defaults[path] if default is None else default) == value, path
        assert not given


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_files_configs_and_fields_that_a_page_names_exist(page):
    text, fields = read(page), fields_of(quickstart.get_config())
    for path in re.findall(
        r"[` ]((?:pacbayes_jax|configs|scripts|examples|tests)/[\w/]*(?:\.py|/))[`\s]", text
    ):
        assert (ROOT / path).exists(), path
    for name in re.findall(r"--config=([a-z_]+)[\s:`]", text):
        assert (ROOT / "configs" / f"{name}.py").exists(), name
    declared = re.findall(r"^ +config\.((?:model\.|objective_|method_)args\.\w+) = ", text, re.MULTILINE)
    assert set(re.findall(r"--(?:config\.|sweep=)([a-z_.]+)", text)) <= {*fields, *declared}


def test_the_pages_that_the_source_names_exist():
    folders = ("pacbayes_jax", "configs", "scripts", "examples", "tests")
    missing = [
        f"{name_of(file)}: {path}"
        for folder in folders
        for file in sorted((ROOT / folder).rglob("*.py"))
        for path in re.findall(r"\bdocs/[\w/]+\.md", read(file))
        if not (ROOT / path).exists()
    ]
    assert not missing


def test_the_readme_and_the_home_page_list_every_page():
    for listing in (ROOT / "README.md", DOCS / "index.md"):
        linked = {(listing.parent / each).resolve() for each in re.findall(r"\]\(([^)#]+)", read(listing))}
        listed = [page for page in PAGES[1:] if page != listing]
        assert [name_of(page) for page in listed if page.resolve() not in linked] == []


def documented_fields():
    page = read(DOCS / "reference/config.md")
    tables = re.findall(r"^\| Field \| Default .*?(?:\n\n|\Z)", page, re.DOTALL | re.MULTILINE)
    return dict(re.findall(r"^\| `([\w.]+)` \| `([^`]*)` \|", "".join(tables), re.MULTILINE))


def test_the_config_reference_gives_every_field_its_default():
    from pacbayes_jax._runs.config.fields import DEFAULTS  # No public config has only defaults.

    assert DEFAULTS.keys() == fields_of(quickstart.get_config()).keys()
    assert documented_fields() == {path: repr(value) for path, value in DEFAULTS.items()}


@pytest.mark.parametrize("name", ["pacbayes_jax", *MODULES])
def test_the_api_reference_has_every_public_name(name):
    module = getattr(pacbayes_jax, name) if name in MODULES else pacbayes_jax
    page = read(DOCS / "reference/api.md")
    documented = set(re.findall(rf"^::: {module.__name__}\.(\w+)$", page, re.MULTILINE))
    assert documented == set(module.__all__) - set(MODULES)


def test_the_audit_path_has_at_most_eight_files():
    listing = read(DOCS / "architecture.md").partition("\n## The audit path")[2].partition("\n## ")[0]
    assert 0 < len(re.findall(r"^\| .*`pacbayes_jax/[\w/]+\.py`", listing, re.MULTILINE)) <= 8
