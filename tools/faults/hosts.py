"""Several hosts on one machine, as network namespaces with no route out. Making them needs root."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import subprocess
from collections.abc import Iterable
from pathlib import Path

NETWORK = "10.77.0."
AGENT = """#!/bin/sh
host=${{1##*.}}; shift
exec ip netns exec {prefix}-$((host - 1)) unshare --uts sh -c "hostname host$host; $*"
"""


def ip(*commands: str, namespace: str | None = None) -> None:
    where = ["-netns", namespace] if namespace else []
    subprocess.run(["ip", *where, "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Hosts:
    """Hosts 0 to count - 1 run one rank each, and one more runs mpirun. They share the file system."""

    def __init__(self, count: int, folder: Path) -> None:
        self.count = count
        self.prefix = f"lacuna-{os.getpid()}-{folder.name}"
        self.switch = f"{self.prefix}-switch"
        self.blocked: set[tuple[int, int]] = set()
        self.unplugged: set[int] = set()
        self.dead: set[int] = set()
        self.agent = folder / "agent"
        self.agent.write_text(AGENT.format(prefix=self.prefix))
        self.agent.chmod(0o755)
        hosts = range(count + 1)
        ip(*(f"netns add {name}" for name in [self.switch, *map(self.name, hosts)]))
        ports = (f"link add port{k} up master bridge type veth peer name eth0 netns {self.name(k)}" for k in hosts)
        ip("link add bridge up type bridge", *ports, namespace=self.switch)
        for host in hosts:
            address = f"address add {self.address(host)}/24 dev eth0"
            ip(address, "link set eth0 up", "link set lo up", namespace=self.name(host))

    def name(self, host: int) -> str:
        return f"{self.prefix}-{host}"

    @staticmethod
    def address(host: int) -> str:
        return f"{NETWORK}{host + 1}"

    def around(self, mpirun: list[str]) -> list[str]:
        """That command on its own host, with the flags that make it start a rank on each of the others."""
        settings = {"plm_rsh_agent": str(self.agent), "plm_rsh_no_tree_spawn": "1", "routed": "direct"}
        settings |= {"mpi_yield_when_idle": "1"}
        flags = [word for setting in settings.items() for word in ("--mca", *setting)]
        flags += ["--bind-to", "none", "--host", ",".join(map(self.address, range(self.count)))]
        return ["ip", "netns", "exec", self.name(self.count), *mpirun, *flags]

    def block(self, senders: Iterable[int], receivers: Iterable[int]) -> None:
        """From now on, what those hosts send to these is lost. Host `count` is mpirun's."""
        for sender, receiver in set(itertools.product(senders, receivers)) - self.blocked:
            # The frames go out to an address that no host has. A missing route would be an error that the sender sees.
            wrong = f"neighbour replace {self.address(receiver)} lladdr 02:00:00:00:00:00 nud permanent dev eth0"
            ip(wrong, namespace=self.name(sender))
            self.blocked.add((sender, receiver))

    def unplug(self, host: int) -> None:
        ip(f"link set port{host} down", namespace=self.switch)
        self.unplugged.add(host)

    def is_cut(self) -> bool:
        return bool(self.blocked or self.unplugged)

    def heal(self) -> None:
        ip(*(f"link set port{host} up" for host in self.unplugged - self.dead), namespace=self.switch)
        self.unplugged &= self.dead
        while self.blocked:
            sender, receiver = self.blocked.pop()
            ip(f"neighbour flush to {self.address(receiver)} nud permanent dev eth0", namespace=self.name(sender))

    def power_off(self, host: int) -> None:
        """Its processes end, and no packet tells the other hosts of that."""
        self.unplug(host)
        self.dead.add(host)
        for process in subprocess.check_output(["ip", "netns", "pids", self.name(host)]).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(process), signal.SIGKILL)

    def close(self) -> None:
        for host in range(self.count):
            self.power_off(host)
        ip(*(f"netns delete {name}" for name in [self.switch, *map(self.name, range(self.count + 1))]))
