"""Cuts, heals, freezes and kills the members of groups, each on a host of its own. It needs root and iproute2."""

from __future__ import annotations

import contextlib
import dataclasses
import random
import signal
import sys
import time
from pathlib import Path

from grouped import PHASES, ROWS, TIMEOUT, Judge, Layout
from hosts import Hosts
from job import Job
from workload import FaultError, Trial, Workload, run_campaign

CUTS = ("unplug", "split", "one way", "one link")
KINDS = (*CUTS, "unplug", "split", "freeze", "kill", "power off")


@dataclasses.dataclass
class Fault:
    kind: str
    victims: set[int]
    phase: str
    delay: float
    seconds: float | None
    """How long a cut or a freeze lasts. None means until the other ranks have ended."""

    def begin(self, job: Job, hosts: Hosts) -> None:
        others = set(range(hosts.count)) - self.victims
        if self.kind in ("split", "one way"):
            hosts.block(others, self.victims)
        if self.kind == "split":
            hosts.block(self.victims, others)
        for victim in self.victims:
            if self.kind == "one link":
                hosts.block([victim], [min(others, default=hosts.count)])
            elif self.kind == "unplug":
                hosts.unplug(victim)
            elif self.kind == "power off":
                hosts.power_off(victim)
            elif self.kind in ("freeze", "kill"):
                job.send(victim, signal.SIGSTOP if self.kind == "freeze" else signal.SIGKILL)


def draw_faults(layout: Layout, chance: random.Random) -> list[Fault]:
    """One or two faults. Mostly they leave enough members of every group, and mostly they hit rank 0."""
    victims: set[int] = set()
    for group in range(layout.groups()):
        count = layout.stragglers if group == 0 else chance.randint(0, layout.stragglers)
        members = sorted(layout.members(group))
        victims |= set(members[:count] if chance.random() < 0.5 else chance.sample(members, count))
    if chance.random() < 0.08:
        victims.add(chance.randrange(layout.ranks))
    phases = chance.choices(list(PHASES), [1, 2, 1], k=chance.randint(1, 2))
    return [
        Fault(
            kind=chance.choice(KINDS),
            victims=victims if number == 0 else set(chance.sample(sorted(victims), chance.randint(1, len(victims)))),
            phase=phase,
            delay=chance.random() * PHASES[phase][1],
            seconds=chance.choice([None, None, 0.3, 1.5, 2.5, TIMEOUT + 1.5]),
        )
        for number, phase in enumerate(sorted(phases, key=list(PHASES).index))
    ]


def inject(faults: list[Fault], job: Job, hosts: Hosts) -> None:
    """Runs the job to its end."""
    everyone = set(range(job.ranks))
    for fault in faults:
        # A host that is cut off prints nothing, so the line of an earlier phase may be the last.
        while job.living() or len(job.handles) < job.ranks:
            job.pause(f"the phase {fault.phase}")
            if len(job.handles) == job.ranks and (PHASES[fault.phase][0] in job.log() or hosts.is_cut()):
                break
        time.sleep(fault.delay)
        fault.begin(job, hosts)
        if fault.kind in ("kill", "power off"):
            continue
        if fault.seconds is None:
            job.await_all_but(fault.victims)
        else:
            time.sleep(fault.seconds)
        for rank in everyone:
            job.send(rank, signal.SIGCONT)
        # Every other cut that outlasts the job is never healed, and the ranks beyond it must end by themselves.
        if fault.seconds is not None or int(job.folder.name) % 2 == 0:
            hosts.heal()
    job.await_all_but(set())
    if hosts.is_cut():
        # mpirun waits for a host that is gone, and the manual says to end it so.
        job.mpirun.kill()
    job.await_end(may_be_killed=hosts.is_cut())


def prepare(work: Workload) -> Trial:
    judge = Judge(work)

    def trial(chance: random.Random, folder: Path) -> str:
        layout = Layout.draw(chance)
        faults = draw_faults(layout, chance)
        try:
            with (
                contextlib.closing(Hosts(layout.ranks, folder)) as hosts,
                contextlib.closing(layout.start(work, folder, "tcp", hosts)) as job,
            ):
                inject(faults, job, hosts)
            outcome = judge.outcome(layout, faults[0].victims, job)
        except FaultError as fault:
            raise FaultError(f"{fault}; {layout}, {faults}") from None
        return f"{faults[0].kind}{', and another fault' * (len(faults) > 1)}: {outcome}"

    return trial


if __name__ == "__main__":
    sys.exit(run_campaign(__doc__, runs=200, rows=ROWS, prepare=prepare))
