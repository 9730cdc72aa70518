"""Stops, kills or terminates members of groups under a real mpirun. In every third run, rank 0 is a victim."""

from __future__ import annotations

import contextlib
import dataclasses
import random
import signal
import sys
import time
from pathlib import Path

from grouped import PHASES, ROWS, Judge, Layout
from job import Job
from workload import FaultError, Trial, Workload, run_campaign


@dataclasses.dataclass
class Plan:
    layout: Layout
    medium: str
    victims: set[int]
    fault: signal.Signals
    phase: str
    delay: float
    frozen_seconds: float | None
    """None if the stopped ranks are continued only after the others have ended."""

    @staticmethod
    def draw(chance: random.Random, hits_rank_0: bool) -> Plan:
        layout = Layout.draw(chance)
        first = 0 if hits_rank_0 else chance.randrange(1, layout.ranks)
        others = sorted(layout.members(first % layout.groups()) - {0, first})
        victims = {first, *chance.sample(others, min(len(others), layout.stragglers - 1))}
        if others and chance.random() < 0.05:
            victims = {first, *others}
        phase = chance.choice(["first steps", "training", "training", "ending"])
        return Plan(
            layout=layout,
            medium=chance.choice(["vader", "vader", "tcp"]),
            victims=victims,
            fault=chance.choice([signal.SIGSTOP, signal.SIGSTOP, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]),
            phase=phase,
            delay=chance.random() * PHASES[phase][1],
            frozen_seconds=chance.choice([None, 0.3, 1.5]),
        )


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


def prepare(work: Workload) -> Trial:
    judge = Judge(work)

    def trial(chance: random.Random, folder: Path) -> str:
        plan = Plan.draw(chance, hits_rank_0=int(folder.name) % 3 == 0)
        try:
            with contextlib.closing(plan.layout.start(work, folder, plan.medium)) as job:
                was_hit = inject(plan, job)
            outcome = judge.outcome(plan.layout, plan.victims, job)
            if outcome.startswith("ok") and ("train: " not in job.log() or "test: " not in job.log()):
                raise FaultError("the last lines are missing")
        except FaultError as fault:
            raise FaultError(f"{fault}; {plan}") from None
        victim = "rank 0" if 0 in plan.victims else "another rank"
        fault_text = f"{plan.fault.name} of {victim}" if was_hit else "too late"
        return f"{'sharded' if plan.layout.is_sharded else 'replicated'}, {plan.medium}, {fault_text}: {outcome}"

    return trial


if __name__ == "__main__":
    sys.exit(run_campaign(__doc__, runs=300, rows=ROWS, prepare=prepare))
