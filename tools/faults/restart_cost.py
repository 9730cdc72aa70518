"""Times a run of a 1 GB model that is killed again and again, beside one that is left alone."""

from __future__ import annotations

import argparse
import filecmp
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from job import Job

MODEL = "--no-header --label 1 --model fm --dim 16 --hash-rows 8000000 --threads 1 --cache cache"


def timed(command: list[str], folder: Path, ranks: int, lifetime: float | None) -> tuple[float, int]:
    """Runs the command until it succeeds. Returns the seconds and the number of kills."""
    start, kills = time.monotonic(), 0
    while True:
        for old in folder.glob("id.*"):
            old.unlink()
        # The saver needs a core besides the one to which mpirun would bind its rank.
        unbound = ["taskset", "-c", "0-1023", *command]
        job = Job(unbound, folder, ranks=ranks, medium="vader", recovers=False)
        try:
            job.await_line("", set(range(ranks)))
            if job.mpirun.wait(lifetime) != 0:
                sys.exit(f"{shlex.join(command)} failed: {job.log()}")
            return time.monotonic() - start, kills
        except subprocess.TimeoutExpired:
            kills += 1
            for rank in range(ranks):
                job.send(rank, signal.SIGKILL)
            while job.living():
                job.pause("the kill")
        finally:
            job.close()


def are_same(one: Path, other: Path) -> bool:
    """A manifest has the checksums of its shards."""
    name = "manifest.safetensors" if one.is_dir() else ""
    return filecmp.cmp(one / name, other / name, shallow=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with lacuna and lacuna-click-log")
    parser.add_argument("--ranks", type=int, default=1, help="more than one shard the tables")
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--lifetime", type=float, default=20, help="the seconds between kills")
    flags = parser.parse_args()
    folder, programs = Path(tempfile.mkdtemp(prefix="lacuna-restarts-")), flags.programs.resolve()
    with (folder / "rows.tsv").open("wb") as rows:
        subprocess.run([programs / "lacuna-click-log", "--criteo", str(flags.rows)], stdout=rows, check=True)
    train = [str(programs / "lacuna"), "train", "rows.tsv", *MODEL.split(), "--epochs", str(flags.epochs)]
    train += ["--checkpoint-seconds", "2", "--continue", *(["--shard-tables"] if flags.ranks > 1 else [])]

    unbroken, _ = timed([*train, "--out", "unbroken"], folder, flags.ranks, None)
    shutil.rmtree(folder / "cache")
    broken, kills = timed([*train, "--out", "broken"], folder, flags.ranks, flags.lifetime)
    is_same = are_same(folder / "broken", folder / "unbroken")
    print(f"unbroken: {unbroken:.1f} s; with {kills} kills: {broken:.1f} s, or {broken / unbroken:.2f} times as long")
    print("the bytes are the same" if is_same else f"the models differ; see {folder}")
    if is_same:
        shutil.rmtree(folder)
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
