"""Makes Ctrl-C stop the command, also where Python would lose the KeyboardInterrupt."""

import os
import signal
import sys
import traceback
from types import FrameType
from typing import Any

STOPPED = "Stopped. Run the same command to resume."


def never_lose_interrupts() -> None:
    """Libraries swallow it or crash while they are imported, and Python drops it in a finaliser."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupted)
        sys.unraisablehook = _unraisable


def _interrupted(number: int, frame: FrameType | None) -> None:
    if any("importlib._bootstrap" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame)):
        _stop()
    raise KeyboardInterrupt


def _unraisable(failure: Any) -> None:
    if issubclass(failure.exc_type, KeyboardInterrupt):
        _stop()
    sys.__unraisablehook__(failure)


def _stop() -> None:
    """Every file is written whole or not at all, so nothing needs cleaning up."""
    try:
        os.write(2, f"pacbayes: {STOPPED}\n".encode())
    finally:
        os._exit(1)
