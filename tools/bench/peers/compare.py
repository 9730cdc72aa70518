"""Runs Lacuna and the peers in turn, several times, and prints the table of docs/performance.md."""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import median

WORKLOADS = ("linear", "mf", "bags", "deep", "fm", "skipgram", "towers", "din", "sasrec", "dlrm", "autoint")


def step_ms(*command: str) -> float:
    return float(json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["step_ms"])


def ratios(slower: list[float], faster: list[float]) -> str:
    each = [a / b for a, b in zip(slower, faster, strict=True)]
    return f"{median(each):.1f} ({min(each):.1f} to {max(each):.1f})"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("bench", help="the lacuna-bench program")
    flags.add_argument("torch", help="a Python that has PyTorch")
    flags.add_argument("tensorflow", help="a Python that has TensorFlow")
    flags.add_argument("jax", help="a Python that has JAX")
    flags.add_argument("workloads", nargs="*", default=WORKLOADS, help="all by default")
    flags.add_argument("--threads", default="2")
    flags.add_argument("--rounds", type=int, default=5)
    given = flags.parse_args()

    script = str(Path(__file__).with_name("step.py"))
    print("| Workload | PyTorch | TensorFlow | JAX | Lacuna | Fastest peer over Lacuna | 1 thread over Lacuna |")
    print("|---" * 7 + "|")
    for workload in given.workloads:
        commands = [
            (given.torch, script, "torch", workload, "--threads", given.threads),
            (given.tensorflow, script, "tensorflow", workload, "--threads", given.threads),
            (given.jax, script, "jax", workload),
            (given.bench, "step", workload, "--json", "--threads", given.threads),
            (given.bench, "step", workload, "--json", "--threads", "1"),
        ]
        rounds = [[step_ms(*command) for command in commands] for _ in range(given.rounds)]
        *peers, lacuna, alone = map(list, zip(*rounds, strict=True))
        times = [f"{median(column):.2f}" for column in (*peers, lacuna)]
        cells = [f"`{workload}`", *times, ratios(list(map(min, *peers)), lacuna), ratios(alone, lacuna)]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
