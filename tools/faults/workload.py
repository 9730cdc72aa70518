"""What the fault campaigns share: a training job with a known result, and running many trials of it."""

from __future__ import annotations

import argparse
import collections
import concurrent.futures
import random
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path


class FaultError(Exception):
    """A trial ended with a wrong model, a hang or a crash."""


class Workload:
    """Generated rows in a folder, and the lacuna command."""

    def __init__(self, programs: Path, folder: Path, rows: int) -> None:
        self.lacuna = str(programs.resolve() / "lacuna")
        self.folder = folder
        self.data = folder / "train.csv"
        self.data.write_bytes(subprocess.check_output([programs / "lacuna-click-log", str(rows), "1"]))

    def train(self, *flags: str | Path) -> list[str]:
        return [self.lacuna, "train", str(self.data), "--label", "clicked", *map(str, flags)]

    def run(self, command: list[str]) -> str:
        """Returns the output of a command that meets no fault, and so must succeed."""
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
        if done.returncode != 0:
            raise FaultError(f"{' '.join(command)} failed: {done.stderr}")
        return done.stdout

    def predictions(self, model: Path) -> list[float]:
        return [float(line) for line in self.run([self.lacuna, "predict", str(model), str(self.data)]).split()[1:]]


Trial = Callable[[random.Random, Path], str]
"""Takes its random numbers, and an empty folder named after their seed. Says how it ended, or raises FaultError."""


def run_campaign(description: str | None, runs: int, rows: int, prepare: Callable[[Workload], Trial]) -> int:
    """Reads the flags, runs the trials and returns the exit status. The folders of failed trials are kept."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("programs", type=Path, help="the folder with lacuna and lacuna-click-log")
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2, help="how many trials run at once")
    flags = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="lacuna-faults-"))
    trial = prepare(Workload(flags.programs, root, rows))

    def outcome_of(seed: int) -> str:
        folder = root / str(seed)
        folder.mkdir()
        try:
            outcome = trial(random.Random(seed), folder)
        except FaultError as fault:
            print(f"seed {seed}: {fault}; see {folder}", flush=True)
            return "FAULT"
        shutil.rmtree(folder)
        return outcome

    with concurrent.futures.ThreadPoolExecutor(flags.jobs) as pool:
        outcomes = collections.Counter(pool.map(outcome_of, range(flags.first_seed, flags.first_seed + flags.runs)))
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:5}  {outcome}")
    if outcomes["FAULT"] > 0:
        return 1
    shutil.rmtree(root)
    return 0
