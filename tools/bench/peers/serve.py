"""Serves one fm model from Lacuna and from its peers, in turn, and prints the table of docs/performance.md."""

import argparse
import json
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any, Protocol

import numpy as np

SECONDS = 0.4
# For each of these packages, serve_NAME.py has a class Peer.
PEERS = ("torch", "onnxruntime")


class Peer(Hashable, Protocol):
    name: str
    # From lines of text to the model's inputs, and what the table calls those.
    encode: Callable[[str], Any]
    encoded_as: str
    # From the inputs to an array of predictions. A thread calls it inside `context`.
    run: Callable[[Any], Any]
    context: Callable[[], AbstractContextManager[object]]


def measure(
    peer: Peer, answer: Callable[[Any], object], requests: Sequence[Any], rows: int, threads: int
) -> list[float]:
    """The median and the 99th percentile in microseconds, and the rows a second."""

    def call(first: int) -> np.ndarray:
        with peer.context():
            clock = [perf_counter()]
            while clock[-1] < clock[0] + SECONDS:
                answer(requests[(first + len(clock)) % len(requests)])
                clock.append(perf_counter())
        return np.diff(clock)

    with ThreadPoolExecutor(threads) as pool:
        each = list(pool.map(call, (len(requests) * i // threads for i in range(threads))))
    median, tail = 1e6 * np.percentile(np.concatenate(each), [50, 99])
    return [median, tail, sum(rows * len(times) / times.sum() for times in each)]


def from_text(peer: Peer) -> Callable[[str], object]:
    return lambda text: peer.run(peer.encode(text)).tolist()


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def compare(programs: Path, folder: Path, rounds: int, packages: list[str]) -> None:
    log, data, path = folder / "log.tsv", folder / "requests.tsv", folder / "model"
    log.write_text(output_of(programs / "lacuna-click-log", "--criteo", "200000", "0"))
    data.write_text(output_of(programs / "lacuna-click-log", "--criteo", "100000", "1"))
    flags = ["--no-header", "--label", "1", "--model", "fm", "--epochs", "1"]
    output_of(programs / "lacuna", "train", log, *flags, "--out", path)

    lines = data.read_text().splitlines(keepends=True)
    peers: list[Peer] = [import_module(f"serve_{package}").Peer(programs, path, lines) for package in packages]
    expected = np.array(output_of(programs / "lacuna", "predict", path, data).split()[1:], dtype=float)
    for peer in peers:
        np.testing.assert_allclose(np.asarray(peer.run(peer.encode("".join(lines)))), expected, atol=1e-5)

    @cache
    def texts(rows: int) -> list[str]:
        return ["".join(lines[i : i + rows]) for i in range(0, len(lines), rows)]

    @cache
    def encoded(peer: Peer, rows: int) -> list[object]:
        return [peer.encode(text) for text in texts(rows)]

    figures: dict[tuple[int, int, str], list[list[float]]] = defaultdict(list)
    for _ in range(rounds):
        for line in output_of(programs / "lacuna-bench", "serve", path, data, "--json", "--rounds", "1").splitlines():
            rows, threads, *own = json.loads(line).values()
            figures[rows, threads, "Lacuna"].append(own)
            for peer in peers:
                given = f"{peer.name}, given {peer.encoded_as}"
                figures[rows, threads, peer.name].append(measure(peer, from_text(peer), texts(rows), rows, threads))
                figures[rows, threads, given].append(measure(peer, peer.run, encoded(peer, rows), rows, threads))
    print("| Rows | Threads | Program | Median, µs | 99th percentile, µs | Rows a second |\n" + "|---" * 6 + "|")
    for (rows, threads, program), each in figures.items():
        median, tail, throughput = np.median(each, axis=0)
        print(f"| {rows} | {threads} | {program} | {median:,.1f} | {tail:,.1f} | {throughput:,.0f} |")


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("programs", type=Path, help="the folder of lacuna, lacuna-bench and lacuna-click-log")
    flags.add_argument("--rounds", type=int, default=5)
    installed = [package for package in PEERS if find_spec(package)]
    flags.add_argument("--peers", nargs="+", choices=PEERS, default=installed, help="by default, those installed")
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(given.programs, Path(folder), given.rounds, given.peers)


if __name__ == "__main__":
    main()
