"""What a method is given: the split examples, the task and the levels, once all of them have been checked."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pacbayes_jax._base.errors import warn
from pacbayes_jax._methods.audit import Audit
from pacbayes_jax._methods.evidence import Evidence, Record, Sample
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax.bounds._groups import summed_by_group
from pacbayes_jax.data._dataset import Dataset, Labelled
from pacbayes_jax.data._splits import Splits

if TYPE_CHECKING:
    import jax

    from pacbayes_jax._methods.task import Task

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Problem:
    """What a `Method` works on. Only the attributes and methods below are public.

    Each part is a pair `(x, y)` of NumPy arrays. `x` is as a network takes it: a table is encoded, pictures
    or texts are their encoder's features, and uint8 is yet to be divided by 255. `y` holds class numbers, a
    regression's standardised targets, or those of your own task.

    Attributes:
        task: The `Task`, whose `loss` is to be bounded and whose `surrogate` has a gradient.
        folder: The run's folder, or None if it has none. A checkpoint in its subfolder `checkpoints` is
            still there when a stopped run resumes.
    """

    settings: Settings
    task: "Task"
    dataset: Dataset
    splits: Splits
    sample: Sample
    surprises: tuple[str, ...] = ()  # The assumptions and notes that the user should hear of early.
    folder: Path | None = None
    run_id: str = ""  # Within a sweep.
    audit: Audit = dataclasses.field(default_factory=Audit)  # What `recheck` has checked.
    finished: Record | None = None  # The run that is checked or exported, if this is its problem made again.
    logged_steps: list[int] = dataclasses.field(default_factory=list, init=False)

    @classmethod
    def of(cls, problem: "Problem", **more: Any) -> Self:
        """Extends a problem with what one method needs."""
        shared = {each.name: getattr(problem, each.name) for each in dataclasses.fields(problem) if each.init}
        return cls(**shared, **more)

    @property
    def prior_set(self) -> Labelled[np.ndarray]:
        """The examples that may shape anything, since no bound counts them. There may be none."""
        return self.splits.prior

    @property
    def bound_set(self) -> Labelled[np.ndarray]:
        """The examples that the bound is measured on."""
        return self.splits.bound_set

    @property
    def test_set(self) -> Labelled[np.ndarray]:
        """The examples for estimates, which must choose nothing. There may be none."""
        return self.splits.test

    @property
    def n(self) -> int:
        """The number of independent units that a bound counts: the bound examples, or their groups."""
        return self.sample.groups.bound_set if self.sample.groups else len(self.bound_set.y)

    @property
    def outputs(self) -> int:
        """The number of classes or, without any, the numbers in one target."""
        return self.splits.classes or self.bound_set.y[0].size

    @property
    def key(self) -> "jax.Array":
        """A JAX random key that follows from the run's seed."""
        import jax

        return jax.random.key(self.settings.seed, impl="threefry2x32")

    def errors(self, outputs: Any) -> float:
        """Sums the task's loss over the `n` units, given a predictor's outputs for `bound_set.x`."""
        return summed_by_group(self.task.losses(outputs, self.bound_set.y), self.splits.bound_groups)[0]

    def evidence(
        self, name: str, bound_at: Callable[[float], float], *, test_outputs: Any = None, **numbers: float
    ) -> Evidence:
        """Turns an inequality into evidence that a sweep can correct for its search.

        Args:
            name: What to call the bound, such as "compression bound".
            bound_at: A function from a chance of failure to an upper limit on the mean of the task's loss,
                in [0, 1]. It is called about 80 times, so measure first and leave it only the arithmetic.
            test_outputs: The predictor's outputs for `test_set.x`, which give its test error.
            **numbers: The numbers that the bound rests on, for the print-out and the tables.

        Returns:
            The evidence, for an `Outcome`.
        """
        from pacbayes_jax._methods.own_evidence import evidence_of

        test_error = None
        if test_outputs is not None and len(self.test_set.y):
            test_error = self.test_error(self.task.losses(test_outputs, self.test_set.y))
        return evidence_of(self, name, bound_at, numbers, test_error)

    def log(self, step: int, **metrics: float) -> None:
        """Sends a row to `metrics.jsonl` and to the callback. Reports plot `loss` and `test_error`."""
        from pacbayes_jax._methods.metrics import MetricsLog

        with MetricsLog(self.folder, "train", self.settings.runtime, self.run_id) as log:
            if not self.logged_steps:  # A stopped run may have written this row, and later ones.
                log.rewind(step - 1)
            log.write(step, {name: float(value) for name, value in metrics.items()})
        self.logged_steps.append(step)

    def test_error(self, losses: np.ndarray) -> float:
        errors, n = summed_by_group(losses, self.splits.test_groups)
        return self.sample.measure.scale * errors / n

    def qualified(
        self, assumptions: Sequence[str] = (), notes: Sequence[str] = (), is_surprise: bool = False
    ) -> Self:
        surprises = (*self.surprises, *assumptions, *notes) if is_surprise else self.surprises
        return dataclasses.replace(
            self, sample=self.sample.qualified(assumptions, notes), surprises=surprises
        )

    def for_run(self, settings: Settings, folder: Path | None, run_id: str = "") -> Self:
        """Returns the problem of a run that has the same examples, split in the same way."""
        return dataclasses.replace(self, settings=settings, folder=folder, run_id=run_id)

    def check_memory(self) -> None:
        """Refuses a run that this machine cannot hold, where another machine might."""

    def announce(self, logs_reading: bool = True) -> None:
        """Logs how the data were read, and warns of what will qualify the bounds."""
        if logs_reading and _log.isEnabledFor(logging.INFO):
            from pacbayes_jax._methods.reading_log import log_reading

            log_reading(self.sample.name, self.dataset, self.splits)
        for surprise in self.surprises:
            warn(surprise)
