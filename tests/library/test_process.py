"""What the library does to the process that uses it: its imports, its names, and its compiled code."""

import graphlib
import inspect
import subprocess
import sys
from pathlib import Path

import grimp
import jax
import numpy as np
import pytest
from flax import linen, nnx
from guarantee_support import QUICK, X, Y, fit

import pacbayes_jax
from pacbayes_jax._base import compiling

pytestmark = pytest.mark.slow

SUBPACKAGES = ("bounds", "certificates", "data", "gp", "models", "training")


def printed_by(code):
    done = subprocess.run(
        [sys.executable, "-c", inspect.cleandoc(code)],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[1],
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture
def compilations():
    """Grows with each program that is lowered, even if a cache on disk then spares the compiler."""
    compiling._program.cache_clear()  # Or the programs of earlier tests might bring a clearing due.
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_dir_lists_the_public_names_and_each_has_a_docstring():
    assert {"fit", "load", "sweep", "Trainer", "NoiseFamily", *SUBPACKAGES} <= set(dir(pacbayes_jax))
    for module in (pacbayes_jax, *(getattr(pacbayes_jax, name) for name in SUBPACKAGES)):
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)):
                assert "Returns:" in function.__doc__, name
                for argument in inspect.signature(function).parameters:
                    assert f"{argument}:" in function.__doc__, (name, argument)


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("pacbayes_jax", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 200


def test_fit_imports_no_configs_and_no_gp_and_changes_no_setting():
    found = printed_by("""
        import sys, pacbayes_jax
        pacbayes_jax.bounds.holdout_bound(1, 10, delta=0.1)
        print("jax" in sys.modules)
        import jax, flax.nnx, optax
        before = dict(jax.config.values)
        from guarantee_support import fit, linear
        fit(linear)
        print(*(name in sys.modules for name in ("ml_collections", "pacbayes_jax.gp", "orbax.checkpoint")))
        print(any(jax.config.values[name] != value for name, value in before.items()))
    """)
    assert found == ["False"] * 5


@pytest.mark.parametrize("model", ["linear", "'mlp', hidden=(4,)"])
def test_a_small_fit_loads_few_lines_and_nothing_of_configs_folders_or_reports(model):
    files = printed_by(f"""
        import sys, numpy as np, pacbayes_jax
        from flax import linen
        x, linear = np.random.default_rng(0).normal(size=(200, 3)), linen.Dense(2)
        pacbayes_jax.fit({model}, x=x, y=x[:, 0] > 0, steps=5, prior_steps=5, mc_terms=50)
        print(*(each.__file__ for name, each in sys.modules.items() if name.startswith("pacbayes_jax")))
    """)
    assert not [file for file in files if {"_runs", "_report", "_cli", "configs"} & set(Path(file).parts)]
    assert sum(len(Path(file).read_text().splitlines()) for file in files) < 8000


@pytest.mark.parametrize(
    "model", [lambda: linen.Dense(2), lambda: nnx.Linear(3, 2, rngs=nnx.Rngs(0))], ids=["linen", "nnx"]
)
def test_a_second_fit_of_the_same_model_compiles_nothing(model, compilations):
    fit(model(), X[:190], Y[:190]).predict(X)
    assert compilations
    compilations.clear()
    fit(model(), X[10:], Y[10:], seed=1, prior_scale=0.02, learning_rate=0.01).predict(X)
    assert not compilations


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_predicting_at_a_new_batch_size_compiles_nothing(noise, compilations):
    fitted, many = fit(linen.Dense(2), noise=noise), np.tile(X, (25, 1))
    labels = fitted.network.predict(many)
    assert np.mean(fitted.predict(many) == labels) > 0.9
    fitted.predict(X[:9]), fitted.network.predict(X[:9])
    compilations.clear()
    for size in (1, 33, 200, 4500):
        assert len(fitted.predict(many[:size])) == size
        assert np.array_equal(fitted.network.predict(many[:size]), labels[:size])
    assert not compilations


def test_a_second_sweep_and_a_second_kernel_bound_compile_nothing(compilations):
    x = np.random.default_rng(0).random((60, 4))

    def both(seed):
        pacbayes_jax.sweep(linen.Dense(2), X, Y, {"prior_scale": [0.01, 0.1]}, seed=seed, **QUICK)
        for kernel in ("fc", linen.Sequential([linen.Dense(8), linen.relu, linen.Dense(1)])):
            pacbayes_jax.gp.certify(kernel, x + seed, x[:, 0] > 0.5, seed=seed)

    both(0)
    compilations.clear()
    both(1)
    assert not compilations


def test_traces_of_old_shapes_are_dropped_after_many_new_programs(compilations, monkeypatch):
    traced = []
    remembered = jax.jit(lambda x: traced.append(x.shape))
    for _ in range(2):
        fit(linen.Dense(2))
        remembered(X)
    assert len(traced) == 1
    monkeypatch.setattr(compiling, "_PROGRAMS_BETWEEN_CLEARINGS", compiling._program.cache_info().misses)
    fit(linen.Dense(2))
    remembered(X)
    assert len(traced) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_code_of_models_that_no_one_holds_is_freed():
    counts = printed_by("""
        import gc
        from flax import linen
        from guarantee_support import fit
        for width in range(2, 22):
            fit(linen.Sequential([linen.Dense(width), linen.Dense(2)]))
            gc.collect()
            print(len(open("/proc/self/maps").readlines()))
    """)
    mappings = np.array(counts, int)
    assert mappings[-1] - mappings[-6] < (mappings[5] - mappings[0]) / 5
