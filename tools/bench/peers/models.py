"""The workloads of `lacuna-bench step`, described once for all the peers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

LEARNING_RATE = 0.05
INITIAL_ACCUMULATOR = 0.1
NUMBERS = 13
HIDDEN = (256, 128)
HEADS = 2

# The ids of each lookup, the numbers and the labels. A model need not use the last two.
Batch = tuple[list[np.ndarray], np.ndarray, np.ndarray]
# Trains on the batch with that index, and returns its loss.
Trainer = Callable[[int], float]


@dataclass(frozen=True)
class Table:
    rows: int
    width: int
    ids_per_example: int = 1
    # Each of an example's ids has a stretch of the table to itself.
    by_field: bool = False

    def with_ids(self, count: int) -> "Table":
        return replace(self, ids_per_example=count)

    def draw(self, random: np.random.Generator, examples: int) -> np.ndarray:
        stretch = self.rows // self.ids_per_example if self.by_field else self.rows
        popularity = np.power(stretch, random.uniform(size=(examples, self.ids_per_example))).astype(np.int64)
        ids = (popularity - 1) * 2654435761 % stretch
        return ids + np.arange(0, self.rows, stretch) if self.by_field else ids


@dataclass(frozen=True)
class Workload:
    name: str
    examples: int
    tables: tuple[Table, ...]
    # Each feed of ids, as (table, ids per example). By default, each table has one feed.
    feeds: tuple[tuple[int, int], ...] = ()

    def draw(self, random: np.random.Generator) -> Batch:
        numbers = random.normal(size=(self.examples, NUMBERS)).astype(np.float32)
        labels = random.binomial(1, 0.25, self.examples).astype(np.float32)
        lookups = [self.tables[table].with_ids(count) for table, count in self.feeds] or self.tables
        return [lookup.draw(random, self.examples) for lookup in lookups], numbers, labels


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("linear", 1024, (Table(2**22, 1, 39),)),
        Workload("mf", 4096, (Table(1_000_000, 64, 1), Table(100_000, 64, 1))),
        Workload("bags", 1024, (Table(1_000_000, 64, 32),)),
        Workload("deep", 1024, (Table(2_600_000, 16, 26, by_field=True),)),
        Workload("fm", 1024, (Table(2_000_000, 16), Table(2_000_000, 1)), ((0, 39),)),
        Workload("skipgram", 4096, (Table(200_000, 100), Table(200_000, 100)), ((0, 1), (1, 1), (1, 5))),
        Workload("towers", 1024, (Table(500_000, 64),), ((0, 20), (0, 1))),
        Workload("din", 512, (Table(500_000, 32),), ((0, 1), (0, 50))),
        Workload("sasrec", 128, (Table(100_000, 64),), ((0, 50),) * 3),
        Workload("dlrm", 1024, (Table(1_300_000, 32, 26),)),
        Workload("autoint", 1024, (Table(2_600_000, 16, 26, by_field=True),)),
    )
}
