"""Times PyTorch's sparse allreduce on the workload of `lacuna-bench allreduce`. Start it with torchrun."""

import json
from time import perf_counter

import numpy as np
import torch
from torch import distributed

from models import WORKLOADS

ROUNDS = 9


def main() -> None:
    torch.set_num_threads(1)
    distributed.init_process_group("gloo")
    bags = WORKLOADS["bags"]
    table = bags.tables[0]
    ids = torch.as_tensor(table.draw(np.random.default_rng(distributed.get_rank()), bags.examples)).reshape(1, -1)
    values = torch.rand(ids.shape[1], table.width)
    seconds = []
    for _ in range(1 + ROUNDS):
        gradient = torch.sparse_coo_tensor(ids, values, (table.rows, table.width))
        distributed.barrier()
        began = perf_counter()
        distributed.all_reduce(gradient)
        rows = gradient.coalesce().indices().shape[1]
        distributed.barrier()
        seconds.append(perf_counter() - began)
    if distributed.get_rank() == 0:
        ms = 1000 * float(np.median(seconds[1:]))
        print(json.dumps({"ranks": distributed.get_world_size(), "union_rows": rows, "ms": ms}))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
