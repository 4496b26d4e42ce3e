"""From a data set to a problem: the split, the encoder, and the cautions that every bound carries."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.audit import Audit
from pacbayes_jax._methods.evidence import GroupCounts, Record, Sample
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.settings import Data, Settings
from pacbayes_jax.data import _cautions as cautions
from pacbayes_jax.data._dataset import UNNAMED, Dataset, Pictures
from pacbayes_jax.data._dependence import independence
from pacbayes_jax.data._input_format import InputFormat, Unknown
from pacbayes_jax.data._labels import DOZENS
from pacbayes_jax.data._splits import Splits, split


@dataclasses.dataclass(frozen=True)
class Source:
    """A run's settings and its data. To make a finished run's problem again, it also has that run."""

    settings: Settings
    dataset: Dataset
    finished: Record | None = None
    audit: Audit | None = None
    vouches_for_weights: bool = False  # The word of whoever verifies, that they never saw the examples.

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.dataset.class_names or tuple(map(str, range(self.dataset.classes)))

    def split(self, prior_fraction: float, scales_targets: bool = True, takes_groups: bool = True) -> Splits:
        """Raises InputError on signs of dependent examples, unless the user has answered them."""
        data, has_encoder = self.settings.data, self.settings.encoder.is_used
        if data.text and not has_encoder:
            raise InputError("data.text needs an encoder. Use --config=text, set encoder.name, or remove it.")
        splits = split(
            self.dataset,
            seed=data.seed,
            train_size=data.train_size,
            shuffle=data.shuffle,
            test_fraction=data.test_fraction,
            prior_fraction=prior_fraction,
            has_encoder=has_encoder,
            text=data.text,
            date_order=data.date_order,
            rules=data.rules,
            scales_targets=scales_targets and data.task == "regression",
        )
        if self.audit or not self.finished:  # A stored run still predicts and exports.
            independence(splits.signs, self.is_independent, takes_groups)
        return splits

    def encoded(self, splits: Splits) -> Splits:
        if splits.unencoded is None:
            return splits
        from pacbayes_jax._methods.encoding import with_features  # Most runs have no encoder.

        inputs = self.finished.sample.inputs if self.finished else None
        return with_features(self.settings, splits, inputs.encoder if inputs else None, self.audit)

    def problem(self, splits: Splits, classes: Sequence[str] = ()) -> Problem:
        """`classes` has one name for each logit, where those are more than the data's."""
        from pacbayes_jax._methods.task_choice import baseline_of, task_for  # A given predictor needs no JAX.

        data, dataset, classes = self.settings.data, self.dataset, tuple(classes or self.class_names)
        inputs = self.input_format(splits, classes)
        task, notes = task_for(data, inputs), list(splits.notes)
        assumptions = [*_encoder_assumptions(inputs), *independence((), self.is_independent)]
        if dataset.is_users and not data.classes and 0 < len(classes) <= dataset.classes:
            assumptions.append(cautions.classes_assumption(dataset.class_names))
            notes += cautions.unseen_classes_warning(dataset.train.y, dataset.groups)
        assumptions += cautions.subgroups_assumption(dataset)
        parts = {"prior": splits.prior, "bound_set": splits.bound_set, "test": splits.test}
        counts = {
            name: np.bincount(y, minlength=len(classes)).tolist() for name, (_, y) in parts.items() if classes
        }
        sample = Sample(
            name=data.title,
            fingerprint=dataset.fingerprint(),
            test_size=len(splits.test.y),
            measure=task._measure,
            baseline=baseline_of(task, splits),
            notes=tuple(notes),
            assumptions=tuple(assumptions),
            class_counts=counts if classes else None,
            groups=self.group_counts(splits),
            inputs=inputs,
        )
        problem = Problem(self.settings, task, dataset, splits, sample, surprises=tuple(notes))
        return dataclasses.replace(problem, audit=self.audit or Audit(), finished=self.finished)

    def input_format(self, splits: Splits, classes: Sequence[str]) -> InputFormat:
        dataset, transform, (x, y) = self.dataset, splits.transform, splits.bound_set
        raw = dataset.train.x
        extremes = [
            extreme for each in (splits.prior.x, x) if each.size for extreme in (each.min(), each.max())
        ]
        return InputFormat(
            classes=tuple(classes),
            classes_in_data=dataset.classes,
            names=dataset.names,
            labels_are_text=dataset.labels_are_text,
            largest=max(abs(float(extreme)) for extreme in extremes),
            shape=x.shape[1:],
            type=x.dtype.name,
            columns=transform.columns if transform and dataset.cells else None,
            roles=dataset.roles or None,
            separator=dataset.cells.separator if dataset.cells else "",
            unknown=Unknown(len(y), splits.unknown) if transform else None,
            encoder=splits.encoder,
            white_level=raw.sources[0].white_level if isinstance(raw, Pictures) else None,
            packing=dataset.packing,
            target_packing=dataset.target_packing,
            target_size=0 if classes else y[0].size,
            target_scaling=splits.target_scaling if self.settings.data.task == "regression" else None,
        )

    @property
    def is_independent(self) -> bool:
        return self.settings.data.independent or self.dataset.is_independent

    def group_counts(self, splits: Splits) -> GroupCounts | None:
        if splits.groups is None:
            return None
        data, column = self.settings.data, self.dataset.group_column
        named = (None if data.group == UNNAMED else data.group) if data.name == "arrays" else column
        return GroupCounts(named, *(int(numbers.max(initial=-1)) + 1 for numbers in splits.groups))


def as_labelled(dataset: Dataset, data: Data) -> Dataset:
    """Questions classes that look like a quantity."""
    if (
        dataset.is_users
        and dataset.classes >= DOZENS
        and data.rules > 1
        and not (data.classes or data.binary)
    ):
        from pacbayes_jax.data._quantities import question_ordered

        question_ordered(dataset)
    return as_asked(dataset, data)


def as_asked(dataset: Dataset, data: Data) -> Dataset:
    """Finds the subgroups and halves the classes, if the settings ask for those."""
    if data.by:
        from pacbayes_jax.data._subgroups import with_subgroups

        dataset = with_subgroups(dataset, data.by)
    return dataset.binarised() if data.binary else dataset


def _encoder_assumptions(inputs: InputFormat) -> list[str]:
    if not (encoder := inputs.encoder):
        return []
    revision = f" (revision {encoder.revision[:12]})" if encoder.revision else ""
    return [
        f"The encoder {encoder.name}{revision} never saw these examples, in its training or in being chosen. "
        "No program can check that. If it did, as it may have for public data, the bound may be false."
    ]
