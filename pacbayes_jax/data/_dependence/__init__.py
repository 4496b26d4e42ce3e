"""Signs that the examples depend on each other, which would make every bound false.

A sign changes no example and no number. A strong one stops the run, until the user names the groups or
declares the examples independent.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Dataset, Pictures, Table
from pacbayes_jax.data._dependence.sign import Sign, row_hashes

DECLARED = (
    "The examples were declared independent. If they are not, as oversampled rows, several rows for one "
    "patient and a time series are not, the bound may be false."
)


def signs_in(dataset: Dataset) -> tuple[Sign, ...]:
    """Each kind of check is imported only for the data that can show its sign."""
    x, y, groups = dataset.train.x, dataset.strata, dataset.groups
    inputs, whole, found = {}, None, list[Sign]()
    if cells := dataset.cells:
        inputs = dict(zip(cells.names, cells.columns, strict=True))
    elif dataset.names:
        numbers = x.numbers if isinstance(x, Table) else x
        inputs = dict(zip(dataset.names, map(pa.array, numbers.T), strict=True))
    elif not isinstance(x, Table):
        whole = row_hashes(x.digests if isinstance(x, Pictures) else x)
    if whole is None or not np.diff(np.sort(whole)).all():
        from pacbayes_jax.data._dependence.copies import copy_signs

        found += copy_signs(dataset, inputs, whole)
    if columns := {**dataset.unread, **inputs}:
        from pacbayes_jax.data._dependence.identifiers import identifier_signs
        from pacbayes_jax.data._dependence.series import series_signs

        found = [*identifier_signs(columns, inputs, y, groups), *found]
        found += series_signs(columns, inputs, y, groups)
    if isinstance(x, Pictures) or (dataset.is_users and isinstance(x, np.ndarray) and x.ndim > 2):
        from pacbayes_jax.data._dependence.near_copies import picture_signs

        found += [Sign(text, True) for text in picture_signs(x, y, groups)]
    return tuple(found)


def independence(signs: Sequence[Sign], is_declared: bool, takes_groups: bool = True) -> list[str]:
    """Returns the assumption that a declaration adds. Without one, a strong sign is refused."""
    evidence = [sign.text for sign in signs if sign.stops]
    if is_declared or not evidence:
        return [DECLARED] * is_declared
    by_groups = "Name the groups of examples that belong together, as data.group or groups="
    if not takes_groups:
        by_groups = "Keep one random example of each group, or use train or fit with data.group or groups="
    raise InputError(
        "\n".join(
            [
                "The examples seem to depend on each other, so a bound on them would be false.",
                *(f"  - {text}" for text in evidence),
                f"{by_groups}. Or, if you know that they are independent draws, declare it with "
                "--config.data.independent=true or independent=True. That is printed as an assumption.",
            ]
        )
    )
