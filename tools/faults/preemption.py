"""Kills and warns jobs at random moments, and runs them again with another strategy on another number of ranks."""

from __future__ import annotations

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from job import Job
from workload import FaultError, Trial, Workload, run_campaign

# The flags, and the numbers of ranks.
STRATEGIES = {
    "allreduce": ("", [1, 2, 3]),
    "sharded": ("--shard-tables", [1, 2, 3]),
    "coded": ("--stragglers 1", [3, 4]),
    "groups": ("--stragglers 1 --no-coordinator", [2, 4]),
    "sharded groups": ("--stragglers 1 --shard-tables", [2, 4, 5]),
}
# The tables are large enough to be sharded, and to be saved by deltas.
RUNS = {
    "epochs": "--model fm --hash-rows 60000 --batch-size 8 --epochs 6",
    "trial": "--model fm --hash-rows 60000 --batch-size 8",
    "validation": "--hash-rows 300000 --batch-size 8 --validation ../train.csv --epochs 5",
    "keyed": "--model fm --dim 48 --keyed --admit-after 2 --forget-after 900 --batch-size 8 --epochs 5",
}
SAVES = ["--checkpoint-seconds 0.01", "--checkpoint-seconds 0.1 --deltas", "--checkpoint-every 60 --deltas"]
WARNINGS = [signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP]
STREAM_FILES, ROWS_IN_FILE, STREAM_RATE, STREAM_BATCH = 5, 12_000, 0.01, 20
MOST_FAULTS = 4
LAST_WAIT = 10


@dataclass
class Ending:
    is_finished: bool
    # The step at which a warning stopped the job, in the words of the next run.
    saved: str | None = None


def write_stream(folder: Path) -> list[str]:
    """Each row has an id of its own, whose weight shows how often the row was learnt."""
    paths = [folder / f"part-{part}.csv" for part in range(STREAM_FILES)]
    for part, path in enumerate(paths):
        path.write_text("clicked,id\n" + "".join(f"{row % 2},p{part}r{row}\n" for row in range(ROWS_IN_FILE)))
    flags = f"--stream --optimizer sgd --learning-rate {STREAM_RATE} --batch-size {STREAM_BATCH}"
    return [*map(str, paths), "--label", "clicked", *flags.split()]


def run_once(command: list[str], strategy: str, folder: Path, chance: random.Random, has_fault: bool) -> Ending:
    flags, sizes = STRATEGIES[strategy]
    ranks = chance.choice(sizes)
    for old in folder.glob("id.*"):
        old.unlink()
    job = Job([*command, *flags.split()], folder, ranks=ranks, medium="vader", recovers=False)
    try:
        fault = chance.choice([signal.SIGKILL, chance.choice(WARNINGS)]) if has_fault else None
        if fault is not None:
            job.await_line("model of" if fault != signal.SIGKILL or chance.random() < 0.8 else "", set(range(ranks)))
            time.sleep(chance.random() ** 2 * 0.8)
            # One member of a group, or one worker, can be done without.
            must_hit_all = fault != signal.SIGKILL and "--stragglers" in flags
            for rank in chance.sample(range(ranks), ranks if must_hit_all or chance.random() < 0.5 else 1):
                job.send(rank, fault)
        if fault == signal.SIGKILL:
            job.await_all_but(set())
            # Open MPI 4's mpirun may hang if a rank dies as it starts. A scheduler would kill it too.
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.mpirun.wait(LAST_WAIT)
            job.mpirun.kill()
        job.await_end(may_be_killed=fault == signal.SIGKILL)
    finally:
        job.close()
    status, log = job.mpirun.returncode, job.log()
    with (folder / "logs").open("a") as logs:
        logs.write(f"---- {strategy} on {ranks}, {fault!r}: status {status}\n{log}")
    if status == 0 or fault == signal.SIGKILL:
        return Ending(is_finished=status == 0)
    if fault is None or status != os.EX_TEMPFAIL:
        raise FaultError(f"{strategy} on {ranks} ranks ended with {status}, after {fault!r}")
    stopped = re.search(r"stopped by \w+ (after step \d+( of the trial)?);", log)
    return Ending(is_finished=False, saved=stopped[1] if stopped else None)


def prepare(workload: Workload) -> Trial:
    expected = {}
    for name, flags in RUNS.items():
        model = workload.folder / name
        workload.run(workload.train(*flags.replace("..", str(workload.folder)).split(), "--out", model))
        expected[name] = workload.predictions(model)
    stream = [workload.lacuna, "train", *write_stream(workload.folder)]

    def check_stream(model: Path) -> None:
        lines = workload.run([workload.lacuna, "export", str(model), "--column", "id"]).splitlines()[1:]
        times = [abs(float(line.split()[-1])) / (STREAM_RATE * 0.5 / STREAM_BATCH) for line in lines]
        if len(times) != STREAM_FILES * ROWS_IN_FILE or not all(0.9 < count < 1.1 for count in times):
            raise FaultError(f"{len(times)} rows were learnt, from {min(times):.2f} to {max(times):.2f} times")

    def trial(chance: random.Random, folder: Path) -> str:
        kind = chance.choice([*RUNS, "stream"])
        command = stream if kind == "stream" else workload.train(*RUNS[kind].split(), "--cache", "../cache")
        command = [*command, *chance.choice(SAVES).split(), "--threads", "1", "--continue", "--out", "model"]
        strategies = [name for name in STRATEGIES if kind != "stream" or name != "coded"]
        ending, faults = Ending(is_finished=False), -1
        while not ending.is_finished:
            faults += 1
            saved = ending.saved
            ending = run_once(
                [*command, "--report", "report"], chance.choice(strategies), folder, chance, faults < MOST_FAULTS
            )
            taken_up = re.search("going on with model (.*)", (folder / "log").read_text())
            if saved and taken_up and taken_up[1] != saved:
                raise FaultError(f"it stopped {saved}, and went on {taken_up[1]}")
        if json.loads((folder / "report").read_text())["status"] != "ok":
            raise FaultError("the report says that it failed")
        if litter := [path.name for path in folder.glob("*") if re.search(r"^\.lacuna|\.saving|best", path.name)]:
            raise FaultError(f"it left {litter}")
        if kind == "stream":
            check_stream(folder / "model")
        else:
            error = max(abs(a - b) for a, b in zip(workload.predictions(folder / "model"), expected[kind], strict=True))
            if error > 1e-4:
                raise FaultError(f"a prediction differs from one process's by {error:.2g}")
        return f"{kind}, after {faults} faults"

    return trial


if __name__ == "__main__":
    sys.exit(run_campaign(__doc__, 200, 8000, prepare))
