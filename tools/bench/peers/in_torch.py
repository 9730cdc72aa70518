"""The workloads in PyTorch, with sparse gradients and its pooled lookup."""

import torch
from torch.nn import functional

from models import HIDDEN, INITIAL_ACCUMULATOR, LEARNING_RATE, NUMBERS, Batch, Trainer, Workload


def trainer(workload: Workload, batches: list[Batch], threads: int) -> Trainer:
    torch.set_num_threads(threads)
    torch.sparse.check_sparse_tensor_invariants.disable()
    tables = [torch.normal(0, 0.05, (table.rows, table.width)).requires_grad_() for table in workload.tables]
    first = workload.tables[0]
    widths = {"bags": [first.width, 1], "deep": [first.width * first.ids_per_example + NUMBERS, *HIDDEN, 1]}
    sizes = widths.get(workload.name, [])
    layers = torch.nn.ModuleList(map(torch.nn.Linear, sizes, sizes[1:]))
    optimizer = torch.optim.Adagrad(
        [*tables, *layers.parameters()], lr=LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR
    )
    fed = [(list(map(torch.as_tensor, ids)), torch.as_tensor(x), torch.as_tensor(y)) for ids, x, y in batches]

    def loss_of(ids: list[torch.Tensor], numbers: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if workload.name == "mf":
            user, item = (functional.embedding(i[:, 0], t, sparse=True) for i, t in zip(ids, tables, strict=True))
            return functional.mse_loss(torch.linalg.vecdot(user, item), labels)
        if workload.name == "deep":
            x = torch.hstack([functional.embedding(ids[0], tables[0], sparse=True).flatten(1), numbers])
        else:
            x = functional.embedding_bag(ids[0], tables[0], mode="mean" if sizes else "sum", sparse=True)
        for depth, layer in enumerate(layers):
            x = layer(x.relu() if depth > 0 else x)
        return functional.binary_cross_entropy_with_logits(x.squeeze(1), labels)

    def train(index: int) -> float:
        loss = loss_of(*fed[index])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return train
