"""Opens the folder of a run or a sweep from Python."""

import functools
import html
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pacbayes_jax._api.arguments import PATHS, given_as
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods import method_for
from pacbayes_jax._experiment.report import tables
from pacbayes_jax._experiment.result import Result
from pacbayes_jax._experiment.store.manifest import Entry, SweepFolder
from pacbayes_jax._experiment.store.stored import StoredRun, read_run
from pacbayes_jax._experiment.sweep import selection
from pacbayes_jax._experiment.sweep.printout import sweep_summary
from pacbayes_jax._experiment.sweep.standing import in_pool, standing

if TYPE_CHECKING:
    import pandas as pd

_OF_THE_WINNER = (
    "bound",
    "certificate",
    "holdout",
    "network",
    "classes",
    "statements",
    "assumptions",
    "notes",
    "test_error",
    "prior",
    "posterior",
    "predict",
)


def load(dir: str | os.PathLike[str], model: Any = None, *, noise: Any = None, encoder: Any = None) -> Any:
    """Opens the folder of any finished run, or of a sweep. No pickle is loaded, and no code in it is run.

    The bounds are read as they are stated. `pacbayes verify` is what checks them.

    Args:
        dir: The folder. A run inside a sweep comes back corrected for that search.
        model: The run's model, if it was your own. Only predicting needs it, and it is refused if it gives
            other outputs than the one that was certified.
        noise: The run's `NoiseFamily`, if it was your own.
        encoder: The run's encoder, if it was your own function or its folder has moved. Only predicting needs
            it, and any other encoder is refused.

    Returns:
        A `Fitted` for a trained run, a `Result` for a function-space bound, and a `Sweep` for a sweep.
    """
    path, code = local_path(dir, "dir"), {"model.name": model, "noise": noise, "encoder.name": encoder}
    supplied = {
        name: os.fspath(value) if isinstance(value, str | os.PathLike) else given_as(value)
        for name, value in code.items()
        if value is not None
    }
    if (path / "sweep.json").exists():
        return Sweep(SweepFolder(path), lambda entry: supplied)
    run = read_run(path, supplied)
    return method_for(run.stored_config).opened(run._replace(result=standing(path, run.result)))


class Sweep:
    """The runs of a grid. Every bound in it is corrected for the search, so you may pick any run.

    A sweep stands for its winner: `.network`, `.predict(x)` and the like are those of `.best`.
    """

    def __init__(
        self, folder: SweepFolder, supplied: Callable[[Entry], Fields], keeping: object = None
    ) -> None:
        self._folder, self._supplied, self._keeping = folder, supplied, keeping
        self._entries, self._manifest = folder.entries(), folder.manifest()
        self._pools = selection.pools(self._entries, ())

    @functools.cached_property
    def runs(self) -> dict[str, Result]:
        """The results of the runs that finished, by their ids."""
        finished = [
            (pool, entry)
            for pool in self._pools
            for entry in pool.entries
            if selection.status(entry) == "finished"
        ]
        return {entry.id: self._opened(pool, entry) for pool, entry in finished}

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
        plain = [
            {name: str(each) if isinstance(each, str) else each for name, each in row.items()} for row in rows
        ]
        return pd.DataFrame(plain).rename(columns={path: name for name, path in PATHS.items()})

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
        assert entry.result
        result = in_pool(pool, entry.id, entry.result)
        opened = pool.method.opened(
            StoredRun(self._folder.run(entry.id), entry.fields, result, self._supplied(entry))
        )
        vars(opened)["_keeping"] = (
            self._keeping
        )  # A temporary folder lasts while any result may still read it.
        return opened
