"""Times a training step in a peer, as `lacuna-bench step --json` does."""

import argparse
import importlib
import json
from time import perf_counter

import numpy as np

from models import WORKLOADS

BATCHES = 64
CYCLES = 4


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("peer", choices=["torch", "tensorflow", "jax"])
    flags.add_argument("workload", choices=list(WORKLOADS))
    flags.add_argument("--threads", type=int, default=2)
    flags.add_argument("--bfloat16", action="store_true", help="use PyTorch's autocast")
    given = flags.parse_args()

    workload = WORKLOADS[given.workload]
    random = np.random.default_rng(1)
    batches = [workload.draw(random) for _ in range(BATCHES)]
    train = importlib.import_module(f"in_{given.peer}").trainer(workload, batches, given.threads, given.bfloat16)
    clock = [perf_counter()]
    for index in list(range(BATCHES)) * CYCLES:
        loss = train(index)
        clock.append(perf_counter())
    step_ms = 1000 * float(np.median(np.diff(clock)[BATCHES:]))
    print(json.dumps({"workload": workload.name, "threads": given.threads, "step_ms": step_ms, "loss": loss}))


if __name__ == "__main__":
    main()
