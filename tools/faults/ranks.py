"""Stops, kills or terminates one rank of a real mpirun job, at any moment from its start to its exit."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from job import Job
from workload import FaultError, Trial, Workload, run_campaign

TIMEOUT = 3
# The factors take more than 1 MiB, so --shard-tables shards them.
MODEL = ("--model", "fm", "--hash-rows", "40000", "--batch-size", "4", "--epochs", "4", "--threads", "1")
# The line of progress after which the fault comes, and the longest delay after that.
PHASES = {"start-up": ("", 0.5), "training": ("epoch 1:", 0.1), "ending": ("epoch 4:", 0.05), "exit": ("train:", 0.1)}


@dataclasses.dataclass
class Plan:
    is_coded: bool
    is_sharded: bool
    recovers: bool
    ranks: int
    medium: str
    checkpoints: bool
    victim: int
    fault: signal.Signals
    phase: str
    delay: float
    frozen_seconds: float | None
    """None if a stopped rank is not continued."""

    @staticmethod
    def draw(chance: random.Random) -> Plan:
        is_coded = chance.random() < 0.4
        ranks = chance.choice([3, 4, 5] if is_coded else [2, 3, 4])
        phase = chance.choice(list(PHASES))
        return Plan(
            is_coded=is_coded,
            is_sharded=not is_coded and chance.random() < 0.6,
            recovers=is_coded and chance.random() < 0.6,
            ranks=ranks,
            medium=chance.choice(["vader", "tcp"]),
            checkpoints=chance.random() < 0.3,
            victim=chance.randrange(ranks),
            fault=chance.choice([signal.SIGSTOP, signal.SIGSTOP, signal.SIGKILL, signal.SIGTERM]),
            phase=phase,
            delay=chance.random() ** 2 * PHASES[phase][1],
            frozen_seconds=chance.choice([None, None, 0.5, 2 * TIMEOUT]),
        )

    def must_succeed(self) -> bool:
        is_brief = self.fault == signal.SIGSTOP and self.frozen_seconds == 0.5
        can_do_without = self.is_coded and self.victim != 0 and self.phase != "start-up"
        return is_brief or (can_do_without and (self.recovers or self.fault == signal.SIGSTOP))


def start(plan: Plan, work: Workload, folder: Path) -> Job:
    flags = ["--timeout", str(TIMEOUT), "--out", "model", "--report", "report"]
    # Scoring many rows keeps the job busy after the last step, so that faults also land there.
    flags += ["--test", *[str(work.data)] * 150]
    flags += ["--stragglers", "1"] * plan.is_coded + ["--checkpoint-every", "150"] * plan.checkpoints
    flags += ["--shard-tables"] * plan.is_sharded
    return Job(work.train(*MODEL, *flags), folder, ranks=plan.ranks, medium=plan.medium, recovers=plan.recovers)


def inject(plan: Plan, job: Job) -> bool:
    """Runs the job to its end. False if the victim was gone before the fault."""
    job.await_line(PHASES[plan.phase][0], {plan.victim})
    time.sleep(plan.delay)
    was_hit = job.send(plan.victim, plan.fault)
    if plan.fault == signal.SIGSTOP and plan.frozen_seconds is not None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.mpirun.wait(plan.frozen_seconds)
        job.send(plan.victim, signal.SIGCONT)
    elif plan.fault == signal.SIGSTOP and plan.recovers:
        # With recovery mpirun ends no rank, so it stays while one is stopped. All the others must end by themselves.
        job.await_all_but({plan.victim})
        job.send(plan.victim, signal.SIGCONT)
    job.await_end()
    return was_hit


def prepare(work: Workload) -> Trial:
    old_model, old_report, right_model = (work.folder / name for name in ("old_model", "old_report", "right_model"))
    work.run(work.train("--epochs", "1", "--out", old_model, "--report", old_report))
    work.run(work.train(*MODEL, "--out", right_model))
    right = work.predictions(right_model)

    def require_right(model: Path) -> None:
        if max(abs(a - b) for a, b in zip(work.predictions(model), right, strict=True)) > 1e-3:
            raise FaultError(f"wrong model: {model.name}")

    def judge(plan: Plan, was_hit: bool, status: int, folder: Path) -> str:
        report, model = folder / "report", folder / "model"
        if report.exists() and report.read_bytes() == old_report.read_bytes():
            # mpirun may end the job before any rank has run a line, and its status then says so.
            if status == 0 or plan.phase != "start-up":
                raise FaultError("the old report survived")
            report.unlink()
        outcome = json.loads(report.read_text())["status"] if report.exists() else "no report"
        if outcome == "ok":
            require_right(model)
            return outcome
        if not was_hit or plan.must_succeed() or (status == 0 and not plan.recovers):
            raise FaultError(f"{outcome}, and mpirun ended with {status}")
        for saved in folder.glob("model*"):
            # A sharded save that was cut short leaves its files in a folder beside the old model.
            if saved.suffix != ".saving" and (saved.is_dir() or saved.read_bytes() != old_model.read_bytes()):
                work.run(work.train("--resume", saved, "--out", saved, "--threads", "1"))
                require_right(saved)
        if not model.exists():
            raise FaultError("the old model was lost")
        return str(outcome)

    def trial(chance: random.Random, folder: Path) -> str:
        plan = Plan.draw(chance)
        shutil.copy(old_model, folder / "model")
        shutil.copy(old_report, folder / "report")
        try:
            with contextlib.closing(start(plan, work, folder)) as job:
                was_hit = inject(plan, job)
            outcome = judge(plan, was_hit, job.mpirun.returncode, folder)
        except FaultError as fault:
            raise FaultError(f"{fault}; {plan}") from None
        strategy = "coded" if plan.is_coded else "sharded" if plan.is_sharded else "allreduce"
        return f"{strategy}, {plan.fault.name if was_hit else 'too late'} in {plan.phase}: {outcome}"

    return trial


if __name__ == "__main__":
    sys.exit(run_campaign(__doc__, runs=300, rows=1000, prepare=prepare))
