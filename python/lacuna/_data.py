"""From users' data to what the library reads. Each table gets a path, and holds its own labels and weights."""

from __future__ import annotations

import dataclasses
import itertools
import os
from typing import Any

import numpy as np
import pyarrow as pa

from . import _core
from ._errors import OptionError
from ._options import Data
from ._tables import column_of, is_instance, table_of

# The column of labels that are given apart from their rows.
LABEL = "label"


def is_name(value: object) -> bool:
    """Whether a label or a weight is given as the name of a column, and not as its values."""
    return isinstance(value, str | int | np.integer)


def paths_of(data: Data) -> list[str] | None:
    """None unless the data is in files."""
    parts = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(part) for part in parts] if all(isinstance(part, str | os.PathLike) for part in parts) else None


def items_of(data: Any, name: str) -> list[str] | None:
    """The texts of one column of items. None if `data` is rows: a table, a path, or a list of paths."""
    is_column = isinstance(data, list | tuple | set | frozenset | range | pa.Array | pa.ChunkedArray)
    if not is_column and len(getattr(data, "shape", ())) != 1:
        return None
    paths = paths_of(data)
    if paths and any(isinstance(part, os.PathLike) or (os.path.exists(part) and not part.isalnum()) for part in data):
        return None
    if paths and all(map(os.path.exists, paths)):
        return None
    return [text or "" for text in column_of(data, name).cast(pa.string()).to_pylist()]


def require_same_order(data: Data, name: str, **apart: Any) -> None:
    """Values that are apart from their rows are matched by position, where pandas would match them by index."""
    for column, values in apart.items():
        if not is_instance(data, "pandas", "DataFrame") or not is_instance(values, "pandas", "Series"):
            continue
        if len(values) == len(data) and not values.index.equals(data.index) and values.index.isin(data.index).all():
            raise OptionError(
                f"{column} has the index of {name} in another order; pass {column}.loc[{name}.index] to match them by "
                f"index, or {column}.to_numpy() to match them by position"
            )


def with_column(table: pa.Table, column: str, source: Any, name: str) -> pa.Table:
    """`source` is the column's values, or the name of another column that has them."""
    if not is_name(source):
        values = column_of(source, column)
    elif str(source) in table.column_names:
        values, table = table[str(source)], table.drop_columns(str(source))
    else:
        raise OptionError(f'{name} has no column "{source}"')
    if len(values) != len(table):
        raise OptionError(f"{name} has {len(table)} rows, but there are {len(values)} values for its {column}")
    return table.drop_columns([column] if column in table.column_names else []).append_column(column, values)


@dataclasses.dataclass(frozen=True)
class Targets:
    """The names of a model's columns of labels and of weights. The second is empty if it has no weights."""

    label: str
    weight: str

    @staticmethod
    def for_new_model(data: Data, label: Any, weight: Any) -> Targets:
        """Values that are given apart from the rows get a column that the rows lack."""
        taken = data.column_names if isinstance(data, pa.Table) else []
        if label is not None and not is_name(label) and LABEL in taken:
            raise OptionError(f'data has a column "{LABEL}" already; drop it, or pass that name as the label')
        free = next(name for name in ("weight" + "_" * count for count in itertools.count()) if name not in taken)
        return Targets(
            str(label) if is_name(label) else LABEL, "" if weight is None else str(weight) if is_name(weight) else free
        )


def read(data: Data, name: str) -> Data:
    """A table becomes PyArrow's, and paths stay as they are."""
    return data if data is None or paths_of(data) is not None else table_of(data, name)


class Inputs:
    """Gives each table of one call a path, which is valid as long as this object."""

    def __init__(self) -> None:
        self._tables: list[_core.ArrowTable] = []

    def paths(self, data: Data, name: str) -> list[str]:
        """`name` is what messages call a table."""
        data = read(data, name)
        if isinstance(data, pa.Table):
            self._tables.append(_core.ArrowTable(data.__arrow_c_stream__(), name))
            return [self._tables[-1].path]
        return [self._readable(path) for path in ([] if data is None else paths_of(data) or [])]

    def labelled_paths(self, data: Data, name: str, targets: Targets, label: Any, weight: Any) -> list[str]:
        """Puts the labels and the weights in the model's own columns. Rows without weights count alike."""
        if weight is not None and not targets.weight:
            raise OptionError("weight= needs a model that was trained with weights")
        require_same_order(data, name, label=label, weight=weight)
        data = read(data, name)
        for column, source in ((targets.label, label), (targets.weight, weight)):
            if source is None or (is_name(source) and str(source) == column):
                continue
            if not isinstance(data, pa.Table):
                raise OptionError(f'{name} is in files, so they must have the column "{column}" themselves')
            data = with_column(data, column, source, name)
        if isinstance(data, pa.Table) and targets.weight and weight is None and targets.weight not in data.column_names:
            data = data.append_column(targets.weight, pa.repeat(1.0, len(data)))
        return self.paths(data, name)

    def _readable(self, path: str) -> str:
        if _core.READS_PARQUET or not path.rstrip("/").endswith(".parquet"):
            return path
        import pyarrow.parquet

        return self.paths(pyarrow.parquet.read_table(path, partitioning=None), path)[0]
