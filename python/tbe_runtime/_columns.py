"""Turns the columns of pandas, Arrow, Polars and NumPy into what the native module reads."""

import datetime
import decimal
import numbers
import sys
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from .errors import InputError

_SCALARS = (str, bytes, numbers.Number, np.generic, datetime.date, datetime.timedelta, uuid.UUID)


def labels_of(columns: Any) -> list[Any]:
    """The names of the columns, which `columns[name]` takes."""
    if isinstance(columns, Mapping) or hasattr(columns, "keys"):
        return list(columns.keys())
    for attribute in ("column_names", "columns"):
        if hasattr(columns, attribute):
            return list(getattr(columns, attribute))
    if isinstance(columns, np.ndarray) and columns.dtype.names:
        return list(columns.dtype.names)
    raise InputError(
        "the columns must be a dict of columns, a data frame or an Arrow table, "
        f"not {type(columns).__name__}"
    )


def plain(name: str, column: Any) -> tuple[Any, bool]:
    """Returns an array, `Times` or a list of cells, and whether that holds for all rows."""
    is_constant = isinstance(column, _SCALARS) or _is_missing(column)
    try:
        return _convert([column] if is_constant else column), is_constant
    except (TypeError, UnicodeError) as error:
        raise InputError(f"column {name!r}: {error}") from None


def _convert(column: Any) -> Any:
    if isinstance(column, Mapping | set | frozenset):
        raise TypeError(f"a {type(column).__name__} has no order of rows")
    if (array := _array_of(column)) is not None:
        return _numbers_of(array)
    for method in ("to_pylist", "tolist", "to_list"):
        if hasattr(column, method):
            column = getattr(column, method)()
            break
    cells = [_cell(each) for each in column]
    present = [each for each in cells if each is not None]
    if present and all(isinstance(each, datetime.date) for each in present):
        return _times_of(cells, present[0])
    values = [value for each in present for value in (each if isinstance(each, list) else [each])]
    if all(type(each) is int and abs(each) < 2**63 for each in values) or (
        len({type(each) for each in values}) == 1 and isinstance(values[0], bool | float)
    ):
        return cells
    return [[*map(_text, each)] if isinstance(each, list) else _text(each) for each in cells]


def _array_of(column: Any) -> NDArray[Any] | None:
    """Only for a column of which NumPy holds every value exactly."""
    is_typed = isinstance(getattr(column, "dtype", np.dtype(float)), np.dtype)
    if not hasattr(column, "__array__") or np.ma.isMaskedArray(column):
        return None
    array = np.asarray(column)
    # Integers with gaps would become floats, and NumPy's times have no zone.
    is_real = any(
        kind in str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
        for kind in ("float", "double")
    )
    has_zone = getattr(getattr(column, "type", None), "tz", None) or not is_typed
    is_exact = {"f": is_real, "M": not has_zone}.get(array.dtype.kind, array.dtype.kind in "ium")
    return array if is_exact and array.ndim == 1 else None


def _numbers_of(array: NDArray[Any]) -> Any:
    kind = array.dtype.kind
    if kind == "M":
        if np.datetime_data(array.dtype)[0] == "D":
            return _native.Times(np.ascontiguousarray(array).view(np.int64), 0, False)
        return _native.Times(array.astype("M8[us]").view(np.int64), 10**6, False)
    if kind == "m":
        return array / np.timedelta64(1, "s")
    if kind == "f":
        return np.array(array, np.float32 if array.itemsize <= 4 else np.float64)
    return np.array(array, np.uint64 if kind == "u" and array.itemsize == 8 else np.int64)


def _times_of(cells: list[Any], first: datetime.date) -> _native.Times:
    has_zone = getattr(first, "tzinfo", None) is not None
    in_utc = [
        each.astimezone(datetime.timezone.utc).replace(tzinfo=None)
        if getattr(each, "tzinfo", None)
        else each
        for each in cells
    ]
    if not isinstance(first, datetime.datetime):
        return _native.Times(np.array(in_utc, "M8[D]").view(np.int64), 0, False)
    return _native.Times(np.array(in_utc, "M8[us]").view(np.int64), 10**6, has_zone)


def _is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, float | np.floating | np.datetime64 | np.timedelta64) and bool(
        value != value
    )


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return [each for each in map(_value, value) if each is not None]
    return _value(value)


def _value(value: Any) -> Any:
    if _is_missing(value):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, np.float32):
        return float(str(value))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return _text_of_bytes(value)
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, str | int | float | datetime.date):
        return value
    raise TypeError(
        f"a {type(value).__name__} is neither a number, a text, a time nor a plain list"
    )


def _text_of_bytes(value: bytes) -> str:
    """As the reader takes the bytes of a Parquet file."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()


def _text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)
