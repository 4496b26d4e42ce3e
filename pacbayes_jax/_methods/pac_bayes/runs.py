"""Trains and certifies runs that share a compiled step and their examples."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax

from pacbayes_jax._base.devices import map_over_devices
from pacbayes_jax._methods.evidence import Failure
from pacbayes_jax._methods.interface import Outcome
from pacbayes_jax._methods.pac_bayes import protocol
from pacbayes_jax._methods.pac_bayes.measuring import measured
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import sharing_backbones
from pacbayes_jax.training._driver import Diverged, Observer, Pace, Stage, Trained, train
from pacbayes_jax.training._grid import Layout


class Centre(NamedTuple):
    """Where a run's training starts, and how long that took to learn."""

    weights: Weights
    seconds: float = 0.0


@dataclasses.dataclass
class Runs:
    """The caller holds each folder's lock. A sweep drops its checkpoints, so it takes none at the end."""

    problems: Sequence[NetworkProblem]
    layout: Layout = dataclasses.field(default_factory=Layout)
    saves_end: bool = True

    def centres(self) -> list[Centre | Diverged]:
        if not self.problems[0].method.learns_centre:
            return [Centre(protocol.initial_weights(problem)) for problem in self.problems]
        if self.problems[0].method.prior.validate:
            return list(map(self._validated_centre, self.problems))
        data = protocol.centre_data(self.problems[0])
        ends = self._train(
            {index: protocol.centre_stage(each, data) for index, each in enumerate(self.problems)}
        )
        return [
            Centre(end.weights.loc, end.seconds) if isinstance(end, Trained) else end for end in ends.values()
        ]

    def _validated_centre(self, problem: NetworkProblem) -> Centre | Diverged:
        """Each run may choose other settings, so they cannot train side by side."""
        from pacbayes_jax._methods.pac_bayes.validation import validated

        started, (chosen, linear) = time.monotonic(), validated(problem)
        choosing = Centre(linear or {}, time.monotonic() - started)
        if linear:
            return choosing
        [centre] = Runs([chosen], saves_end=self.saves_end).centres()
        return (
            centre._replace(seconds=centre.seconds + choosing.seconds)
            if isinstance(centre, Centre)
            else centre
        )

    def outcomes(self, centres: Sequence[Centre | Diverged]) -> Iterator[Outcome]:
        """Trains each run from its centre, and measures it."""
        with sharing_backbones():
            data = protocol.main_data(self.problems[0])
            starts = {index: centre for index, centre in enumerate(centres) if isinstance(centre, Centre)}
            stages = {
                index: protocol.main_stage(self.problems[index], centre.weights, data)
                for index, centre in starts.items()
            }
            ends = self._train(stages)

            def outcome(index: int) -> Outcome:
                if not isinstance(end := ends.get(index, centres[index]), Trained):
                    return Outcome(None, failure=Failure(*end))
                trained = end._replace(seconds=end.seconds + starts[index].seconds)
                return measured(self.problems[index], trained, shows_progress=len(self.problems) == 1)

            # A small run's measuring leaves the device waiting for the host, so a second one fills the gaps.
            calls_each = min(2, self.layout.per_device)
            yield from map_over_devices(outcome, range(len(self.problems)), self.layout.devices, calls_each)

    def _train(self, stages: dict[int, Stage]) -> dict[int, Trained | Diverged]:
        if not stages:
            return {}
        problems, layout, observer = [self.problems[index] for index in stages], self.layout, Observer()
        runtime, listed = problems[0].settings.runtime, list(stages.values())
        if layout.width == 1 and jax.local_device_count() > 1:
            from pacbayes_jax._methods.pac_bayes.capacity import batch_devices

            layout = layout._replace(batch_devices=batch_devices(problems[0], listed[0]))
        with contextlib.ExitStack() as stack:
            if problems[0].folder or runtime.callback != "":
                from pacbayes_jax._methods.pac_bayes.recorder import Recorder

                observer = Recorder(problems, listed, self.saves_end, stack)
            pace = Pace(runtime.chunk_steps, runtime.log_every, runtime.checkpoint_seconds, runtime.progress)
            return dict(zip(stages, train(listed, observer, pace, layout), strict=True))
