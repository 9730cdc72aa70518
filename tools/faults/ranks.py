"""Stops, kills or terminates one rank of a real mpirun job, at any moment from its start to its exit."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import random
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from workload import FaultError, Trial, Workload, run_campaign

TIMEOUT = 3
LONGEST_RUN = 60
# The factors take more than 1 MiB, so --shard-tables shards them.
MODEL = ("--model", "fm", "--hash-rows", "40000", "--batch-size", "4", "--epochs", "4", "--threads", "1")
CRASH = re.compile(r"Signal: (Segm|Abort|Bus|Illegal|Floating)|on signal (4|6|7|8|11) |terminate called")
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


class Job:
    """One mpirun. Its ranks are held by pidfd, so that a signal can never reach a stranger that reuses an id."""

    def __init__(self, plan: Plan, work: Workload, folder: Path) -> None:
        self.folder = folder
        self.ranks = plan.ranks
        self.handles: dict[int, int] = {}
        self.deadline = time.monotonic() + LONGEST_RUN
        is_version_4 = ") 4." in work.run(["mpirun", "--version"])
        recovery = ["--enable-recovery"] if is_version_4 else ["--with-ft", "ulfm"]
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", *(recovery if plan.recovers else [])]
        settings = {"pml": "ob1", "btl": f"self,{plan.medium}", "btl_vader_backing_directory": str(folder)}
        settings |= {"btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
        rank = ["sh", "-c", 'echo $$ >id.$PMIX_RANK.new; mv id.$PMIX_RANK.new id.$PMIX_RANK; exec "$@"', "sh"]
        flags = ["--timeout", str(TIMEOUT), "--out", "model", "--report", "report"]
        # Scoring many rows keeps the job busy after the last step, so that faults also land there.
        flags += ["--test", *[str(work.data)] * 150]
        flags += ["--stragglers", "1"] * plan.is_coded + ["--checkpoint-every", "150"] * plan.checkpoints
        flags += ["--shard-tables"] * plan.is_sharded
        with (folder / "log").open("w") as log:
            self.mpirun = subprocess.Popen(
                [*launcher, "-np", str(plan.ranks), *rank, *work.train(*MODEL, *flags)],
                cwd=folder,
                env=os.environ | {f"OMPI_MCA_{k}": v for k, v in settings.items()} | {"TMPDIR": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def pause(self, awaited: str) -> None:
        """One turn of a wait."""
        for rank in set(range(self.ranks)) - set(self.handles):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                self.handles[rank] = os.pidfd_open(int((self.folder / f"id.{rank}").read_text()))
        if time.monotonic() > self.deadline:
            raise FaultError(f"hang: waited for {awaited}, with ranks {self.living()} alive")
        time.sleep(0.002)

    def living(self) -> list[int]:
        return [rank for rank, handle in self.handles.items() if not select.select([handle], [], [], 0)[0]]

    def send(self, rank: int, number: signal.Signals) -> bool:
        """False if the rank had ended already."""
        with contextlib.suppress(ProcessLookupError):
            if rank in self.living():
                signal.pidfd_send_signal(self.handles[rank], number)
                return True
        return False

    def close(self) -> None:
        for rank, handle in list(self.handles.items()):
            self.send(rank, signal.SIGKILL)
            del self.handles[rank]
            os.close(handle)
        self.mpirun.kill()
        self.mpirun.wait()


def inject(plan: Plan, job: Job) -> bool:
    """Runs the job to its end. False if the victim was gone before the fault."""
    while job.mpirun.poll() is None and (plan.victim not in job.handles or PHASES[plan.phase][0] not in job.log()):
        job.pause(plan.phase)
    time.sleep(plan.delay)
    was_hit = job.send(plan.victim, plan.fault)
    if plan.fault == signal.SIGSTOP and plan.frozen_seconds is not None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.mpirun.wait(plan.frozen_seconds)
        job.send(plan.victim, signal.SIGCONT)
    elif plan.fault == signal.SIGSTOP and plan.recovers:
        # With recovery mpirun ends no rank, so it stays while one is stopped. All the others must end by themselves.
        while job.mpirun.poll() is None and (len(job.handles) < plan.ranks or set(job.living()) - {plan.victim}):
            job.pause("the ranks that are not stopped")
        job.send(plan.victim, signal.SIGCONT)
    while job.mpirun.poll() is None:
        job.pause("mpirun")
    while job.living():
        job.pause("the ranks that mpirun left")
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
            with contextlib.closing(Job(plan, work, folder)) as job:
                was_hit = inject(plan, job)
            if job.mpirun.returncode < 0 or CRASH.search(job.log()):
                raise FaultError("crash")
            outcome = judge(plan, was_hit, job.mpirun.returncode, folder)
        except FaultError as fault:
            raise FaultError(f"{fault}; {plan}") from None
        strategy = "coded" if plan.is_coded else "sharded" if plan.is_sharded else "allreduce"
        return f"{strategy}, {plan.fault.name if was_hit else 'too late'} in {plan.phase}: {outcome}"

    return trial


if __name__ == "__main__":
    sys.exit(run_campaign(__doc__, runs=300, rows=1000, prepare=prepare))
