"""From users' data to what the library reads. Tables go through Arrow, so no cell becomes a Python object."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from . import _core
from ._errors import OptionError
from ._options import Data


def is_name(value: object) -> bool:
    """Whether a label or a weight is given as the name of a column, and not as its values."""
    return value is None or isinstance(value, str | int)


def is_instance(data: Data, module: str, name: str) -> bool:
    """A library that has not been imported cannot have made the data."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))


def is_sparse(data: Data) -> bool:
    return is_instance(data, "scipy.sparse", "sparray") or is_instance(data, "scipy.sparse", "spmatrix")


def column_of(values: Any) -> pa.Array | pa.ChunkedArray:
    if is_instance(values, "polars", "Series"):
        return values.to_arrow()
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)


def table_of(data: Data) -> pa.Table:
    if is_instance(data, "pandas", "DataFrame"):
        return pa.table([column_of(values) for _, values in data.items()], names=[str(name) for name in data.columns])
    if is_sparse(data):
        rows = data.tocsr()
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        offsets = pa.array(rows.indptr).cast(pa.int32())
        return pa.table(
            {"features": pa.MapArray.from_arrays(offsets, rows.indices, rows.data.astype(float, copy=False))}
        )
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return pa.table({f"x{i}": column_of(np.asarray(data)[:, i]) for i in range(data.shape[1])})
    if isinstance(data, Mapping):
        return pa.table({str(name): column_of(values) for name, values in data.items()})
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return pa.Table.from_struct_array(pa.array(data, from_pandas=True))
    if hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    raise TypeError(
        "data must be a path, a list of paths, a table of pandas, Polars or PyArrow, a dict of columns, a list of "
        f"dicts, or a matrix of NumPy or SciPy, not {type(data).__name__}"
    )


def paths_of(data: Data) -> list[str] | None:
    """None unless the data is in files."""
    parts = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(part) for part in parts] if all(isinstance(part, str | os.PathLike) for part in parts) else None


class Inputs:
    """Gives each table of one call a path, which is valid as long as this object."""

    def __init__(self) -> None:
        self._tables: list[_core.ArrowTable] = []

    def paths(self, data: Data, name: str, more_columns: Mapping[str, Any] | None = None) -> list[str]:
        """`name` is what messages call a table. `more_columns` are added to it."""
        if data is None:
            return []
        files = paths_of(data)
        if files is None:
            return [self._add(table_of(data), name, more_columns or {})]
        if more_columns:
            raise OptionError(f"{name} is in files, so its label and weight must be the names of columns")
        return [self._readable(path) for path in files]

    def _readable(self, path: str) -> str:
        if _core.READS_PARQUET or not path.rstrip("/").endswith(".parquet"):
            return path
        import pyarrow.parquet

        return self._add(pyarrow.parquet.read_table(path), path, {})

    def _add(self, table: pa.Table, name: str, more_columns: Mapping[str, Any]) -> str:
        for column, values in more_columns.items():
            if column in table.column_names:
                raise OptionError(f'{name} has a column "{column}" already; drop it, or pass that name instead')
            if len(values) != len(table):
                raise OptionError(f"{name} has {len(table)} rows, but there are {len(values)} values for its {column}")
            table = table.append_column(column, column_of(values))
        self._tables.append(_core.ArrowTable(table.__arrow_c_stream__(), name))
        return self._tables[-1].path
