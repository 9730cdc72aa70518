"""The keywords of `train`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict

from ._core import KEYWORDS

Path: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
Optimizer: TypeAlias = Literal[
    "sgd", "momentum", "nesterov", "adagrad", "row_wise_adagrad", "adam", "lazy_adam", "ftrl"
]
Loss: TypeAlias = Literal["squared", "absolute", "huber", "poisson", "tweedie"]
Data: TypeAlias = Any
"""A path or a list of paths; a table of pandas, Polars or PyArrow; a dict of columns; a NumPy or SciPy matrix."""


class TrainOptions(TypedDict, total=False):
    """The flags of `lacuna train`, which docs/command-line.md describes. None stands for a flag's default."""

    task: Literal["binary", "regression", "multiclass", "ranking"] | None
    positive: object
    classes: Iterable[object] | None
    user: str | None
    item: str | None
    user_features: Data
    item_features: Data
    test: Data
    """For rows whose labels are apart from them, a tuple of the two, and of any weights."""
    validation: Data
    """In any form that `test` takes."""

    format: Literal["csv", "libsvm", "libffm"] | None
    no_header: bool
    delimiter: str | None
    pad_rows: bool
    columns: Names | None
    ignore: Names | None
    numeric: Names | None
    categorical: Names | None
    multi: Names | None
    text: Names | None
    multi_separator: str | None
    cross: bool
    min_count: int | None
    hash_rows: int | None

    model: Literal["linear", "fm", "deepfm", "sasrec", "deep", "auto"] | None
    dim: int | None
    loss: Loss | None
    table_precision: Literal["float32", "bfloat16"] | None
    optimizer: Optimizer | None
    table_optimizer: Optimizer | None
    aggregation_method: Literal["default", "add_n", "tree", "experimental_tree"] | None
    learning_rate: float | None
    table_learning_rate: float | None
    l2: float | None
    epochs: int | None
    batch_size: int | None
    seed: int | None
    threads: int | None
    start_from: Path | None
    start_tables: Mapping[str, Path] | None
    """For each of some columns, a file of vectors."""

    time: str | None
    patience: int | None
    plateau_factor: float | None

    out: Path | None
    checkpoint_every: int | None
    resume: Path | None
    report: Path | None
    graph: Path | None
    curves: Path | None
    log_dir: Path | None
    trace: Path | None
    trace_steps: int | None

    stream: bool
    keyed: bool
    admit_after: int | None
    forget_after: int | None
    max_rows: int | None
    max_bad_share: float | None
    checkpoint_seconds: float | None
    deltas: bool
    continue_: bool
    cache: Path | None

    shard_tables: bool
    allreduce: Literal["auto", "allgather", "doubling", "partition", "dense"] | None
    stragglers: int | None
    reduction: int | None
    no_coordinator: bool
    timeout: float | None


# A model that goes on training keeps what these decided.
SCHEMA_KEYWORDS = frozenset(name for name, keyword in KEYWORDS.items() if keyword["is_settled"])


def plain_keywords(options: TrainOptions) -> dict[str, Any]:
    """Turns paths and names into the strings and lists of strings that the library takes."""
    keywords: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, value in keywords.items():
        match name in KEYWORDS and KEYWORDS[name]["kind"]:
            case "path":
                keywords[name] = os.fspath(value)
            case "column_paths":
                if not isinstance(value, Mapping):
                    raise TypeError(f"{name}= must be a dict of columns and paths, not {value!r}")
                keywords[name] = [f"{column}={os.fspath(path)}" for column, path in value.items()]
            case "names":
                keywords[name] = [str(column) for column in ([value] if isinstance(value, str | int) else value)]
            case "name":
                keywords[name] = str(value)
    return keywords
