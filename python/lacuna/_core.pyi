"""The compiled part of the package. Where a function takes paths, an ArrowTable's path will do."""

from typing import Any, Literal, Protocol, TypedDict, final, type_check_only

import numpy as np
from numpy.typing import NDArray

VERSION: str
READS_PARQUET: bool

@type_check_only
class _Keyword(TypedDict):
    kind: Literal["rows", "column_paths", "path", "names", "name", "plain"]
    needs: str
    is_settled: bool
    choices: list[str]

KEYWORDS: dict[str, _Keyword]
"""The library's table of options. A model that goes on training keeps what the settled ones decided."""

class _Listener(Protocol):
    def message(self, kind: str, text: str) -> None: ...
    def progress(self, is_trial: bool, epoch: int, rows_done: int, rows: int, loss: float) -> None: ...

def train(keywords: dict[str, Any], listener: _Listener, resumed: ModelFile | None, /) -> dict[str, Any]: ...
def embeddings(file: ModelFile, table: str, column: str, /) -> tuple[list[str], list[str], NDArray[np.float32]]: ...
def with_keywords(message: str, /) -> str: ...
def launched_rank() -> int: ...
def stop_other_threads() -> None: ...

@final
class ArrowTable:
    def __init__(self, stream: object, name: str, /) -> None: ...
    @property
    def path(self) -> str: ...

@final
class ModelFile:
    def __init__(self, path: str, /) -> None: ...
    def save(self, path: str, /) -> None: ...
    def pack(self, path: str, precision: str | None, /) -> None: ...

@final
class Predictor:
    """The last result of a method that reads rows is a list of notes on them."""

    def __init__(
        self, file: ModelFile, users: list[str], items: list[str], histories: list[str], notes: list[str], /
    ) -> None: ...
    def describe(self) -> dict[str, Any]: ...
    def predict(
        self, paths: list[str], wanted: list[int], threads: int, /
    ) -> tuple[list[NDArray[np.float64]], list[str], dict[str, Any]]: ...
    def apply_delta(self, path: str, /) -> None: ...
    def next_delta(self) -> str: ...
    def evaluate(
        self, paths: list[str], group: str, exclude: list[str], threads: int, /
    ) -> tuple[dict[str, Any], list[str]]: ...
    def explain(
        self, paths: list[str], threads: int, /
    ) -> tuple[
        list[str], NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], NDArray[np.int64], list[str]
    ]: ...
    def importance(self, paths: list[str], picture: str, threads: int, /) -> tuple[dict[str, float], list[str]]: ...
    def recommend(
        self,
        similar_items: bool,
        ids: list[str],
        top: int,
        exclude: list[str],
        among: list[str],
        excluded_items: list[str],
        history: list[str] | None,
        threads: int,
        /,
    ) -> tuple[list[str], list[str], NDArray[np.float64], list[str]]: ...

@final
class World:
    @property
    def size(self) -> int: ...
    def broadcast(self, value: float, /) -> float: ...
    def barrier(self) -> None: ...
