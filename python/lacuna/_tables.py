"""From users' tables to Arrow's. A column keeps what its type means, or is refused by name."""

from __future__ import annotations

import contextlib
import datetime
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ._options import Data

LISTS = (list, tuple, set, frozenset, np.ndarray)


def is_instance(data: Data, module: str, name: str) -> bool:
    """A library that has not been imported cannot have made the data."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))


def is_sparse(data: Data) -> bool:
    return is_instance(data, "scipy.sparse", "sparray") or is_instance(data, "scipy.sparse", "spmatrix")


def is_missing(value: object) -> bool:
    with contextlib.suppress(pa.ArrowException, OverflowError):
        return not pa.scalar(value, from_pandas=True).is_valid
    return value is np.ma.masked


def is_one_value(values: object) -> bool:
    return isinstance(values, str | bytes) or not isinstance(values, Iterable)


def is_of_pandas(kind: pa.DataType) -> bool:
    """True for periods and intervals, which Arrow holds as numbers that only pandas can read."""
    return bool(getattr(getattr(kind, "value_type", kind), "extension_name", "").startswith("pandas."))


def as_texts(values: Iterable[object]) -> pa.Array:
    """The texts that a CSV file would have."""
    return pa.array([None if is_missing(value) else str(value) for value in values], pa.string())


def as_lists(values: Iterable[Any], name: str) -> pa.Array:
    """A single value among lists, as `fillna` leaves one, is a list of that value. An empty text is an empty list."""
    items: list[Any] = []
    ends = [0]
    for cell in values:
        if isinstance(cell, LISTS):
            items.extend(cell)
        elif isinstance(cell, str) and any(mark in cell for mark in "|,["):
            raise TypeError(f'column "{name}" has lists, and also the text {cell!r}; make that a list too')
        elif not is_missing(cell) and cell != "":
            items.append(cell)
        ends.append(len(items))
    return pa.LargeListArray.from_arrays(ends, column_of(items, name))


def inferred(values: Any) -> pa.Array | pa.ChunkedArray | None:
    """The array that PyArrow makes, unless that would change a value."""
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return None
    if str(getattr(values, "dtype", "object")) == "object":
        # PyArrow takes a text among lists for a list of letters, and drops the time of a datetime among dates.
        misread = (str, bytes) if pa.types.is_list(column.type) else (datetime.datetime,)
        is_at_risk = pa.types.is_list(column.type) or pa.types.is_date(column.type)
        if is_at_risk and any(issubclass(kind, misread) for kind in set(map(type, values))):
            return None
    return None if is_of_pandas(column.type) else column


def column_of(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return as_texts(values.to_pandas()) if is_of_pandas(values.type) else values
    if is_instance(values, "polars", "Series"):
        # Polars would hand over the objects' addresses.
        is_of_objects = values.dtype == sys.modules["polars"].Object
        return column_of(values.to_list(), name) if is_of_objects else pa.chunked_array(values)
    if len(getattr(values, "shape", ())) > 1:
        raise TypeError(f"{name} must be one column of values, but its shape is {values.shape}")
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "f":
        # The library takes NaN as a missing value, so PyArrow need not look for any.
        return pa.array(values, from_pandas=False)
    if not hasattr(values, "__len__"):
        values = list(values)
    if (column := inferred(values)) is not None:
        return column
    if any(isinstance(cell, LISTS) for cell in values):
        return as_lists(values, name)
    return as_texts(values).dictionary_encode() if str(dtype) == "category" else as_texts(values)


def table_of(data: Data, name: str, *, with_index: bool = True) -> pa.Table:
    """With `with_index`, each level of a pandas index that has a name of its own is a column."""
    if is_instance(data, "pandas", "DataFrame"):
        levels = [level for level in data.index.names if with_index and level is not None and level not in data.columns]
        columns = [*data.items(), *((level, data.index.get_level_values(level)) for level in levels)]
        return pa.table([column_of(values, str(key)) for key, values in columns], [str(key) for key, _ in columns])
    if is_instance(data, "polars", "DataFrame"):
        return pa.table([column_of(values, values.name) for values in data], data.columns)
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
        matrix = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
        return pa.table({f"x{i}": column_of(matrix[:, i], name) for i in range(data.shape[1])})
    if isinstance(data, Mapping):
        is_one_row = any(map(is_one_value, data.values()))
        return pa.table({str(key): column_of([cells] if is_one_row else cells, key) for key, cells in data.items()})
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        keys = dict.fromkeys(key for row in data for key in row)
        return pa.table({str(key): column_of([row.get(key) for row in data], key) for key in keys})
    if hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        for place, field in enumerate(table.schema):
            if is_of_pandas(field.type):
                table = table.set_column(place, field.name, column_of(table[place], field.name))
        return table
    raise TypeError(
        f"{name} must be a path, a list of paths, a table of pandas, Polars or PyArrow, a dict of columns, a list of "
        f"dicts, or a matrix of NumPy or SciPy, not {type(data).__name__}"
    )
