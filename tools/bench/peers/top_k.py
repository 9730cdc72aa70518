"""Times `lacuna-bench top-k` against PyTorch's matmul and topk, in the blocks that suit PyTorch best."""

import argparse
import json
import subprocess
from itertools import product
from statistics import median
from time import perf_counter

import torch

WIDTH = 64
USER_BLOCKS = (16, 32, 64, 128, 256, 512, 1024)
ITEM_PARTS = (1, 4, 16)
TRIAL_USERS = 2048


def best_items(users: torch.Tensor, items: torch.Tensor, k: int, block: int, parts: int) -> torch.Tensor:
    """Scores `block` users against one of `parts` parts of the items at a time, always into the same memory."""
    chunks = items.chunk(parts)
    memory = torch.empty(min(block, len(users)) * len(chunks[0]))
    found = []
    for some in users.split(block):
        tops = [
            torch.mm(some, chunk.T, out=memory[: len(some) * len(chunk)].view(len(some), -1)).topk(min(k, len(chunk)))
            for chunk in chunks
        ]
        if parts == 1:
            found.append(tops[0].indices)
        else:
            rows = torch.cat([top.indices + i * len(chunks[0]) for i, top in enumerate(tops)], 1)
            found.append(rows.gather(1, torch.cat([top.values for top in tops], 1).topk(k).indices))
    return torch.cat(found)


def torch_ms(users: torch.Tensor, items: torch.Tensor, k: int, blocks: tuple[int, int], calls: int) -> float:
    times = []
    for _ in range(calls):
        began = perf_counter()
        best_items(users, items, k, *blocks)
        times.append(1000 * (perf_counter() - began))
    return median(times)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("bench", help="the lacuna-bench program")
    flags.add_argument("--users", type=int, default=100_000)
    flags.add_argument("--items", type=int, default=100_000)
    flags.add_argument("-k", type=int, default=10)
    flags.add_argument("--threads", type=int, default=2)
    flags.add_argument("--rounds", type=int, default=3)
    given = flags.parse_args()

    torch.set_num_threads(given.threads)
    torch.manual_seed(1)
    users, items = torch.randn(given.users, WIDTH), torch.randn(given.items, WIDTH)
    calls = max(1, 200 // given.users)
    choices = product(sorted({min(block, given.users) for block in USER_BLOCKS}), ITEM_PARTS)
    blocks = min(choices, key=lambda choice: torch_ms(users[:TRIAL_USERS], items, given.k, choice, calls))

    options = {"--users": given.users, "--items": given.items, "-k": given.k, "--threads": given.threads}
    command = [given.bench, "top-k", "--json", "--width", str(WIDTH), "--rounds", str(calls)]
    command += [str(word) for option in options.items() for word in option]
    rounds = []
    for _ in range(given.rounds):
        theirs = torch_ms(users, items, given.k, blocks, calls)
        ours = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        rounds.append((theirs, ours["ms"], theirs / ours["ms"], ours["peak_mib"]))
    peer, lacuna, ratio, peak = map(median, zip(*rounds, strict=True))
    block = f"{blocks[0]} x {given.items // blocks[1]}"
    print(f"| {given.users} | {given.k} | {block} | {peer:.2f} | {lacuna:.2f} | {ratio:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
