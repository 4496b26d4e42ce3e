"""Opens the folder of a run or a sweep from Python."""

import functools
import html
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pacbayes_jax._api.arguments import PATHS, is_method
from pacbayes_jax._api.certified import Certified, supplied_model
from pacbayes_jax._api.results import Fitted, Origin, Result, result_of
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._base.user_code import FROM_PYTHON
from pacbayes_jax._report import tables
from pacbayes_jax._report.printout import sweep_summary
from pacbayes_jax._runs.config.fields import Fields, space_of
from pacbayes_jax._runs.opening import corrected_run, stored_arrays, stored_predictor
from pacbayes_jax._runs.store.manifest import Entry, SweepFolder
from pacbayes_jax._runs.store.stored import StoredRun
from pacbayes_jax._runs.sweep import selection
from pacbayes_jax._runs.sweep.correction import in_pool

if TYPE_CHECKING:
    import pandas as pd

_OF_THE_WINNER = {name for name in dir(Fitted) if name[0] != "_"} - {"config", "save"}
_OF_THE_WINNER |= {"assumptions", "baseline", "holdout", "test_error"}


def load(
    dir: str | os.PathLike[str],
    model: Any = None,
    *,
    noise: Any = None,
    posterior: Any = None,
    encoder: Any = None,
    kernel: Any = None,
) -> Any:
    """Opens the folder of any finished run, or of a sweep. No pickle is loaded, and no code in it is run.

    The bounds are read as they are stated. `pacbayes verify` is what checks them.

    Args:
        dir: The folder. A run inside a sweep comes back corrected for that search.
        model: The run's model, `Method` or predictor, if it was your own. Only predicting needs it. A
            model is refused if it gives other outputs than the one that was certified.
        noise: The run's `NoiseFamily`, if it was your own.
        posterior: The run's `Posterior`, if it was your own.
        encoder: The run's encoder, if it was your own function or its folder has moved. Only predicting needs
            it, and any other encoder is refused.
        kernel: A function-space run's kernel, if it was your own. It is needed and checked in the same way.

    Returns:
        A `Fitted` for a trained run, a `Certified` for a given predictor, a `Result` for any other method,
        and a `Sweep` for a sweep.
    """
    code = {"method" if is_method(model) else "model.name": model, "noise": noise, "encoder.name": encoder}
    code |= {"posterior.form": posterior, "kernel.name": kernel}
    supplied = {
        name: os.fspath(each) if isinstance(each, os.PathLike) else each
        for name, each in code.items()
        if each is not None
    }
    if ((path := local_path(dir, "dir")) / "sweep.json").exists():
        return Sweep(SweepFolder(path), lambda run: supplied)
    run = corrected_run(path, supplied)
    return _certified(run, model) if space_of(run.config) == "predictor" else _opened(run)


def _certified(run: StoredRun, predictor: Any) -> Certified:
    settings, origin = (
        run.settings().method,
        Origin(run.config.copy, functools.partial(stored_arrays, run), None),
    )
    model = functools.partial(supplied_model, predictor, settings, run.record.evidence.predictor)  # type: ignore[union-attr]
    return Certified(run.record, origin, settings, model)


def _opened(run: StoredRun) -> Any:
    arrays, predictor = functools.partial(stored_arrays, run), functools.partial(stored_predictor, run)
    return result_of(run.record, Origin(run.config.copy, arrays, predictor, run.config["noise"]))


class Sweep:
    """The runs of a grid. Every bound in it is corrected for the search, so you may pick any run.

    A sweep stands for its winner: `.network`, `.predict(x)` and the like are those of `.best`.
    """

    def __init__(self, folder: SweepFolder, supplied: Callable[[Fields], Fields]) -> None:
        self._folder, self._supplied = folder, supplied
        self._entries, self._manifest = folder.entries(), folder.manifest()
        self._configs = folder.fields()
        self._pools = selection.pools(self._entries, ())

    @functools.cached_property
    def runs(self) -> dict[str, Result]:
        """The results of the runs that finished, by their ids."""
        members = [(pool, entry) for pool in self._pools for entry in pool.entries]
        return {
            entry.id: self._opened(pool, entry)
            for pool, entry in members
            if selection.status(entry) == "finished"
        }

    @functools.cached_property
    def best(self) -> Any:
        """The result with the lowest bound. With several seeds, it is the first seed of the best setting."""
        pool, entry = selection.sole_winner(self._pools, self._folder.path)
        return self._opened(pool, entry)

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with a row for each run. Its settings are named as `fit`'s arguments are."""
        import pandas as pd  # Slow to import.

        rows = tables.runs(self._pools, always=self._manifest["swept"]).rows
        plain = pd.DataFrame(rows).map(
            lambda cell: str(cell).removeprefix(FROM_PYTHON) if isinstance(cell, str) else cell
        )
        paths = PATHS
        if self._entries[0].fields["space"] == "functions":
            from pacbayes_jax._api.kernel_arguments import KERNEL_PATHS as paths
        return plain.rename(columns={path: name for name, path in paths.items()})

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_WINNER:
            raise AttributeError(f"A sweep has no attribute {name!r}.")
        return getattr(self.best, name)

    def __repr__(self) -> str:
        return sweep_summary(self._entries, self._manifest["cells"])

    def _repr_html_(self) -> str:
        table = (
            self.table.drop(columns="qualifications").sort_values("bound").to_html(index=False, max_rows=30)
        )
        return f"<pre>{html.escape(repr(self))}</pre>{table}"

    def _opened(self, pool: selection.Pool, entry: Entry) -> Result:
        assert entry.record
        config = self._configs[entry.id]
        record = in_pool(pool, entry.id, entry.record)
        return _opened(StoredRun(self._folder.run(entry.id), config, record, self._supplied(config)))
