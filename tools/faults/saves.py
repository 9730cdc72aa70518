"""Kills commands while they replace a model, which is read all the while. It must always open as one that was saved."""

from __future__ import annotations

import contextlib
import ctypes
import os
import random
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from workload import FaultError, Trial, Workload, run_campaign

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "odls_base_sigkill_timeout", "0", "-np", "2"]
# A table is sharded only if it takes 1 MiB.
SHARDED = ["--shard-tables", "--hash-rows", "270000", "--epochs", "1"]
# inotify's flags for a file that is written to, closed after writing, renamed, made or removed.
CHANGES = 0x2 | 0x8 | 0xC0 | 0x100 | 0x200
LONGEST_RUN = 120


@dataclass
class Save:
    """A command that replaces "model" in a copy of the folder `start`."""

    name: str
    start: Path
    command: list[str]
    right_answers: set[str] = field(default_factory=set)
    last_answer: str = ""
    names_at_rest: set[Path] = field(default_factory=set)
    changes: int = 0


def names_in(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*")}


@contextlib.contextmanager
def running(save: Save, folder: Path) -> Iterator[tuple[subprocess.Popen[bytes], Iterator[None]]]:
    """Yields the command's process, and an iterator that takes a step whenever the files have changed."""
    libc = ctypes.CDLL(None)
    events = libc.inotify_init1(os.O_CLOEXEC)
    if events < 0:
        raise OSError("inotify is not available")

    def watch() -> None:
        for name in (".", "model", "model.saving"):
            libc.inotify_add_watch(events, bytes(folder / name), CHANGES)

    def changes() -> Iterator[None]:
        deadline = time.monotonic() + LONGEST_RUN
        while process.poll() is None:
            if time.monotonic() > deadline:
                process.terminate()
                raise FaultError("the save hangs")
            if select.select([events], [], [], 0.02)[0]:
                os.read(events, 1 << 16)
                yield
                watch()

    watch()
    # At a low priority, the command gives way as soon as it has changed a file.
    with subprocess.Popen(
        ["nice", *save.command], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process, changes()
        finally:
            os.close(events)


def is_writing(process: int, folder: Path) -> bool:
    """True if the process has a file of the folder open for writing."""
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{process}/fd").iterdir():
            if link.lstat().st_mode & 0o200 and link.readlink().is_relative_to(folder):
                return True
    return False


def kill(save: Save, process: subprocess.Popen[bytes], folder: Path) -> bool:
    """Kills the command, or all its ranks. Returns whether a new file was unfinished, or the old ones not yet gone."""
    writers = [process.pid]
    if save.command[0] == "mpirun":
        lists = Path(f"/proc/{process.pid}/task").glob("*/children")
        writers = [int(child) for children in lists for child in children.read_text().split()]

    def send(number: signal.Signals) -> None:
        for writer in writers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(writer, number)

    send(signal.SIGSTOP)
    was_writing = any(is_writing(writer, folder) for writer in writers)
    send(signal.SIGKILL)
    process.wait(LONGEST_RUN)
    return was_writing or not names_in(folder) <= save.names_at_rest


def plan_saves(work: Workload, answer: Callable[[Path], str]) -> list[Save]:
    def made(name: str, *commands: list[str]) -> Path:
        (work.folder / name).mkdir()
        for command in commands:
            subprocess.run(command, cwd=work.folder / name, capture_output=True, check=True, timeout=LONGEST_RUN)
        return work.folder / name

    def train(*flags: str | Path) -> list[str]:
        return work.train("--threads", "1", "--out", "model", *flags)

    def pack(folder: Path) -> list[str]:
        return [work.lacuna, "pack", str(folder / "model"), "--out", "model"]

    header, *rows = work.data.read_text().splitlines(keepends=True)
    later = work.folder / "later.csv"
    later.write_text(header + "".join(reversed(rows)))
    stream = train("--stream", "--batch-size", "25")
    go_on = [work.lacuna, "train", str(later), "--threads", "1", "--resume", "model", "--out", "model"]
    deltas = ["--deltas", "--checkpoint-every", "1"]
    file = made("file", train("--epochs", "2"))
    base = made("base", stream)
    chain = made("chain", stream, [*go_on, *deltas])
    shards = made("shards", [*MPIRUN, *train(*SHARDED, "--seed", "1")])
    saves = [
        Save("a file over a file", file, train("--epochs", "1")),
        Save("a file over a chain", chain, train("--epochs", "1")),
        Save("a file over shards", shards, train("--epochs", "1")),
        Save("shards over shards", shards, [*MPIRUN, *train(*SHARDED)]),
        Save("shards over a chain", chain, [*MPIRUN, *train(*SHARDED)]),
        Save("deltas", base, [*go_on, *deltas]),
        Save("a chain over a chain", chain, [*stream, *deltas]),
        Save("a chain's own full save over it", chain, stream),
        Save("folding", chain, go_on),
        Save("packing over a packed file", made("packed", pack(file)), pack(chain)),
        Save("packing over a chain", chain, pack(base)),
    ]
    for number, save in enumerate(saves):
        folder = shutil.copytree(save.start, work.folder / f"unbroken-{number}")
        with running(save, folder) as (process, changes):
            save.changes = sum(1 for _ in changes)
        if process.returncode != 0:
            raise FaultError(f"{save.name} fails without any fault")
        save.names_at_rest = names_in(save.start) | names_in(folder)
        # The old deltas must be gone, or the answer would not be the new model's.
        if "--deltas" not in save.command:
            for delta in folder.glob("model.delta-*"):
                delta.unlink()
        save.last_answer = answer(folder)
        save.right_answers = {answer(save.start), save.last_answer}
        for last in range(len(list(folder.glob("model.delta-*"))), 0, -1):
            (folder / f"model.delta-{last}").unlink()
            save.right_answers.add(answer(folder))
    return saves


def prepare(work: Workload) -> Trial:
    def answer(folder: Path) -> str:
        return work.run([work.lacuna, "predict", str(folder / "model"), str(work.data), "--threads", "1"])

    saves = plan_saves(work, answer)

    def require_whole(save: Save, folder: Path) -> None:
        if answer(folder) not in save.right_answers:
            raise FaultError("the model is neither the old one nor one that the command saved")

    def read_until(stop: threading.Event, save: Save, folder: Path) -> None:
        while not stop.is_set():
            require_whole(save, folder)

    def kill_once(save: Save, chance: random.Random, folder: Path) -> bool:
        shutil.rmtree(folder)
        shutil.copytree(save.start, folder)
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(read_until, stop, save, folder)
            try:
                with running(save, folder) as (process, changes):
                    moment = chance.randrange(save.changes)
                    is_running = any(number == moment for number, _ in enumerate(changes))
                    was_inside = is_running and kill(save, process, folder)
            finally:
                stop.set()
        reader.result()
        require_whole(save, folder)
        return was_inside

    def trial(chance: random.Random, folder: Path) -> str:
        # Starting MPI takes as long as several other saves.
        [save] = chance.choices(saves, [1 if save.command[0] == "mpirun" else 2 for save in saves])
        try:
            was_inside = any(kill_once(save, chance, folder) for _ in range(10))
            # Neither the lock nor what the kill has left may stand in the next run's way.
            subprocess.run(save.command, cwd=folder, capture_output=True, check=False, timeout=LONGEST_RUN)
            if answer(folder) != save.last_answer:
                raise FaultError("running the command again did not give its model")
        except FaultError as fault:
            raise FaultError(f"{save.name}: {fault}") from None
        return f"{save.name}: {'killed inside a save' if was_inside else 'ten kills missed the save'}"

    return trial


if __name__ == "__main__":
    sys.exit(run_campaign(__doc__, runs=500, rows=200, prepare=prepare))
