"""Kills one rank of a job over TCP, and compares the time of an epoch after the kill with the time before it."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import signal
import statistics
import tempfile
import time
from pathlib import Path

from job import Job
from workload import Workload

EPOCHS = 30
STEPS_IN_EPOCH = 100
RANKS = 4
STRATEGIES = {"groups": ["--no-coordinator"], "sharded groups": ["--shard-tables"], "coded": []}


def epoch_seconds(work: Workload, folder: Path, flags: list[str]) -> list[float]:
    """The last rank is killed half way."""
    model = ["--model", "fm", "--dim", "32", "--hash-rows", "10000", "--batch-size", "64", "--threads", "1"]
    command = work.train(*model, "--epochs", str(EPOCHS), "--stragglers", "1", *flags)
    ends = []
    with contextlib.closing(Job(command, folder, ranks=RANKS, medium="tcp", recovers=True)) as job:
        for epoch in range(1, EPOCHS + 1):
            job.await_line(f"epoch {epoch}:", {RANKS - 1})
            ends.append(time.monotonic())
            if epoch == EPOCHS // 2:
                job.send(RANKS - 1, signal.SIGKILL)
        job.await_end()
    return [end - start for start, end in itertools.pairwise(ends)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with lacuna and lacuna-click-log")
    programs = parser.parse_args().programs
    for name, flags in STRATEGIES.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds = epoch_seconds(Workload(programs, Path(folder), 64 * STEPS_IN_EPOCH), Path(folder), flags)
        before, after = (
            1000 / STEPS_IN_EPOCH * statistics.median(part)
            for part in (seconds[: EPOCHS // 2 - 1], seconds[EPOCHS // 2 :])
        )
        print(f"{name}: a step takes {before:.2f} ms before, and {after:.2f} ms after: {after / before:.2f} times")


if __name__ == "__main__":
    main()
