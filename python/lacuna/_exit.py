"""Stops the calls that daemon threads are making when Python exits, so that they leave no files behind."""

import atexit
import sys
import threading
import time
import traceback
import weakref

from . import _core

PATIENCE_SECONDS = 5


def is_in_use_on_another_thread() -> bool:
    tops = (top for thread, top in sys._current_frames().items() if thread != threading.get_ident())
    frames = (frame for top in tops for frame, _ in traceback.walk_stack(top))
    return any(frame.f_globals.get("__package__") == __package__ for frame in frames)


def stop_calls() -> None:
    _core.stop_other_threads()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while is_in_use_on_another_thread() and time.monotonic() < deadline:
        time.sleep(0.01)


# The handler that is registered last runs first. Finalizers close and remove files that a call may be using, and the
# first one that is made registers the handler of them all.
weakref.finalize(stop_calls, int).detach()
atexit.register(stop_calls)
