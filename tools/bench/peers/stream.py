"""Measures `lacuna train --stream` on a generated log whose ids drift: against Vowpal Wabbit, or for its memory."""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from file_to_model import convert

STREAM = ["--stream", "--no-header", "--label", "1"]


def timed(command: list[str]) -> tuple[float, str]:
    began = perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return perf_counter() - began, done.stdout + done.stderr


def compare(generate: list[str], lacuna: str, vowpal: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        log, converted, report = (Path(folder) / name for name in ("log.tsv", "log.vw", "report.json"))
        with log.open("w") as out:
            subprocess.run(generate, stdout=out, check=True)
        convert(log, converted)
        peer = [vowpal, "-m", "vowpalwabbit", "-d", str(converted), "--loss_function", "logistic", "-b", "22"]
        theirs, ours = [], []
        for _ in range(rounds):
            seconds, output = timed(peer)
            theirs.append(seconds)
            ours.append(timed([lacuna, "train", str(log), *STREAM, "--report", str(report)])[0])
        loss = json.loads(report.read_text())["progressive"]["log_loss"]
    peer_loss = float(re.findall(r"average loss = (\S+)", output)[-1])
    ratios = [a / b for a, b in zip(theirs, ours, strict=True)]
    print(f"| Vowpal Wabbit | {median(theirs):.2f} | {peer_loss:.4f} |")
    print(f"| Lacuna | {median(ours):.2f} | {loss:.4f} |")
    print(f"Ratio {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")


def watch_memory(generate: list[str], lacuna: str, max_rows: str) -> None:
    """Prints the process's peak memory so far, beside each line of its loss."""
    command = [lacuna, "train", "-", *STREAM, "--max-rows", max_rows]
    with (
        subprocess.Popen(generate, stdout=subprocess.PIPE) as log,
        subprocess.Popen(command, stdin=log.stdout, stderr=subprocess.PIPE, text=True) as training,
    ):
        for line in training.stderr or []:
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{training.pid}/status").read_text())
            if peak and ("rows: log loss" in line or "not saved" in line):
                print(f"{int(peak[1]) / 1024:6.0f} MiB {line}", end="", flush=True)
    if training.returncode != 0:
        raise subprocess.CalledProcessError(training.returncode, command)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("bin", type=Path, help="the folder that has lacuna and lacuna-click-log")
    task = flags.add_mutually_exclusive_group(required=True)
    task.add_argument("--vowpal", help="a Python that has vowpalwabbit, to compare with")
    task.add_argument("--max-rows", help="the row limit, under which to watch the memory")
    flags.add_argument("--rows", default="1000000")
    flags.add_argument("--drift", default="1000000")
    flags.add_argument("--rounds", type=int, default=5)
    given = flags.parse_args()
    generate = [str(given.bin / "lacuna-click-log"), "--criteo", "--drift", given.drift, given.rows]
    if given.vowpal:
        compare(generate, str(given.bin / "lacuna"), given.vowpal, given.rounds)
    else:
        watch_memory(generate, str(given.bin / "lacuna"), given.max_rows)


if __name__ == "__main__":
    main()
