"""One mpirun of the lacuna command, whose ranks can be signalled one by one."""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import subprocess
import time
from pathlib import Path

from hosts import Hosts
from workload import FaultError

LONGEST_SILENCE = 60
CRASH = re.compile(r"Signal: (Segm|Abort|Bus|Illegal|Floating)|on signal (4|6|7|8|11) |terminate called")
LEAVE_ID = "echo {0} >id.$PMIX_RANK.new; mv id.$PMIX_RANK.new id.$PMIX_RANK"
BECOME_RANK = LEAVE_ID.format("$$") + '; exec "$@"'
# Under recovery, mpirun's status says nothing of the ranks'. So a shell stays to record each, and dies as its rank did.
WATCH_RANK = (
    '"$@" & '
    + LEAVE_ID.format("$!")
    + "; wait $!; status=$?; echo $status >status.$PMIX_RANK; [ $status -le 128 ] || kill -KILL $$; exit $status"
)


class Job:
    """Its ranks are held by pidfd, so that a signal can never reach a stranger that reuses an id."""

    def __init__(
        self,
        command: list[str],
        folder: Path,
        *,
        ranks: int,
        medium: str,
        recovers: bool,
        shell: str = BECOME_RANK,
        hosts: Hosts | None = None,
    ) -> None:
        self.folder = folder
        self.ranks = ranks
        self.handles: dict[int, int] = {}
        is_version_4 = ") 4." in subprocess.check_output(["mpirun", "--version"], text=True)
        recovery = ["--enable-recovery"] if is_version_4 else ["--with-ft", "ulfm"]
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", *(recovery if recovers else [])]
        settings = {"pml": "ob1", "btl": f"self,{medium}", "btl_vader_backing_directory": str(folder)}
        if hosts is None:
            settings |= {"btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
        else:
            launcher = hosts.around(launcher)
        with (folder / "log").open("w") as log:
            self.mpirun = subprocess.Popen(
                [*launcher, "-np", str(ranks), "sh", "-c", shell, "sh", *command],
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
        if time.time() - (self.folder / "log").stat().st_mtime > LONGEST_SILENCE:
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

    def await_line(self, text: str, ranks: set[int]) -> None:
        """Waits until the log has that text and those ranks have started, or until mpirun has ended."""
        while self.mpirun.poll() is None and (ranks - set(self.handles) or text not in self.log()):
            self.pause(repr(text))

    def await_all_but(self, stopped: set[int]) -> None:
        while self.mpirun.poll() is None and (len(self.handles) < self.ranks or set(self.living()) - stopped):
            self.pause("the ranks that are not stopped")

    def await_end(self, may_be_killed: bool = False) -> None:
        while self.mpirun.poll() is None:
            self.pause("mpirun")
        while self.living():
            self.pause("the ranks that mpirun left")
        was_killed = may_be_killed and self.mpirun.returncode == -signal.SIGKILL
        if (self.mpirun.returncode < 0 and not was_killed) or CRASH.search(self.log()):
            raise FaultError("crash")

    def close(self) -> None:
        for rank, handle in list(self.handles.items()):
            self.send(rank, signal.SIGKILL)
            del self.handles[rank]
            os.close(handle)
        self.mpirun.kill()
        self.mpirun.wait()
