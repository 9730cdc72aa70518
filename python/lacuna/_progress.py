"""Showing a run's messages and its progress."""

from __future__ import annotations

import shutil
import sys
import time

BAR_WIDTH = 14
SECONDS_BETWEEN_LINES = 10


class Listener:
    """On a terminal or in a notebook, it redraws a bar. Elsewhere, a long epoch prints a line now and then."""

    def __init__(self, verbose: bool) -> None:
        self.warnings: list[str] = []
        self._verbose = verbose
        # A notebook shows standard error in red.
        is_notebook = "ipykernel" in sys.modules
        self._stream = sys.stdout if is_notebook else sys.stderr
        self._redraws = is_notebook or self._stream.isatty()
        self._drawn = 0
        self._printed_at = time.monotonic()

    def message(self, kind: str, text: str) -> None:
        self.clear()
        # A quiet run still tells of a guess that could lose a column's meaning.
        if kind == "warning" or (not self._verbose and kind == "note" and "is read as lists" in text):
            self.warnings.append(text)
        # An exception tells of a failure.
        elif self._verbose and kind != "failure":
            self._print(f"note: {text}\n" if kind == "note" else f"{text}\n")

    def progress(self, is_trial: bool, epoch: int, rows_done: int, rows: int, loss: float) -> None:
        if not self._verbose:
            return
        if rows == 0:
            line = f"  stream at {rows_done} rows  loss {loss:.4f}"
        else:
            bar = "#" * (BAR_WIDTH * rows_done // rows)
            line = f"  {'trial ' * is_trial}epoch {epoch} [{bar:{BAR_WIDTH}}] {rows_done / rows:4.0%}  loss {loss:.4f}"
        if self._redraws:
            # A line that wrapped could not be redrawn.
            line = line[: shutil.get_terminal_size().columns - 1]
            self._print(f"\r{line:{self._drawn}}")
            self._drawn = len(line)
        elif time.monotonic() - self._printed_at > SECONDS_BETWEEN_LINES:
            self._print(f"{line}\n")

    def clear(self) -> None:
        if self._drawn > 0:
            self._print(f"\r{'':{self._drawn}}\r")
        self._drawn = 0

    def _print(self, text: str) -> None:
        print(text, end="", file=self._stream, flush=True)
        self._printed_at = time.monotonic()
