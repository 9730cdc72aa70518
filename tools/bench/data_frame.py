"""Times one epoch of `lacuna.train` on a CSV file, and on the same rows as DataFrames, in alternating rounds."""

from __future__ import annotations

import argparse
import statistics
import time

import pandas
import polars

import lacuna


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a CSV file with a header")
    parser.add_argument("--label", required=True)
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    sources = {"csv": flags.data, "pandas": pandas.read_csv(flags.data), "polars": polars.read_csv(flags.data)}
    seconds: dict[str, list[float]] = {name: [] for name in sources}
    for _ in range(flags.rounds):
        for name, data in sources.items():
            start = time.perf_counter()
            lacuna.train(data, flags.label, epochs=1, verbose=False)
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        median = statistics.median(times)
        print(f"{name:8}{median:6.2f} s{median / statistics.median(seconds['csv']):6.2f} of the file's time")


if __name__ == "__main__":
    main()
