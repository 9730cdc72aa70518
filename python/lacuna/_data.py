"""From users' data to what the library reads. Tables go through Arrow, so no cell becomes a Python object."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from . import _core
from ._errors import OptionError
from ._options import Data

# The column of labels that are given apart from their rows.
LABEL = "label"


def is_name(value: object) -> bool:
    """Whether a label or a weight is given as the name of a column, and not as its values."""
    return isinstance(value, str | int | np.integer)


def is_instance(data: Data, module: str, name: str) -> bool:
    """A library that has not been imported cannot have made the data."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))


def is_sparse(data: Data) -> bool:
    return is_instance(data, "scipy.sparse", "sparray") or is_instance(data, "scipy.sparse", "spmatrix")


def column_of(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_instance(values, "polars", "Series"):
        return values.to_arrow()
    if len(getattr(values, "shape", ())) > 1:
        raise TypeError(f"{name} must be one column of values, but its shape is {values.shape}")
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "f":
        # The library takes NaN as a missing value, so PyArrow need not look for any.
        return pa.array(values, from_pandas=False)
    with contextlib.suppress(pa.ArrowException, TypeError):
        column = pa.array(values, from_pandas=True)
        if not isinstance(getattr(column.type, "value_type", column.type), pa.ExtensionType):
            return column
    # Mixed types, intervals and the like count as the texts that a CSV file would have.
    return pa.array([None if is_missing(value) else str(value) for value in values], pa.string())


def is_missing(value: object) -> bool:
    with contextlib.suppress(pa.ArrowException):
        return not pa.scalar(value, from_pandas=True).is_valid
    return False


def is_one_value(values: object) -> bool:
    return isinstance(values, str | bytes) or not isinstance(values, Iterable)


def table_of(data: Data, name: str) -> pa.Table:
    if is_instance(data, "pandas", "DataFrame"):
        names = [str(column) for column in data.columns]
        return pa.table([column_of(values, str(column)) for column, values in data.items()], names=names)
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
        return pa.table({f"x{i}": column_of(np.asarray(data)[:, i], name) for i in range(data.shape[1])})
    if isinstance(data, Mapping):
        is_one_row = any(map(is_one_value, data.values()))
        return pa.table({str(key): column_of([cells] if is_one_row else cells, key) for key, cells in data.items()})
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return pa.Table.from_struct_array(pa.array(data, from_pandas=True))
    if hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    raise TypeError(
        f"{name} must be a path, a list of paths, a table of pandas, Polars or PyArrow, a dict of columns, a list of "
        f"dicts, or a matrix of NumPy or SciPy, not {type(data).__name__}"
    )


def paths_of(data: Data) -> list[str] | None:
    """None unless the data is in files."""
    parts = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(part) for part in parts] if all(isinstance(part, str | os.PathLike) for part in parts) else None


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
