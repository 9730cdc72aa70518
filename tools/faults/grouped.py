"""A training job of groups, and the judgement of what it leaves."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import random
from pathlib import Path

from hosts import Hosts
from job import WATCH_RANK, Job
from workload import FaultError, Workload

TIMEOUT = 4
ROWS = 4000
# The factors take more than 1 MiB, so --shard-tables shards them. A batch's rows make a message of several fragments.
MODEL = (
    "--model",
    "fm",
    "--dim",
    "32",
    "--hash-rows",
    "10000",
    "--batch-size",
    "64",
    "--epochs",
    "5",
    "--threads",
    "1",
)
# Ranks, stragglers and reduction.
SHAPES = [(2, 1, 1), (3, 1, 2), (4, 1, 1), (5, 1, 1), (6, 1, 1), (6, 1, 2), (6, 1, 2), (6, 2, 1), (7, 1, 2), (8, 2, 2)]
# The line of progress after which the fault comes, and the longest delay after that.
PHASES = {"first steps": ("each batch", 0.05), "training": ("epoch 1:", 0.3), "ending": ("epoch 5:", 0.15)}


@dataclasses.dataclass
class Layout:
    ranks: int
    stragglers: int
    reduction: int
    is_sharded: bool
    checkpoints: bool

    @staticmethod
    def draw(chance: random.Random) -> Layout:
        return Layout(*chance.choice(SHAPES), is_sharded=chance.random() < 0.5, checkpoints=chance.random() < 0.5)

    def groups(self) -> int:
        return self.ranks // (self.stragglers + self.reduction)

    def members(self, group: int) -> set[int]:
        return set(range(group, self.ranks, self.groups()))

    def outlives(self, lost: set[int]) -> bool:
        return all(len(self.members(group) - lost) >= self.reduction for group in range(self.groups()))

    def start(self, work: Workload, folder: Path, medium: str, hosts: Hosts | None = None) -> Job:
        (folder / "out").mkdir()
        flags = ["--timeout", str(TIMEOUT), "--out", "out/model", "--report", "out/report"]
        flags += ["--test", *[str(work.data)] * 20]
        flags += ["--stragglers", str(self.stragglers), "--reduction", str(self.reduction)]
        flags += ["--shard-tables" if self.is_sharded else "--no-coordinator"]
        flags += ["--checkpoint-every", "25"] * self.checkpoints
        command = work.train(*MODEL, *flags)
        return Job(command, folder, ranks=self.ranks, medium=medium, recovers=True, shell=WATCH_RANK, hosts=hosts)


def bytes_of(model: Path) -> dict[str, bytes]:
    """A save that was cut short may leave shards that the manifest does not name, but a finished run leaves none."""
    return {file.name: file.read_bytes() for file in model.iterdir()} if model.is_dir() else {"": model.read_bytes()}


class Judge:
    """It compares a job's model with that of a job that has no groups and no faults."""

    def __init__(self, work: Workload) -> None:
        self.work = work
        self.right_bytes = {
            (ranks, is_sharded): self.train_plainly(
                work.folder / f"plain-{ranks}-{is_sharded}", ranks, is_sharded, *MODEL
            )
            for ranks in {ranks // (stragglers + reduction) for ranks, stragglers, reduction in SHAPES}
            for is_sharded in (False, True)
        }

    def train_plainly(self, folder: Path, ranks: int, is_sharded: bool, *flags: str) -> dict[str, bytes]:
        folder.mkdir()
        command = self.work.train(*flags, *["--shard-tables"] * is_sharded, "--out", "model")
        with contextlib.closing(Job(command, folder, ranks=ranks, medium="vader", recovers=False)) as job:
            job.await_end()
        if job.mpirun.returncode != 0:
            raise FaultError(f"a job without faults failed in {folder}")
        return bytes_of(folder / "model")

    def outcome(self, layout: Layout, victims: set[int], job: Job) -> str:
        """Call it once every rank has ended. Raises FaultError unless the outcome is right."""
        out = job.folder / "out"
        survivors = set(range(layout.ranks)) - victims
        report = json.loads((out / "report").read_text()) if (out / "report").exists() else {}
        if report.get("status") != "ok":
            error = report.get("error", "no report")
            if layout.outlives(victims):
                raise FaultError(f"failed: {error}")
            return self.failure(layout, job.folder, error) if survivors else "all lost"
        if bytes_of(out / "model") != self.right_bytes[layout.groups(), layout.is_sharded]:
            raise FaultError("wrong model")
        if not layout.outlives(victims):
            return "ok"
        if stale := {file.name for file in out.iterdir()} - {"model", "report"}:
            raise FaultError(f"stale files: {stale}")
        statuses = {(job.folder / f"status.{rank}").read_text().strip() for rank in survivors}
        if statuses <= {"0"}:
            return "ok"
        # Once the groups have ended, the ranks leave MPI together, and that needs them all.
        if "not every rank exited" in job.log():
            return "ok, but the exit timed out"
        raise FaultError(f"the survivors ended with {statuses}")

    def failure(self, layout: Layout, folder: Path, error: str) -> str:
        if not any(words in error for words in ("stayed silent", "left the job", "stopped by", "did not exit")):
            raise FaultError(f"failed without naming the lost ranks: {error}")
        if (folder / "out/model").exists():
            flags = ["--resume", str(folder / "out/model"), "--threads", "1"]
            resumed = self.train_plainly(folder / "resumed", layout.groups(), layout.is_sharded, *flags)
            if resumed != self.right_bytes[layout.groups(), layout.is_sharded]:
                raise FaultError("the last checkpoint resumes to a wrong model")
        return "too many lost, failed by name"
