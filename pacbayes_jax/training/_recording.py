"""Takes metrics and checkpoints on other threads, so that the devices need not wait for either."""

import abc
import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from pacbayes_jax._base.errors import RunError
from pacbayes_jax.training._driver import Observer, Pace, Position
from pacbayes_jax.training._grid import Grid, Moment


class Recording(Observer, abc.ABC):
    """At most one row and one checkpoint are under way, which bounds the memory that they hold."""

    keeps_checkpoints: bool
    saves_end: bool

    @abc.abstractmethod
    def log(self, positions: Sequence[Position], moment: Moment) -> None:
        """Gets all the runs at once, those that have diverged too. Their states are in `moment` alone."""

    @abc.abstractmethod
    def save(self, position: Position) -> None: ...

    def follow(self, chunks: Iterator[int], grid: Grid, positions: list[Position], pace: Pace) -> None:
        stage, done = positions[0].stage, int(positions[0].state.step)
        saved_step, saved_time = done, time.monotonic()

        def copies() -> tuple[list[Position], Moment]:
            return [dataclasses.replace(position) for position in positions], grid.moment()

        with _stop_requests(self.keeps_checkpoints) as stop, ThreadPoolExecutor(2) as threads:
            row = checkpoint = threads.submit(lambda: None)
            checkpoint.result()
            for done in chunks:
                is_last = done == stage.steps
                if is_last or done % pace.log_every == 0:
                    row.result()
                    row = threads.submit(self.log, *copies())
                # A slow disk delays the next checkpoint, and not training, unless every chunk is to be saved.
                if is_free := checkpoint.done() or not pace.checkpoint_seconds:
                    checkpoint.result()  # A failed write is raised here.
                is_due = is_free and time.monotonic() - saved_time >= pace.checkpoint_seconds
                if self.keeps_checkpoints and (is_due or (is_last and self.saves_end)):
                    checkpoint.result()
                    checkpoint = threads.submit(self._save_all, *copies(), row)
                    saved_step, saved_time = done, time.monotonic()
                if stop.is_set():
                    break
            row.result()
            checkpoint.result()
            if stop.is_set() and done != saved_step:
                threads.submit(self._save_all, *copies(), row).result()
        if stop.is_set():
            where = f"step {done} of {stage.name}"
            raise RunError(f"Stopped at {where}, and saved. Run the same command to resume.")

    def _save_all(self, positions: list[Position], moment: Moment, row: Future[None]) -> None:
        row.result()  # A resumed run never writes the rows before its checkpoint again.
        for position, state in zip(positions, moment.states_on_host(), strict=True):
            if not position.diverged_at:
                self.save(dataclasses.replace(position, state=state))


@contextlib.contextmanager
def _stop_requests(can_save: bool) -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request, which the loop answers between chunks with a checkpoint."""
    requested = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()  # Only it may set handlers.
    signals = (signal.SIGTERM, signal.SIGINT) if is_main_thread and can_save else ()
    previous = {number: signal.signal(number, lambda *_: requested.set()) for number in signals}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
