"""PyTorch as a peer of serve.py."""

from bisect import bisect_right
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open


class Fm(torch.nn.Module):
    """A value's weight and factors are one row, so that a request needs one lookup. The strangers' rows come last."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with safe_open(path, "pt") as file:
            known, strangers = (
                torch.hstack([file.get_tensor(prefix + "weights"), file.get_tensor(prefix + "factors")])
                for prefix in ("", "unknown/")
            )
            self.rows, self.first_stranger = torch.vstack([known, strangers]), len(known)
            self.bias = file.get_tensor("bias")

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        rows = torch.nn.functional.embedding(ids, self.rows)
        total = rows.sum(1)
        pairs = total[:, 1:].square().sum(1) - rows[:, :, 1:].square().sum((1, 2))
        return torch.sigmoid(self.bias + total[:, 0] + 0.5 * pairs)


class Encoder:
    """Turns lines of Criteo's layout into table rows, as docs/file-formats.md says."""

    def __init__(self, path: Path, first_stranger: int) -> None:
        self.columns: list[tuple[int, dict[str, int], list[float] | None, int, int]] = []
        first = 0
        with safe_open(path, "np") as file:
            fields = file.metadata()
            for i in range(int(fields["lacuna.columns"])):
                prefix = f"__lacuna__/columns/{i}/"
                position = int(file.get_tensor(prefix + "name").tobytes()) - 1
                if fields[f"lacuna.columns.{i}.encoding"] == "buckets":
                    edges = file.get_tensor(prefix + "edges").tolist()
                    missing = {"": first + len(edges) + 1} if fields[f"lacuna.columns.{i}.missing_row"] == "1" else {}
                    self.columns.append((position, missing, edges, first, first_stranger + i))
                    first += len(edges) + 1 + len(missing)
                else:
                    text = file.get_tensor(prefix + "bytes").tobytes().decode()
                    bounds = pairwise(file.get_tensor(prefix + "offsets").tolist())
                    known = {text[a:b]: first + k for k, (a, b) in enumerate(bounds)}
                    self.columns.append((position, known, None, first, first_stranger + i))
                    first += len(known)

    def row(self, cells: list[str]) -> list[int]:
        return [
            first + bisect_right(edges, float(cells[at]))
            if edges is not None and cells[at]
            else known.get(cells[at], stranger)
            for at, known, edges, first, stranger in self.columns
        ]

    def __call__(self, text: str) -> torch.Tensor:
        return torch.from_numpy(np.array([self.row(line.split("\t")) for line in text.splitlines()]))


class Peer:
    name, encoded_as = "PyTorch", "ids"
    context = torch.inference_mode

    def __init__(self, programs: Path, path: Path, lines: list[str]) -> None:
        torch.set_num_threads(1)
        eager = Fm(path).eval()
        self.encode = Encoder(path, eager.first_stranger)
        self.run = torch.jit.freeze(torch.jit.trace(eager, self.encode("".join(lines[:2]))))
