"""Times an epoch of `lacuna-bench sasrec` against PyTorch's, with histories padded and bucketed by length."""

import argparse
import csv
import gzip
import json
import subprocess
from collections import defaultdict
from statistics import median
from tempfile import NamedTemporaryFile
from time import perf_counter

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, LENGTH, BATCH, DROPOUT = 64, 2, 50, 256, 0.5


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inward, self.outward = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.wide, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.attention_norm, self.norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The padding is at the end, so the causal mask hides it from every real position.
        q, k, v = self.inward(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, dropout_p=DROPOUT, is_causal=True)
        x = self.attention_norm(x + functional.dropout(self.outward(attended.transpose(1, 2).flatten(2)), DROPOUT))
        return self.norm(x + functional.dropout(self.narrow(functional.gelu(self.wide(x))), DROPOUT))


class Sasrec(nn.Module):
    def __init__(self, items: int) -> None:
        super().__init__()
        self.items, self.places = nn.Embedding(items, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        for table in (self.items, self.places):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, histories: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        from_end = lengths[:, None] - 1 - torch.arange(histories.shape[1] - 1)
        x = self.items(histories[:, :-1]) + self.places(from_end.clamp(min=0))
        x = self.blocks(functional.dropout(self.norm(x), DROPOUT))[from_end >= 0]
        wanted = histories[:, 1:][from_end >= 0]
        scores = [(x * self.items(ids)).sum(1) for ids in (wanted, torch.randint_like(wanted, len(self.items.weight)))]
        return (functional.softplus(-scores[0]) + functional.softplus(scores[1])).mean()


class Trainer:
    def __init__(self, users: list[list[int]], is_bucketed: bool) -> None:
        self.model, self.is_bucketed = Sasrec(1 + max(map(max, users))), is_bucketed
        self.optimizer = torch.optim.Adam(self.model.parameters(), fused=True)
        recent = [items[-LENGTH - 1 :] for items in users]
        self.lengths = torch.tensor([len(items) - 1 for items in recent])
        self.histories = torch.tensor([items + [0] * (LENGTH + 1 - len(items)) for items in recent])

    def epoch_ms(self) -> float:
        began = perf_counter()
        order = torch.randperm(len(self.lengths))
        if self.is_bucketed:
            order = order[self.lengths[order].argsort(stable=True)]
        for users in order.split(BATCH):
            length = int(self.lengths[users].max()) if self.is_bucketed else LENGTH
            self.optimizer.zero_grad()
            self.model(self.histories[users, : length + 1], self.lengths[users]).backward()
            self.optimizer.step()
        return 1000 * (perf_counter() - began)


def read_histories(path: str) -> list[list[int]]:
    numbers: dict[str, int] = {}
    events = defaultdict(list)
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            events[row["user"]].append((float(row["time"]), numbers.setdefault(row["item"], len(numbers))))
    return [[item for _, item in sorted(own)] for own in events.values() if len(own) > 1]


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("bench", help="the lacuna-bench program")
    flags.add_argument("log", help="a .csv.gz file with the columns user, item and time")
    flags.add_argument("--threads", type=int, default=2)
    flags.add_argument("--rounds", type=int, default=3)
    given = flags.parse_args()

    torch.set_num_threads(given.threads)
    users = read_histories(given.log)
    peers = [Trainer(users, is_bucketed) for is_bucketed in (False, True)]
    rounds = []
    with NamedTemporaryFile("w") as file:
        print(*(" ".join(map(str, items)) for items in users), sep="\n", file=file, flush=True)
        command = [given.bench, "sasrec", file.name, "--json", "--threads", str(given.threads)]
        for _ in range(given.rounds):
            padded, bucketed = (peer.epoch_ms() for peer in peers)
            ours = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["epoch_ms"]
            rounds.append((padded, bucketed, ours, padded / ours, bucketed / ours))
    print("| {:.0f} | {:.0f} | {:.0f} | {:.1f} | {:.1f} |".format(*map(median, zip(*rounds, strict=True))))


if __name__ == "__main__":
    main()
