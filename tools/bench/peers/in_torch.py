"""The workloads in PyTorch, with sparse gradients, its pooled lookup and its fused attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models import HEADS, HIDDEN, INITIAL_ACCUMULATOR, LEARNING_RATE, Batch, Trainer, Workload


class Model:
    """Each workload is the method of that name. A layer is made when it is first used."""

    def __init__(self, workload: Workload) -> None:
        self.tables = [torch.normal(0, 0.05, (table.rows, table.width)).requires_grad_() for table in workload.tables]
        self.layers = nn.ModuleDict()

    def rows(self, ids: Tensor, table: int = 0) -> Tensor:
        return functional.embedding(ids, self.tables[table], sparse=True)

    def pooled(self, ids: Tensor, mode: str, table: int = 0) -> Tensor:
        return functional.embedding_bag(ids, self.tables[table], mode=mode, sparse=True)

    def dense(self, name: str, x: Tensor, units: int) -> Tensor:
        if name not in self.layers:
            self.layers[name] = nn.Linear(x.shape[-1], units)
        return self.layers[name](x)

    def normalized(self, name: str, x: Tensor) -> Tensor:
        if name not in self.layers:
            self.layers[name] = nn.LayerNorm(x.shape[-1])
        return self.layers[name](x)

    def attention(self, name: str, x: Tensor, is_causal: bool) -> Tensor:
        heads = [self.dense(name + part, x, x.shape[2]).unflatten(2, (HEADS, -1)).transpose(1, 2) for part in "qkv"]
        return functional.scaled_dot_product_attention(*heads, is_causal=is_causal).transpose(1, 2).flatten(2)

    def click_loss(self, x: Tensor, hidden: tuple[int, ...], labels: Tensor) -> Tensor:
        for depth, units in enumerate(hidden):
            x = self.dense(f"top_{depth}", x, units).relu()
        return functional.binary_cross_entropy_with_logits(self.dense("logit", x, 1).squeeze(1), labels)

    def linear(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(self.pooled(ids[0], "sum").squeeze(1), labels)

    def mf(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        return functional.mse_loss(torch.linalg.vecdot(self.rows(ids[0]), self.rows(ids[1], 1)), labels)

    def bags(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        return self.click_loss(self.pooled(ids[0], "mean"), (), labels)

    def deep(self, ids: list[Tensor], numbers: Tensor, labels: Tensor) -> Tensor:
        return self.click_loss(torch.hstack([self.rows(ids[0]).flatten(1), numbers]), HIDDEN, labels)

    def fm(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        factors = self.rows(ids[0])
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1) / 2
        return functional.binary_cross_entropy_with_logits(self.pooled(ids[0], "sum", 1).squeeze(1) + pairs, labels)

    def skipgram(self, ids: list[Tensor], *_: Tensor) -> Tensor:
        word = self.rows(ids[0])
        near = torch.linalg.vecdot(word, self.rows(ids[1], 1))
        far = torch.linalg.vecdot(word.unsqueeze(1), self.rows(ids[2], 1))
        return (functional.softplus(-near) + functional.softplus(far).sum(1)).mean()

    def towers(self, ids: list[Tensor], *_: Tensor) -> Tensor:
        query = self.dense("second", self.dense("first", self.pooled(ids[0], "mean"), 128).relu(), 64)
        scores = functional.normalize(query) @ functional.normalize(self.rows(ids[1])).T * 10
        return functional.cross_entropy(scores, torch.arange(len(scores)))

    def din(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        item, history = self.rows(ids[0]), self.rows(ids[1])
        candidate = item.unsqueeze(1).expand_as(history)
        pairs = torch.cat([history, candidate, history - candidate, history * candidate], 2)
        weights = self.dense("score", self.dense("attend", pairs, 36).relu(), 1).squeeze(2).softmax(1)
        return self.click_loss(torch.hstack([(weights.unsqueeze(2) * history).sum(1), item]), (128,), labels)

    def sasrec(self, ids: list[Tensor], *_: Tensor) -> Tensor:
        x = self.rows(ids[0])
        units = x.shape[2]
        x = self.normalized("first_norm", x + self.attention("", x, True))
        x = self.normalized("second_norm", x + self.dense("second", self.dense("first", x, units).relu(), units))
        following, other = (torch.linalg.vecdot(x, self.rows(each)) for each in ids[1:])
        return (functional.softplus(-following) + functional.softplus(other)).mean()

    def dlrm(self, ids: list[Tensor], numbers: Tensor, labels: Tensor) -> Tensor:
        bottom = self.dense("bottom_2", self.dense("bottom_1", numbers, 128).relu(), 32).relu()
        fields = torch.cat([bottom.unsqueeze(1), self.rows(ids[0])], 1)
        return self.click_loss(torch.hstack([bottom, (fields @ fields.mT).flatten(1)]), HIDDEN, labels)

    def autoint(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        x = self.rows(ids[0])
        for layer in ("first", "second"):
            x = (self.attention(layer, x, False) + self.dense(layer, x, x.shape[2])).relu()
        return self.click_loss(x.flatten(1), (), labels)


def trainer(workload: Workload, batches: list[Batch], threads: int, bfloat16: bool) -> Trainer:
    torch.set_num_threads(threads)
    torch.sparse.check_sparse_tensor_invariants.disable()
    fed = [([torch.as_tensor(i.squeeze()) for i in ids], *map(torch.as_tensor, rest)) for ids, *rest in batches]
    model = Model(workload)
    loss_of = getattr(model, workload.name)
    loss_of(*fed[0])
    if bfloat16:
        loss_of = torch.autocast("cpu", torch.bfloat16)(loss_of)
    optimizer = torch.optim.Adagrad(
        [*model.tables, *model.layers.parameters()], lr=LEARNING_RATE, initial_accumulator_value=INITIAL_ACCUMULATOR
    )

    def train(index: int) -> float:
        loss = loss_of(*fed[index])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return train
