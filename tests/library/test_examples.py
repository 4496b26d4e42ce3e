"""The examples are short, use public names alone, and give true bounds when they are run small."""

import ast
import itertools
import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from guarantee_support import QUICK, X, Y, linear
from scipy import optimize
from sklearn.datasets import make_friedman1
from support import pacbayes

import pacbayes_jax

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def numbers(pattern, text):
    return [float(each) for each in re.findall(pattern, text, re.MULTILINE)]


@pytest.mark.parametrize("name", [path.stem for path in sorted(EXAMPLES.glob("*.py"))])
def test_an_example_is_short_and_uses_no_private_name(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert len(text.splitlines()) < 100
    nodes = list(ast.walk(ast.parse(text)))
    used = [getattr(node, field, None) or "" for node in nodes for field in ("attr", "module")]
    used += [node.name for node in nodes if isinstance(node, ast.alias)]
    assert not [each for each in used if re.search(r"(^|\.)_[^_]", each)]


@pytest.mark.slow
def test_the_recursive_bound_tightens_and_covers_the_test_error(monkeypatch, capsys):
    # The example's prior is narrow, so it needs as many pixels and examples as these to learn anything.
    rng = np.random.default_rng(0)
    patterns, y = rng.random((10, 20, 20, 1)) < 0.3, rng.integers(0, 10, 7000)
    x = np.uint8(255 * (patterns[y] ^ (rng.random((7000, 20, 20, 1)) < 0.1)))
    monkeypatch.setattr(pacbayes_jax.data, "load", lambda name: ((x[:6000], y[:6000]), (x[6000:], y[6000:])))
    example("recursive")["main"](stages=3, steps=300, hidden=[32], terms=12_000)
    printed = capsys.readouterr().out
    found, [error] = numbers(r"bound (\S+)$", printed), numbers(r"Test error: (\S+)", printed)
    assert numbers(r"n = (\d+)", printed) == [6000, 4500, 3000]
    assert error < found[-1] < found[0] < 0.9


def test_the_excess_losses_add_up_to_the_excess():
    module = example("recursive")
    logits, labels, earlier = np.eye(2)[[0, 0, 1, 1]], np.zeros(4, int), np.array([0, 1, 0, 1])
    levels = module["LEVELS"]
    reached = [module["excess_reaches"](level, logits, (labels, earlier)) for level in levels[1:]]
    assert (levels[0] + np.diff(levels) @ np.array(reached)).tolist() == [0, -0.5, 1, 0.5]


def test_catonis_bound_pays_for_its_grid_and_the_sweep(tmp_path, capsys):
    found = pacbayes_jax.sweep(linear, X, Y, {"prior_scale": [0.01, 0.03, 0.1]}, workdir=tmp_path, **QUICK)
    example("catoni")["main"](str(tmp_path))
    printed = capsys.readouterr().out
    for name, run in found.runs.items():
        risk, nats = run.certificate.empirical_risk_upper, run.certificate.kl + np.log(20 * 3 / 0.025)

        def excess(p, c, risk=risk, nats=nats):
            return -np.log1p(p * np.expm1(-c)) - c * risk - nats / 100

        roots = [optimize.brentq(excess, 0, 1, c) for c in np.geomspace(0.01, 10, 20) if excess(1, c) > 0]
        [stated] = numbers(rf"^{name} +(\S+)", printed)
        assert min(roots) <= stated <= min(roots) + 1e-4

    pacbayes_jax.sweep(linear, X, Y, {"prior_scale": [0.2]}, workdir=tmp_path, **QUICK)
    with pytest.raises(SystemExit, match="extended"):
        example("catoni")["main"](str(tmp_path))


def test_the_regressions_bound_lies_between_its_error_and_a_constants():
    fitted = example("regression")["main"](examples=2000, steps=1000)
    x, y = make_friedman1(10_000, noise=1.0, random_state=1)
    error = np.minimum(abs(fitted.predict(x, seed=0) - y), 5).mean()
    assert error < fitted.bound < 0.7 * fitted.baseline


def test_the_compression_bound_is_swept_verified_and_reported(tmp_path):
    config, workdir = f"--config={EXAMPLES / 'compression_config.py'}", f"--workdir={tmp_path}"
    small = ["--config.data.name=digits", "--config.method_args.steps=300", "--config.method_args.largest=3"]
    assert pacbayes("sweep", config, workdir, *small) == 0
    assert pacbayes("verify", config, workdir) == 0
    assert pacbayes("report", workdir) == 0
    best = pacbayes_jax.load(tmp_path).best
    assert best.certificate.num_priors == 3 and best.certificate.test_error < best.bound < 0.7
    assert "compression bound" in (tmp_path / "report" / "certificate.html").read_text().lower()


@pytest.mark.slow
def test_the_low_rank_posterior_certifies_the_digits():
    assert len((EXAMPLES / "low_rank.py").read_text().splitlines()) < 80
    assert example("low_rank")["main"](rank=4, steps=300).bound < 0.7


def test_the_compression_code_is_a_prefix_code():
    bits = example("compression_bound")["description_bits"]
    kraft = sum(2.0 ** -bits(np.array(weights), 1) for weights in itertools.product((-1, 0, 1), repeat=6))
    assert 0.25 <= kraft <= 1


def test_the_language_model_never_sees_the_byte_that_it_predicts():
    module = example("language_model")
    texts, model = module["as_bytes"](["same start", "same stArt"]), module["ByteModel"]()
    first, second = model.apply(model.init(jax.random.key(0), texts), texts)
    assert np.array_equal(first[:8], second[:8]) and not np.array_equal(first[8], second[8])


@pytest.mark.slow
def test_the_language_models_bound_beats_byte_frequencies(tmp_path, capsys):
    rng, words = (
        np.random.default_rng(0),
        ["my", "card", "has", "not", "arrived", "why", "was", "the", "transfer", "declined", "today"],
    )
    texts = [" ".join(rng.choice(words, rng.integers(6, 14))) for _ in range(1000)]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "texts.csv")
    fitted = example("language_model")["main"](tmp_path / "texts.csv", steps=100, terms=200)
    [frequencies] = numbers(r"frequencies needs (\S+)", capsys.readouterr().out)
    assert fitted.network.test_error < fitted.network.bound < fitted.bound < frequencies
