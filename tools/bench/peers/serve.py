"""Serves one fm model from Lacuna and from PyTorch, in turn, and prints the table of docs/performance.md."""

import argparse
import json
import subprocess
import tempfile
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from time import perf_counter
from typing import TypeVar

import numpy as np
import torch
from safetensors import safe_open

Request = TypeVar("Request")
SECONDS = 0.4


class Fm(torch.nn.Module):
    """The weight and the factors of a value are one row, so that a request needs one lookup. The last row is zero."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with safe_open(path, "pt") as file:
            self.rows = torch.nn.functional.pad(
                torch.hstack([file.get_tensor("weights"), file.get_tensor("factors")]), (0, 0, 0, 1)
            )
            self.bias = file.get_tensor("bias")

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        rows = torch.nn.functional.embedding(ids, self.rows)
        total = rows.sum(1)
        pairs = total[:, 1:].square().sum(1) - rows[:, :, 1:].square().sum((1, 2))
        return torch.sigmoid(self.bias + total[:, 0] + 0.5 * pairs)


class Encoder:
    """Turns lines of Criteo's layout into table rows, as docs/file-formats.md says."""

    def __init__(self, path: Path, unseen: int) -> None:
        self.unseen = unseen
        self.columns: list[tuple[int, dict[str, int], list[float] | None, int]] = []
        first = 0
        with safe_open(path, "np") as file:
            fields = file.metadata()
            for i in range(int(fields["lacuna.columns"])):
                prefix = f"__lacuna__/columns/{i}/"
                position = int(file.get_tensor(prefix + "name").tobytes()) - 1
                if fields[f"lacuna.columns.{i}.encoding"] == "buckets":
                    edges = file.get_tensor(prefix + "edges").tolist()
                    missing = {"": first + len(edges) + 1} if fields[f"lacuna.columns.{i}.missing_row"] == "1" else {}
                    self.columns.append((position, missing, edges, first))
                    first += len(edges) + 1 + len(missing)
                else:
                    text = file.get_tensor(prefix + "bytes").tobytes().decode()
                    bounds = pairwise(file.get_tensor(prefix + "offsets").tolist())
                    known = {text[a:b]: first + k for k, (a, b) in enumerate(bounds)}
                    self.columns.append((position, known, None, first))
                    first += len(known)

    def row(self, cells: list[str]) -> list[int]:
        return [
            first + bisect_right(edges, float(cells[at]))
            if edges is not None and cells[at]
            else known.get(cells[at], self.unseen)
            for at, known, edges, first in self.columns
        ]

    def __call__(self, text: str) -> torch.Tensor:
        return torch.from_numpy(np.array([self.row(line.split("\t")) for line in text.splitlines()]))


def measure(answer: Callable[[Request], object], requests: Sequence[Request], rows: int, threads: int) -> list[float]:
    """The median and the 99th percentile in microseconds, and the rows a second."""

    def call(first: int) -> np.ndarray:
        with torch.inference_mode():
            clock = [perf_counter()]
            while clock[-1] < clock[0] + SECONDS:
                answer(requests[(first + len(clock)) % len(requests)])
                clock.append(perf_counter())
        return np.diff(clock)

    with ThreadPoolExecutor(threads) as pool:
        each = list(pool.map(call, (len(requests) * i // threads for i in range(threads))))
    median, tail = 1e6 * np.percentile(np.concatenate(each), [50, 99])
    return [median, tail, sum(rows * len(times) / times.sum() for times in each)]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def compare(programs: Path, folder: Path, rounds: int) -> None:
    log, data, path = folder / "log.tsv", folder / "requests.tsv", folder / "model"
    log.write_text(output_of(programs / "lacuna-click-log", "--criteo", "200000", "0"))
    data.write_text(output_of(programs / "lacuna-click-log", "--criteo", "100000", "1"))
    flags = ["--no-header", "--label", "1", "--model", "fm", "--epochs", "1"]
    output_of(programs / "lacuna", "train", log, *flags, "--out", path)

    torch.set_num_threads(1)
    eager = Fm(path).eval()
    encode = Encoder(path, unseen=len(eager.rows) - 1)
    ids = encode(data.read_text())
    model = torch.jit.freeze(torch.jit.trace(eager, ids[:2]))
    expected = np.array(output_of(programs / "lacuna", "predict", path, data).split()[1:], dtype=float)
    np.testing.assert_allclose(model(ids).numpy(), expected, atol=1e-5)

    lines = data.read_text().splitlines(keepends=True)
    figures: dict[tuple[int, int, str], list[list[float]]] = defaultdict(list)
    for _ in range(rounds):
        for line in output_of(programs / "lacuna-bench", "serve", path, data, "--json", "--rounds", "1").splitlines():
            rows, threads, *own = json.loads(line).values()
            texts = ["".join(lines[i : i + rows]) for i in range(0, len(lines), rows)]
            figures[rows, threads, "Lacuna"].append(own)
            figures[rows, threads, "PyTorch"].append(measure(lambda t: model(encode(t)).tolist(), texts, rows, threads))
            figures[rows, threads, "PyTorch, given ids"].append(measure(model, ids.split(rows), rows, threads))
    print("| Rows | Threads | Program | Median, µs | 99th percentile, µs | Rows a second |\n" + "|---" * 6 + "|")
    for (rows, threads, program), each in figures.items():
        median, tail, throughput = np.median(each, axis=0)
        print(f"| {rows} | {threads} | {program} | {median:,.1f} | {tail:,.1f} | {throughput:,.0f} |")


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("programs", type=Path, help="the folder of lacuna, lacuna-bench and lacuna-click-log")
    flags.add_argument("--rounds", type=int, default=5)
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(given.programs, Path(folder), given.rounds)


if __name__ == "__main__":
    main()
