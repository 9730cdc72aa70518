"""Times a step of `bags` or `deep` in PyTorch, with the table's rows dealt out by hand. Start it with torchrun."""

import argparse
import json
from time import perf_counter

import numpy as np
import torch
from torch import distributed, nn

from models import HIDDEN, INITIAL_ACCUMULATOR, LEARNING_RATE, NUMBERS, WORKLOADS

STEPS = 14
WARM_UP = 2


class Route:
    """Where one batch's distinct ids go. Row r lives on rank r mod ranks."""

    def __init__(self, ids: torch.Tensor, slots: int) -> None:
        ranks = distributed.get_world_size()
        by_owner, self.positions = (ids.remainder(ranks) * slots + ids // ranks).unique(return_inverse=True)
        outgoing = torch.bincount(by_owner // slots, minlength=ranks)
        incoming = torch.empty_like(outgoing)
        distributed.all_to_all_single(incoming, outgoing)
        self.outgoing, self.incoming = outgoing.tolist(), incoming.tolist()
        self.asked = self.send(by_owner.remainder(slots), to_owners=True)

    def send(self, rows: torch.Tensor, to_owners: bool) -> torch.Tensor:
        leaving, arriving = (self.outgoing, self.incoming) if to_owners else (self.incoming, self.outgoing)
        arrived = torch.empty((sum(arriving), *rows.shape[1:]), dtype=rows.dtype)
        distributed.all_to_all_single(arrived, rows, arriving, leaving)
        return arrived


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("workload", choices=["bags", "deep"])
    workload = WORKLOADS[flags.parse_args().workload]
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()
    distributed.init_process_group("gloo")
    ranks, table = distributed.get_world_size(), workload.tables[0]
    shard = torch.normal(0, 0.05, ((table.rows + ranks - 1) // ranks, table.width))
    sizes = [table.width * table.ids_per_example + NUMBERS, *HIDDEN] if table.by_field else [table.width]
    hidden = [part for layer in map(nn.Linear, sizes, sizes[1:]) for part in (layer, nn.ReLU())]
    dense = nn.parallel.DistributedDataParallel(nn.Sequential(*hidden, nn.Linear(sizes[-1], 1)))
    optimizer = torch.optim.Adagrad(
        [shard, *dense.parameters()], lr=LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR
    )

    def train(ids: torch.Tensor, numbers: torch.Tensor, labels: torch.Tensor) -> None:
        route = Route(ids, len(shard))
        rows = route.send(shard[route.asked], to_owners=False).requires_grad_()
        if table.by_field:
            x = torch.hstack([nn.functional.embedding(route.positions, rows).flatten(1), numbers])
        else:
            x = nn.functional.embedding_bag(route.positions, rows, mode="mean")
        nn.functional.binary_cross_entropy_with_logits(dense(x).squeeze(1), labels).backward()
        summed = route.send(rows.grad / ranks, to_owners=True)
        shard.grad = torch.sparse_coo_tensor(route.asked.unsqueeze(0), summed, shard.shape)
        optimizer.step()
        optimizer.zero_grad()

    random = np.random.default_rng(distributed.get_rank())
    seconds = []
    for ids, numbers, labels in [workload.draw(random) for _ in range(STEPS)]:
        distributed.barrier()
        began = perf_counter()
        train(torch.as_tensor(ids[0]), torch.as_tensor(numbers), torch.as_tensor(labels))
        distributed.barrier()
        seconds.append(perf_counter() - began)
    if distributed.get_rank() == 0:
        step_ms = 1000 * float(np.median(seconds[WARM_UP:]))
        print(json.dumps({"workload": workload.name, "ranks": ranks, "step_ms": step_ms}))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
