"""Stops, kills or terminates members of groups under a real mpirun. In every third run, rank 0 is a victim."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import random
import signal
import sys
import time
from pathlib import Path

from job import WATCH_RANK, Job
from workload import FaultError, Trial, Workload, run_campaign

TIMEOUT = 4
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
class Plan:
    ranks: int
    stragglers: int
    reduction: int
    is_sharded: bool
    medium: str
    checkpoints: bool
    victims: set[int]
    fault: signal.Signals
    phase: str
    delay: float
    frozen_seconds: float | None
    """None if the stopped ranks are continued only after the others have ended."""

    @staticmethod
    def draw(chance: random.Random, hits_rank_0: bool) -> Plan:
        ranks, stragglers, reduction = chance.choice(SHAPES)
        groups = ranks // (stragglers + reduction)
        first = 0 if hits_rank_0 else chance.randrange(1, ranks)
        others = [rank for rank in range(first % groups, ranks, groups) if rank not in (0, first)]
        victims = {first, *chance.sample(others, min(len(others), stragglers - 1))}
        if others and chance.random() < 0.05:
            victims = {first, *others}
        phase = chance.choice(["first steps", "training", "training", "ending"])
        return Plan(
            ranks=ranks,
            stragglers=stragglers,
            reduction=reduction,
            is_sharded=chance.random() < 0.5,
            medium=chance.choice(["vader", "vader", "tcp"]),
            checkpoints=chance.random() < 0.5,
            victims=victims,
            fault=chance.choice([signal.SIGSTOP, signal.SIGSTOP, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]),
            phase=phase,
            delay=chance.random() * PHASES[phase][1],
            frozen_seconds=chance.choice([None, 0.3, 1.5]),
        )

    def groups(self) -> int:
        return self.ranks // (self.stragglers + self.reduction)

    def loses_too_many(self) -> bool:
        members = range(min(self.victims) % self.groups(), self.ranks, self.groups())
        return len(members) - len(self.victims) < self.reduction


def start(plan: Plan, work: Workload, folder: Path) -> Job:
    flags = ["--timeout", str(TIMEOUT), "--out", "model", "--report", "report", "--test", *[str(work.data)] * 20]
    flags += ["--stragglers", str(plan.stragglers), "--reduction", str(plan.reduction)]
    flags += ["--shard-tables" if plan.is_sharded else "--no-coordinator"]
    flags += ["--checkpoint-every", "25"] * plan.checkpoints
    command = work.train(*MODEL, *flags)
    return Job(command, folder, ranks=plan.ranks, medium=plan.medium, recovers=True, shell=WATCH_RANK)


def inject(plan: Plan, job: Job) -> bool:
    """Runs the job to its end. False if the victims were gone before the fault."""
    job.await_line(PHASES[plan.phase][0], plan.victims)
    time.sleep(plan.delay)
    hits = [job.send(victim, plan.fault) for victim in plan.victims]
    if plan.fault == signal.SIGSTOP:
        if plan.frozen_seconds is None:
            job.await_all_but(plan.victims)
        else:
            time.sleep(plan.frozen_seconds)
        for victim in plan.victims:
            job.send(victim, signal.SIGCONT)
    job.await_end()
    return any(hits)


def bytes_of(model: Path) -> dict[str, bytes]:
    """A save that was cut short may leave shards that the manifest does not name, but a finished run leaves none."""
    return {file.name: file.read_bytes() for file in model.iterdir()} if model.is_dir() else {"": model.read_bytes()}


def prepare(work: Workload) -> Trial:
    def run_plain_ranks(folder: Path, ranks: int, flags: list[str]) -> Path:
        command = work.train(*flags, "--out", "model")
        with contextlib.closing(Job(command, folder, ranks=ranks, medium="vader", recovers=False)) as job:
            job.await_end()
        if job.mpirun.returncode != 0:
            raise FaultError(f"a job without faults failed in {folder}")
        return folder / "model"

    @functools.cache
    def right_bytes(ranks: int, is_sharded: bool) -> dict[str, bytes]:
        """The model of a job that has no groups and no faults."""
        folder = work.folder / f"plain-{ranks}-{is_sharded}"
        folder.mkdir()
        return bytes_of(run_plain_ranks(folder, ranks, [*MODEL, *["--shard-tables"] * is_sharded]))

    for ranks, stragglers, reduction in SHAPES:
        for is_sharded in (False, True):
            right_bytes(ranks // (stragglers + reduction), is_sharded)

    def judge_failure(plan: Plan, folder: Path, error: str) -> str:
        if not plan.loses_too_many():
            raise FaultError(f"failed: {error}")
        if not any(words in error for words in ("stayed silent", "left the job", "stopped by", "did not exit")):
            raise FaultError(f"failed without naming the lost ranks: {error}")
        if (folder / "model").exists():
            resumed = folder / "resumed"
            resumed.mkdir()
            flags = ["--resume", str(folder / "model"), "--threads", "1", *["--shard-tables"] * plan.is_sharded]
            if bytes_of(run_plain_ranks(resumed, plan.groups(), flags)) != right_bytes(plan.groups(), plan.is_sharded):
                raise FaultError("the last checkpoint resumes to a wrong model")
        return "too many lost, failed by name"

    def judge(plan: Plan, folder: Path, log: str) -> str:
        survivors = set(range(plan.ranks)) - plan.victims
        report = json.loads((folder / "report").read_text()) if (folder / "report").exists() else {}
        if report.get("status") != "ok":
            return judge_failure(plan, folder, report.get("error", "no report")) if survivors else "all lost"
        if bytes_of(folder / "model") != right_bytes(plan.groups(), plan.is_sharded):
            raise FaultError("wrong model")
        if "train: " not in log or "test: " not in log:
            raise FaultError("the last lines are missing")
        statuses = {(folder / f"status.{rank}").read_text().strip() for rank in survivors}
        if statuses <= {"0"}:
            return "ok"
        # Once the groups have ended, the ranks leave MPI together, and that needs them all.
        if "within the timeout" in log or "not every rank exited" in log:
            return "ok, but the exit timed out"
        raise FaultError(f"the survivors ended with {statuses}")

    def trial(chance: random.Random, folder: Path) -> str:
        plan = Plan.draw(chance, hits_rank_0=int(folder.name) % 3 == 0)
        try:
            with contextlib.closing(start(plan, work, folder)) as job:
                was_hit = inject(plan, job)
            outcome = judge(plan, folder, job.log())
        except FaultError as fault:
            raise FaultError(f"{fault}; {plan}") from None
        victim = "rank 0" if 0 in plan.victims else "another rank"
        fault_text = f"{plan.fault.name} of {victim}" if was_hit else "too late"
        return f"{'sharded' if plan.is_sharded else 'replicated'}, {plan.medium}, {fault_text}: {outcome}"

    return trial


if __name__ == "__main__":
    sys.exit(run_campaign(__doc__, runs=300, rows=4000, prepare=prepare))
